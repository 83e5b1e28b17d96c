import base64
import http.client
import json
import socket

import httpx2
import pytest

from optimizer.core.errors import UsageError
from optimizer.sandbox.network.hosts import Hosts
from optimizer.testing.listener import Listener


@pytest.fixture
def site():
    def echo(exchange):
        listener.visits += 1
        exchange.reply(200, {"path": exchange.path, "body": exchange.body().decode(), **exchange.headers})

    listener = Listener(echo)
    listener.visits = 0
    yield listener
    listener.close()


def browser(credentials, token=None):
    return httpx2.Client(
        proxy=credentials.url.removesuffix("/v1").replace("//", f"//rollout:{token or credentials.token}@")
    )


def tunnel(credentials, port):
    connection = http.client.HTTPConnection(credentials.url.split("/")[2], timeout=60)
    login = base64.b64encode(f"rollout:{credentials.token}".encode()).decode()
    connection.set_tunnel("127.0.0.1", port, {"Proxy-Authorization": f"Basic {login}"})
    return connection


def test_a_declared_host_is_reached_and_is_not_shown_the_token(rig, site):
    with browser(rig(hosts=["127.0.0.1"]).session.credentials) as client:
        for _ in range(2):
            seen = client.post(f"http://127.0.0.1:{site.port}/a?b=c", content="data").json()
            assert (seen["path"], seen["body"]) == ("/a?b=c", "data")
            assert "Proxy-Authorization" not in seen


def test_a_tunnel_works_until_its_session_ends(rig, site):
    with rig(hosts=[f"127.0.0.1:{site.port}"]).gateway.session(1) as session:
        connection = tunnel(session.credentials, site.port)
        connection.request("GET", "/inside")
        assert json.load(connection.getresponse())["path"] == "/inside"
    assert connection.sock.recv(1) == b""
    connection.close()


def test_a_denial_names_the_declaration_that_would_allow_it(rig, site):
    r = rig(hosts=["localhost"])
    session = r.session
    with browser(session.credentials) as client:
        response = client.get(f"http://127.0.0.1:{site.port}/")
    with pytest.raises(OSError, match=r'403.*Access\(hosts=\["127.0.0.1"\]\)'):
        tunnel(session.credentials, site.port).connect()
    ((host, port),) = session.denials
    assert (response.status_code, site.visits) == (403, 0) and f"may not reach {host}:{port}" in response.text
    assert r.client.post("/finish", cast_to=object)["denials"] == [[host, port]]


def test_the_proxy_needs_a_rollouts_token(rig, site):
    with browser(rig(hosts=["127.0.0.1"]).session.credentials, "stale") as client:
        assert client.get(f"http://127.0.0.1:{site.port}/").status_code == 407
    assert site.visits == 0


def test_model_calls_work_when_sent_through_the_proxy(rig):
    r = rig()
    with browser(r.session.credentials) as client:
        assert r.client.with_options(http_client=client).models.list().data[0].id == "openai/scripted"


@pytest.mark.parametrize(
    ("declared", "host", "port", "allowed"),
    [
        ("A.test", "a.test", 443, True),
        ("https://a.test/path", "a.test", 443, True),
        ("a.test", "b.a.test", 443, False),
        ("*.a.test", "b.a.test", 443, True),
        ("*.a.test", "ba.test", 443, False),
        ("a.test:8080", "a.test", 443, False),
    ],
)
def test_what_a_declaration_covers(declared, host, port, allowed):
    assert Hosts([declared]).allows(host, port) is allowed


def test_a_bad_declaration_is_refused():
    with pytest.raises(UsageError, match=r"a\.test:web"):
        Hosts(["a.test:web"])


def test_a_body_in_chunks_goes_on_and_a_request_behind_it_does_not(rig):
    with socket.create_server(("127.0.0.1", 0)) as site:
        credentials = rig(hosts=["127.0.0.1"]).session.credentials
        login = base64.b64encode(f"rollout:{credentials.token}".encode()).decode()
        url = f"http://127.0.0.1:{site.getsockname()[1]}"
        head = f"Host: x\r\nProxy-Authorization: Basic {login}\r\nTransfer-Encoding: chunked\r\n\r\n"
        requests = (
            f"POST {url}/first HTTP/1.1\r\n{head}4\r\ndata\r\n0\r\n\r\nGET {url}/second HTTP/1.1\r\n\r\n"
        )
        with socket.create_connection(("127.0.0.1", httpx2.URL(credentials.url).port)) as client:
            client.sendall(requests.encode())
            connection = site.accept()[0]
        with connection, connection.makefile("rb") as received:
            text = received.read()
    assert text.startswith(b"POST /first ") and text.endswith(b"\r\ndata\r\n0\r\n\r\n")
