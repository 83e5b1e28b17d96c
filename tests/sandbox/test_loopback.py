"""A rollout's own loopback. Every listener outside it is the tests' own."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from optimizer.sandbox.forking import client
from tests.sandbox.test_hosts import greet, listening, program_with

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="network namespaces")

SERVICE = """
import threading, time
from http.server import BaseHTTPRequestHandler, HTTPServer
from optimizer import llm

def serve(text, port, host="127.0.0.1"):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + (text + llm("Hi.")).encode())

    server = HTTPServer((host, port), Page)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port

def get(port, host="localhost"):
    return urllib.request.urlopen(f"http://{host}:{port}/").read().decode()

def is_up(port):
    try:
        socket.create_connection(("localhost", port)).close()
    except ConnectionRefusedError:
        return False
    return True

def in_a_process(port):
    import subprocess
    Path("index.html").write_text("page")
    subprocess.Popen([sys.executable, "-S", "-m", "http.server", str(port)])
    while not is_up(port):
        time.sleep(0.02)
    return get(port)

def gateways_port():
    return int(os.environ["OPENAI_BASE_URL"].split(":")[2].split("/")[0])

def on_the_gateways_socket():
    return socket.create_connection(("127.0.0.1", gateways_port()))
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with listening(greet) as declared, listening(greet) as taken:
        hosts = [f"localhost:{declared.port}"]
        with program_with(tmp_path_factory.mktemp("project"), hosts, SERVICE) as run:
            if "cannot give a rollout a loopback" in run("get(serve('', 0))").feedback:
                pytest.skip("This system allows no network namespace.")
            yield run, declared, taken


def test_many_rollouts_serve_one_port_at_once_beside_the_gateway_and_a_declared_service(world):
    run, declared, taken = world
    port = taken.port
    code = f"[is_up({port}), serve('N', {port}), time.sleep(0.5), get({port}), greeting('localhost', PORT)]"
    codes = [code.replace("'N'", f"'{number}'").replace("PORT", str(declared.port)) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(run, codes))
    for number, outcome in enumerate(outcomes):
        assert outcome.output == [False, port, None, f"{number}!", "hello"], outcome.feedback
        assert (len(outcome.steps), outcome.notices) == (1, ())
    assert not taken.seen


def test_a_service_may_take_any_port_or_address_and_be_a_process(world):
    run, _, _ = world
    outcome = run("[get(serve('a', 0)), get(serve('b', 80, '0.0.0.0'), '0.0.0.0'), in_a_process(8000)]")
    assert outcome.output == ["a!", "b!", "page"], outcome.feedback + outcome.printed


def test_a_rollouts_port_is_not_this_machines(world):
    run, declared, _ = world
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        outcome = run(f"[serve('', {port}), greeting('localhost', {declared.port})]")
        assert outcome.output == [port, "hello"]  # The same port of this machine was not free.
    assert run(f"is_up({port})").output is False


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("serve('', gateways_port())", "Address already in use"),
        ("on_the_gateways_socket().listen()", "PermissionError"),
        ("on_the_gateways_socket().bind(('127.0.0.1', 0))", "PermissionError"),
        ("socket.socketpair()[0].bind(os.path.abspath('socket'))", "PermissionError"),
        ("socket.socket(type=socket.SOCK_DGRAM)", "PermissionError"),
    ],
)
def test_the_loopback_opens_nothing_else(world, code, error):
    assert error in world[0](code).feedback


def test_a_system_without_namespaces_says_so_and_still_reaches_the_model(tmp_path, monkeypatch):
    without = "from optimizer.sandbox import jail; jail._can_isolate = lambda: False\n"
    monkeypatch.setattr(client, "_START", without + client._START)
    with program_with(tmp_path, [], SERVICE) as run:
        outcome = run("serve('', 8000)")
        assert outcome.fault == "denied" and "cannot give a rollout a loopback" in outcome.feedback
        probing = run("[socket.socket().bind(('127.0.0.1', 0)), llm('Hi.')]")
        assert (probing.fault, probing.notices) == (None, ())
