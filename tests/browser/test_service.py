"""The service's pages, as a teammate meets them."""

import os
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from optimizer.testing import ScriptedServer
from optimizer.testing.listener import Listener
from tests.browser.driving import PHONE
from tests.rig import BETTER, PROGRAM, TOKEN, Server, script, submission, until

MARKUP = "<img src=x onerror=document.title='ran'><b id=planted>" + "wide" * 60
ASKING = """
from optimizer import Rejected, interrupt

def main(task):
    first = interrupt("send", task.input, {"to": task.input})
    try:
        interrupt("delete", "Delete it?")
    except Rejected as refusal:
        return f"{first} and {refusal.message}"
"""


@pytest.fixture(scope="module")
def gate():
    """While it is clear, a rewritten prompt gets no answer."""
    return threading.Event()


@pytest.fixture(scope="module")
def server(browser, gate, tmp_path_factory):
    def gated(body):
        if body["messages"][0]["content"] == BETTER:
            gate.wait(240)
        return script(body)

    with ScriptedServer(gated) as model, Server(tmp_path_factory.mktemp("home"), model.env) as running:
        yield running
        gate.set()


@pytest.fixture
def signed_in(page, server):
    """Fails the test at a script's error, or a request for anything but the server's own."""
    complaints = []
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: request.url.startswith(server.url) or complaints.append(request.url))
    page.request.post(f"{server.url}/login", form={"token": TOKEN})
    yield page
    assert complaints == []


def assert_fits_a_phone_and_shows_markup_as_text(page):
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], page.url
    assert page.locator("img, #planted").count() == 0, page.url


def test_signing_in_leads_to_the_page_that_was_asked_for(page, server, expect):
    page.goto(f"{server.url}/docs")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    assert_fits_a_phone_and_shows_markup_as_text(page)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="DELETE /v1/jobs/{id}").click()
    expect(page.locator(":target")).to_contain_text("MLflow keeps")
    assert_fits_a_phone_and_shows_markup_as_text(page)
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], TOKEN in cookie["value"]) == (True, "Lax", False)
    page.get_by_role("button", name="Sign out").click()
    page.goto(server.url)
    assert urlsplit(page.url).path == "/login"


def test_a_job_is_followed_cancelled_resumed_read_applied_and_deleted(
    signed_in, server, gate, expect, tmp_path
):
    page, program = signed_in, PROGRAM.replace('"pear", "PEAR"', f"{MARKUP!r}, {MARKUP.upper()!r}")
    page.goto(server.url)
    id = server.submit(submission(program, price="1,2", goal=MARKUP))
    page.get_by_role("link", name="shout.py").first.click()
    expect(page.locator("#curve circle")).to_have_count(1)
    expect(page.locator("#candidate-1")).to_be_visible()
    expect(page.locator("#verdict")).to_contain_text("$0.00")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Resume").click()
    page.locator("#candidate-1 summary").click()
    gate.set()
    expect(page.locator("#verdict h2")).to_have_text("Improved")
    expect(page.locator("#values-1")).to_be_visible()  # What the reader opened has stayed open.
    expect(page.locator("#heading")).to_contain_text("finished")
    expect(page.locator("#heading")).to_contain_text(MARKUP)
    expect(page.locator("#housekeeping")).to_contain_text(f"optimize ui {id}")
    assert_fits_a_phone_and_shows_markup_as_text(page)

    page.get_by_role("link", name="Diff").click()
    expect(page.locator(".added")).to_contain_text(BETTER)
    assert_fits_a_phone_and_shows_markup_as_text(page)
    page.go_back()
    page.get_by_role("link", name="Report").click()
    expect(page.locator("#verdict")).to_contain_text("Tasks broken")
    assert_fits_a_phone_and_shows_markup_as_text(page)
    (tmp_path / "shout.py").write_text(program)
    environment = os.environ | {"OPTIMIZE_API_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
    subprocess.run(
        page.locator(".command").inner_text(), shell=True, cwd=tmp_path, env=environment, check=True
    )
    assert BETTER in (tmp_path / "shout.py").read_text()

    page.go_back()
    page.get_by_text("Delete this job").click()
    page.get_by_role("button", name="Delete for good").click()
    expect(page.locator("main")).to_contain_text(f"Deleted job {id}")
    assert server.request("GET", f"/v1/jobs/{id}").status == 404


def test_an_agents_requests_are_approved_and_rejected(signed_in, server, expect):
    page = signed_in
    page.goto(f"{server.url}/jobs/{server.submit(submission(ASKING, kind='agent', input=MARKUP))}")
    expect(page.locator(".request")).to_contain_text(MARKUP)
    assert_fits_a_phone_and_shows_markup_as_text(page)
    page.get_by_label("A value").fill("sent")
    page.keyboard.press("Enter")  # Which must answer nothing.
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".request")).to_contain_text("Delete it?")
    page.get_by_label("A value").fill("not yet")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#outcome")).to_contain_text("sent and not yet")


def test_another_sites_page_cannot_post_with_the_cookie(page, server, expect):
    id = server.submit(submission(ASKING, kind="agent", input="Send it?"))
    until(lambda: server.job(id)["status"] == "paused")
    page.request.post(f"{server.url}/login", form={"token": TOKEN})
    # Another port is the same site, so the browser does send the cookie.
    for path in (f"/jobs/{id}/cancel", f"/v1/jobs/{id}/cancel"):
        form = f'<form method="post" action="{server.url}{path}"><button>Go</button></form>'.encode()
        other = Listener(
            lambda exchange, form=form: exchange.reply(200, form, {"Content-Type": "text/html"}), 0
        )
        page.goto(f"http://127.0.0.1:{other.port}")
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("Another site's page")
        other.close()
    assert server.job(id)["status"] == "paused"
