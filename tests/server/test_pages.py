"""What the pages rest on. tests/browser uses them."""

import hmac
import json
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest
from markupsafe import escape
from starlette.requests import Request

from optimizer.engine.journal.home import Home
from optimizer.engine.labels.store import Labels
from optimizer.sandbox.python import Python
from optimizer_server import links
from optimizer_server.pages.listing import Filters, Listing
from optimizer_server.privacy import Paths
from optimizer_server.queue import Queue, Ticket
from tests.engine.reports import journals
from tests.judging import Judging, final_test, labelled
from tests.rig import TOKEN
from tests.simulation import coin

ANONYMOUS = {"Authorization": ""}


def sign_in(server, wanted="/", **headers):
    return server.request("POST", "/login", urlencode({"token": TOKEN, "next": wanted}), ANONYMOUS | headers)


@pytest.mark.parametrize("wanted", ["//other.invalid", "/\\other.invalid", "https://other.invalid", "/\t/a"])
def test_signing_in_never_leads_to_another_site(server, wanted):
    assert sign_in(server, wanted).headers["location"] == "/"


def test_the_cookie_opens_pages_and_the_api_until_it_is_altered(server):
    cookie = sign_in(server).headers["set-cookie"].partition(";")[0]
    later = cookie.replace("=", "=9", 1)
    for path, refusal in (("/", 303), ("/v1/jobs", 401)):
        assert server.request("GET", path, None, ANONYMOUS | {"Cookie": cookie}).status == 200
        assert server.request("GET", path, None, ANONYMOUS | {"Cookie": later}).status == refusal
    elsewhere = ANONYMOUS | {"Cookie": cookie, "Origin": "http://other.invalid"}
    assert server.request("DELETE", "/v1/jobs/any", None, elsewhere).status == 403


def test_signing_out_ends_that_session_alone_even_one_of_an_earlier_release(server):
    name, _, other = sign_in(server).headers["set-cookie"].partition(";")[0].partition("=")
    expiry = int(time.time()) + 600
    earlier = f"{expiry}.{hmac.new(TOKEN.encode(), f'until {expiry}'.encode(), 'sha256').hexdigest()}"

    def ask(value, method="GET", path="/v1/jobs"):
        return server.request(method, path, None, ANONYMOUS | {"Cookie": f"{name}={value}"})

    assert (ask(earlier).status, ask(earlier).headers["cache-control"]) == (200, "no-store")
    assert [ask(earlier, "POST", "/logout").status for _ in range(2)] == [303, 303]
    assert (ask(earlier).status, ask(other).status) == (401, 200)


def test_a_path_is_hidden_in_every_spelling_and_wherever_a_stream_is_cut_but_not_in_a_prompt(tmp_path):
    home = Home(tmp_path / "Zoë's home")
    paths = Paths(home, Python.running(), "sqlite:///jobs.db")
    path = f"{home.path}/runs/7/staged{home.path}/jobs/7/files/app.py"
    assert paths.hide(escape(path).encode()) == paths.hide(path.encode()) == b"app.py"
    text = json.dumps({"error": f"in {path}", "values": [json.__file__]}).encode()
    assert json.loads(paths.hide_in_json(text)) == {"error": "in app.py", "values": [json.__file__]}
    cut = {b"".join(paths.hide_in_parts([text[:at], text[at:]])) for at in range(len(text))}
    assert cut == {b'{"error": "in app.py", "values": ["json/__init__.py"]}'}


@pytest.mark.parametrize(
    ("tracking", "stated", "host", "link"),
    [
        ("", None, "127.0.0.1", None),
        ("sqlite:///mlflow.db", None, "jobs.invalid", None),
        ("http://127.0.0.1:5001", None, "jobs.invalid", None),
        ("http://127.0.0.1:5001", None, "localhost:8000", "http://127.0.0.1:5001"),
        ("http://127.0.0.1:5001", "https://mlflow.invalid", "jobs.invalid", "https://mlflow.invalid"),
        ("https://user:secret@mlflow.invalid/", None, "jobs.invalid", "https://mlflow.invalid"),
    ],
)
def test_mlflow_is_linked_only_where_the_client_can_follow(monkeypatch, tracking, stated, host, link):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking)
    request = Request(
        {"type": "http", "path": "/", "query_string": b"", "headers": [(b"host", host.encode())]}
    )
    assert links.dashboard(request, stated) == link


def test_a_job_with_no_link_to_mlflow_says_how_to_get_one(finished):
    assert finished["mlflow_url"] is None and "--mlflow-url" in finished["mlflow_note"]


def test_the_list_follows_labels_that_were_given_in_another_run():
    home = Home()
    with closing(Queue(None, home, limit=1)) as queue:
        ticket = queue.submit(Ticket(kind="optimization", program="a.py", options={}, fingerprint=""), {})
        listing = Listing(home, queue)
        with journals.begin(home, ticket.id) as journal:
            final_test(Judging(coin, fools=1), journal, 60)
            labels = labelled(journal).values()
        [row], _ = listing.page(Filters("ship"), None)
        assert (row.finding.headline.title, row.finding.basis) == ("Improved", "by a judge's scores alone")
        Labels(home).add(labels)
        assert listing.page(Filters("ship"), None) == ([], None)
        assert listing.finding(ticket).basis == "by people's labels"
