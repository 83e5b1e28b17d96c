"""The service's pages, as a teammate meets them."""

import os
import subprocess
import sys
import threading
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from optimizer.testing import Reply, ScriptedServer
from optimizer.testing.listener import Listener
from tests.browser.driving import PHONE
from tests.browser.tls import tls_proxy
from tests.rig import BETTER, PROGRAM, TOKEN, Server, script, submission, until

MARKUP = "<img src=x onerror=document.title='ran'><b id=planted>" + "wide" * 60
ASKING = """
from optimizer import Rejected, interrupt, llm, parallel

def delete():
    try:
        interrupt("delete", "Delete it?")
    except Rejected as refusal:
        return refusal.message

def main(task):
    answers = parallel(lambda: interrupt("send", task.input, {"to": task.input}), delete)
    return " and ".join([*answers, llm("done")])
"""
FAILING = """
import json, os
from optimizer import step

def main(task):
    step(lambda: [__file__, os.getcwd(), os.environ["TMPDIR"], json.__file__] * 5)
    json.loads("")
"""


@pytest.fixture(scope="module")
def gate():
    """While it is clear, a rewritten prompt gets no answer."""
    return threading.Event()


@pytest.fixture(scope="module")
def down():
    """While it is set, the model answers nothing but that it is overloaded."""
    return threading.Event()


@pytest.fixture(scope="module")
def server(browser, gate, down, tmp_path_factory):
    def gated(body):
        if body["messages"][0]["content"] == BETTER:
            gate.wait(240)
        return (
            Reply("Overloaded.", status=429, headers={"Retry-After": "3"}) if down.is_set() else script(body)
        )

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


def test_signing_in_leads_to_the_page_that_was_asked_for_and_signing_out_ends_it(page, server, expect):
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
    page.get_by_label("Token").wait_for()
    page.go_back()
    expect(page.get_by_label("Token")).to_be_visible()
    page.context.add_cookies([cookie])
    page.goto(server.url)
    assert urlsplit(page.url).path == "/login"


def test_signing_in_and_out_behind_a_tls_proxy(browser, server, expect, tmp_path):
    with tls_proxy(server.port, tmp_path) as url, browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"{url}/docs")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(".command")).to_contain_text(f"{url}/v1/jobs")
        assert (page.url, [cookie["secure"] for cookie in context.cookies()]) == (f"{url}/docs", [True])
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(f"{url}/login")
        assert context.cookies() == []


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
    page.get_by_role("button", name="Cancel").dblclick()
    page.get_by_role("button", name="Resume").dblclick()
    page.locator("#candidate-1 summary").click()
    gate.set()
    expect(page.locator("#verdict h2")).to_have_text("Improved")
    expect(page.locator("#values-1")).to_be_visible()  # What the reader opened has stayed open.
    expect(page.locator("#heading")).to_contain_text("Improved")
    expect(page.locator("#heading")).to_contain_text(MARKUP)
    expect(page.locator("#housekeeping")).to_contain_text(f"optimize ui {id}")
    assert_fits_a_phone_and_shows_markup_as_text(page)

    gate.clear()
    page.get_by_role("button", name="Search on").dblclick()
    expect(page.locator("#verdict")).to_contain_text("stands until")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#heading")).to_contain_text("cancelled")
    expect(page.locator("#verdict h2")).to_have_text("Improved")
    expect(page.get_by_role("alert")).to_have_count(0)
    gate.set()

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
    page.get_by_role("button", name="Delete for good").dblclick()
    expect(page.locator("main")).to_contain_text("Deleted")
    assert server.request("GET", f"/v1/jobs/{id}").status == 404


def test_an_agent_outlives_a_bad_cap_and_an_outage_and_gets_the_answers_that_were_meant(
    signed_in, server, down, expect
):
    page, id = signed_in, server.submit(submission(ASKING, kind="agent", input=MARKUP))
    page.goto(f"{server.url}/jobs/{id}")
    expect(page.locator(".request.open")).to_have_count(2)
    assert_fits_a_phone_and_shows_markup_as_text(page)
    page.get_by_role("button", name="Cancel").click()
    page.get_by_label("Most dollars").fill("5")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("needs the price of openai/scripted")
    page.get_by_label("Most dollars").clear()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".request.open")).to_have_count(2)

    send, delete = (page.locator(".request", has_text=f"asks: {effect}") for effect in ("send", "delete"))
    delete.get_by_label("A value").fill("not yet")
    page.keyboard.press("Enter")  # Which must answer nothing.
    places = [request.bounding_box() for request in (send, delete)]
    teammates = f"/v1/jobs/{id}/interrupts/{send.get_attribute('id').removeprefix('request-')}"
    server.request("POST", teammates, {"approve": True, "value": "sent"})
    expect(send).to_contain_text("Approved sent")
    expect(send.get_by_role("button")).to_have_count(0)
    assert [request.bounding_box() for request in (send, delete)] == places

    down.set()
    delete.get_by_role("button", name="Reject").dblclick()
    expect(page.locator("#outage")).to_contain_text("openai/scripted is not answering")
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as stream:
        stream.request("GET", f"/v1/jobs/{id}/events", headers={"Authorization": f"Bearer {TOKEN}"})
        assert b"event: outage\n" in stream.getresponse()
    down.clear()
    expect(page.locator("#outcome")).to_contain_text("sent and not yet and done")
    expect(page.locator("#outage, [role=alert]:visible")).to_have_count(0)


def test_a_failed_agents_page_shows_no_path_of_the_server(signed_in, server, expect):
    page, id = signed_in, server.submit(submission(FAILING, kind="agent"))
    page.goto(f"{server.url}/jobs/{id}")
    expect(page.locator("#heading")).to_contain_text('File "shout.py", line 7')
    expect(page.locator("#steps")).to_contain_text("json/__init__.py")
    replies = [server.request("GET", f"/v1/jobs{route}") for route in ("", f"/{id}/result", f"/{id}/events")]
    for text in (page.content(), *(reply.text for reply in replies)):
        for path in (str(server.home.parent), sys.prefix, os.path.dirname(os.__file__), "/optimize-"):
            assert path not in text


def test_the_list_says_what_to_ship(signed_in, server, gate, expect):
    gate.set()
    files = {"before.py": PROGRAM, "after.py": PROGRAM.replace("Repeat the word.", BETTER)}
    options = {"price": "1000,1000", "repeats": 10}
    compared = server.submit(
        {
            "files": files,
            "program": "before.py",
            "against": "after.py",
            "kind": "comparison",
            "options": options,
        }
    )
    crashed = server.submit(
        submission(PROGRAM.replace("system=system)", "system=system) and {}['key']"), kind="evaluation")
    )
    page = signed_in
    page.goto(server.url)
    row = page.locator(f"#job-{compared}")
    expect(row.locator(".badge")).to_have_text(["B is better"])
    expect(row.locator(".scores span")).to_contain_text(["A: before.py", "B: after.py", "Gain"])
    expect(row.locator(".scores b")).to_have_text(["0%", "100%", "+100"])
    expect(row).to_contain_text("$0.")
    expect(page.locator(f"#job-{crashed} .badge")).to_have_text(["No verdict"])
    expect(page.locator(f"#job-{crashed}")).to_contain_text("KeyError")
    assert_fits_a_phone_and_shows_markup_as_text(page)

    def listed():
        page.wait_for_load_state()
        return {row.get_attribute("id").removeprefix("job-") for row in page.locator(".job").all()}

    page.get_by_role("link", name="ready to ship").click()
    assert compared in listed() and crashed not in listed()
    page.get_by_role("link", name="worse or failed").click()
    page.get_by_label("Kind").select_option("evaluation")
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    assert listed() == {crashed}
    page.goto(f"{server.url}/?search=AFTER")
    assert listed() == {compared}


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


def test_an_open_page_follows_the_operators_new_settings(signed_in, server, expect):
    page, id = signed_in, server.ended(server.submit(submission("def main(task): pass", kind="agent")))["id"]
    page.goto(f"{server.url}/jobs/{id}")
    with page.expect_response(lambda response: response.status == 304):
        expect(page.locator("#housekeeping")).to_contain_text("--mlflow-url")
    server.kill()
    server.flags += ("--mlflow-url", "http://127.0.0.1:1")
    server.start()
    expect(page.locator("#housekeeping")).to_contain_text("MLflow has nothing of this job yet")
