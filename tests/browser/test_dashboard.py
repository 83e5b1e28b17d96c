"""MLflow's dashboard and the report, from the address that `optimize ui` prints. One server serves all."""

import os
import re
from dataclasses import dataclass

import pytest

from optimizer.engine.journal import events
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import run_url
from optimizer.engine.tracking.mirror import Mirror
from tests.browser.conftest import PATIENCE_MS
from tests.browser.driving import DESKTOP, PHONE, dashboard
from tests.engine.reports import journals

ONE_LONG_LINE = journals.WINNER | {"system": "Use one word. " * 40}


@dataclass
class Served:
    home: Home
    address: str

    def page_of(self, run_id):
        """The landing page's query keeps the browser from loading the dashboard again."""
        return run_url(self.home, run_id, self.address).replace("/#", "/?ui#")


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    """A home that has moved, whose newest run MLflow last saw before a resume confirmed its winner."""
    before = Home(tmp_path_factory.mktemp("before"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            patch.delenv(name)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        journals.paused(before, "agent")
        journals.compared(before, "compared")
        journal = journals.repeated(before)
        journals.conclude(journal, "unconfirmed", ONE_LONG_LINE)
        for run_id in before.run_ids():
            Mirror(before, run_id).catch_up(final=True)
        journal.append(events.Resumed({}))
        journals.conclude(journal, "improved", ONE_LONG_LINE)
        home = Home(before.path.rename(before.path.with_name("after")))
        with dashboard(home=home.path) as address:
            yield Served(home, address)


@pytest.fixture(scope="module")
def tab(browser, served):
    """The dashboard takes seconds to load, so the tests share one tab of it."""
    with browser.new_context(viewport=DESKTOP) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.goto(served.address)
        yield page


def address_of(page, link):
    return page.get_by_role("link", name=link, exact=True).evaluate("link => link.href")


def test_the_address_leads_to_the_newest_runs_verdict_as_it_stands(tab, served, expect):
    tab.goto(served.address)
    expect(tab.get_by_text("Improved.", exact=True)).to_be_in_viewport()
    expect(tab.get_by_text("About this run")).to_be_in_viewport()
    score = tab.get_by_role("row").filter(has=tab.get_by_role("link", name="val_score", exact=True))
    expect(score).to_have_text("val_score1")
    tab.goto(address_of(tab, "Winner: candidate 2"))
    expect(tab.get_by_text("role: winner")).to_be_visible()


def test_side_by_side_pairs_each_repeat(tab, served, expect):
    tab.goto(served.page_of("first"))
    tab.goto(address_of(tab, "Side by side"))
    pairs = tab.get_by_role("row").filter(has_text="Capital of Peru?")
    for repeat in range(3):
        expect(pairs.nth(repeat).get_by_text(re.compile("^tr-"))).to_have_count(2)


def test_the_report_is_a_page_of_its_own_that_fits_a_phone(tab, served, page, expect):
    tab.goto(served.page_of("first"))
    report, changes = address_of(tab, "Report"), address_of(tab, "Changes")
    page.set_viewport_size(PHONE)
    page.goto(report)
    expect(page.get_by_role("heading", name="Improved")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    expect(page.get_by_role("heading", name="Tasks ")).to_have_text(["Tasks broken: 1", "Tasks fixed: 1"])
    baseline, winner = (
        page.locator(f"#curve circle.{role}").bounding_box() for role in ("baseline", "winner")
    )
    assert baseline["x"] + baseline["width"] < winner["x"]
    page.locator("a.winner").click()
    expect(page.locator("#values-2")).to_be_in_viewport()
    page.goto(changes)
    expect(page.get_by_role("heading", name="What changed")).to_be_in_viewport()
    page.goto(served.address)
    expect(page.get_by_role("heading", name="Improved")).to_be_in_viewport()


def test_a_home_that_has_moved_still_shows_its_artifacts(tab, served, expect):
    tab.goto(f"{served.page_of('first')}/artifacts/changes.txt")
    expect(tab.get_by_text("+Use one word.")).to_be_visible()


def test_a_comparison_names_its_sides(tab, served, expect):
    tab.goto(served.page_of("compared"))
    expect(tab.get_by_text("A: a/quiz.py on openai/large scored 100")).to_be_in_viewport()
    expect(tab.get_by_role("link", name="B: b/quiz.py on openai/small")).to_be_visible()


def test_a_paused_agent_is_in_progress(tab, served, expect):
    tab.goto(served.page_of("agent"))
    expect(tab.get_by_text("It waits for an answer to send: Send it?")).to_be_in_viewport()
    tab.goto(address_of(tab, "Trace"))
    expect(tab.get_by_text("In progress")).to_be_visible()


def test_the_registry_has_the_verdict_that_stands(tab, served, expect):
    tab.goto(f"{served.address}/?ui#/prompts/quiz.system")
    expect(tab.get_by_text("Winner (improved) of run first").first).to_be_visible()
    expect(tab.get_by_text("unconfirmed")).to_have_count(0)
