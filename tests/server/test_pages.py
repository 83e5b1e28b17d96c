"""What the pages rest on. tests/browser uses them."""

from urllib.parse import urlencode

import pytest
from starlette.requests import Request

from optimizer_server import links
from tests.rig import TOKEN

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


def test_behind_tls_the_cookie_is_secure(server):
    assert "Secure" in sign_in(server, Origin=f"https://127.0.0.1:{server.port}").headers["set-cookie"]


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
