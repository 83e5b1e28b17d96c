"""MLflow's dashboard, from the address that `optimize ui` prints."""

from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import sync
from tests.browser.driving import dashboard
from tests.engine.reports import journals


def followed(page, link):
    with page.expect_popup() as opened:
        page.get_by_role("link", name=link, exact=True).click()
    return opened.value


def test_the_address_leads_to_the_verdict_the_winner_and_its_changes(page, expect):
    home = Home()
    journals.finished(home)
    sync(home, "first")
    home.path.rename(home.path.with_name("renamed"))
    with dashboard("first", home=home.path.with_name("renamed")) as address:
        page.goto(address)
        expect(page.get_by_text("Improved.", exact=True)).to_be_in_viewport()
        expect(followed(page, "Winner: candidate 2").get_by_text("role: winner")).to_be_visible()
        expect(followed(page, "Changes").get_by_text("+Use one word.")).to_be_visible()


def test_a_prompt_on_one_long_line_does_not_widen_the_page(page, expect):
    home = Home()
    journals.finished(home, winner=journals.WINNER | {"system": "Use one word. " * 40})
    sync(home, "first")
    with dashboard("first") as address:
        page.goto(address)
        expect(page.get_by_text("About this run")).to_be_in_viewport()
