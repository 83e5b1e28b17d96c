"""Takes a picture of a stored run's page in MLflow's dashboard.

python -m experiments.screenshot RUN_ID docs/dashboard.png
"""

import argparse

from tests.browser.driving import DESKTOP, chromium, dashboard

SETTLING_MS = 5000
"""The dashboard never stops asking its server, so nothing tells when its last panel has loaded."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_id")
    parser.add_argument("picture")
    arguments = parser.parse_args()
    with dashboard(arguments.run_id) as address, chromium() as browser:
        page = browser.new_page(viewport=DESKTOP)
        page.set_default_timeout(180_000)
        page.goto(address)
        page.get_by_role("link", name="Report").wait_for()
        page.wait_for_timeout(SETTLING_MS)
        page.screenshot(path=arguments.picture)


if __name__ == "__main__":
    main()
