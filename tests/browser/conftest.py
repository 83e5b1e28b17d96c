import pytest

from tests.browser.driving import CHROMIUM, DESKTOP, chromium

PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is up, no other test could start an event loop."""
    playwright = pytest.importorskip("playwright.sync_api", reason="the `integration` extra has Playwright")
    if not CHROMIUM:
        pytest.skip("Chromium is not installed; .ci/chromium installs it")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with chromium() as running:
        yield running


@pytest.fixture
def expect(browser):
    return pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=DESKTOP) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()
