"""Takes a picture of the top of a stored run's report, as `optimize ui` serves it.

python -m experiments.screenshot RUN_ID docs/dashboard.png
"""

import argparse

from tests.browser.driving import chromium, dashboard

WIDTH = 960
MARGIN = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_id")
    parser.add_argument("picture")
    arguments = parser.parse_args()
    with dashboard(arguments.run_id) as address, chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=1.5)
        page.goto(f"{address}/report/{arguments.run_id}")
        changes = page.locator("#changes").bounding_box()
        top = {"x": 0, "y": 0, "width": WIDTH, "height": changes["y"] + changes["height"] + MARGIN}
        page.screenshot(path=arguments.picture, full_page=True, clip=top)


if __name__ == "__main__":
    main()
