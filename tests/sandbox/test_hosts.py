"""What a declared host opens to a rollout, and what it does not. Every listener is the tests' own."""

import base64
import os
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from optimizer import Task
from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models
from optimizer.engine.program.targets import read_program
from optimizer.engine.runner import Runner
from optimizer.testing import ScriptedServer
from tests import rig

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="plain TCP needs the supervisor")

PROGRAM = """
import asyncio, os, socket, sys, urllib.request
from pathlib import Path
from optimizer import Access
from optimizer.sandbox import run_command

access = Access(hosts={hosts!r})

def greeting(host, port):
    with socket.create_connection((host, port), 20) as line:
        return line.recv(5).decode()

async def awaited(host, port):
    reader, _ = await asyncio.open_connection(host, port)
    return (await reader.read(5)).decode()

def in_a_command(port):
    code = f"import socket; socket.create_connection(('127.0.0.1', {{port}}))"
    return run_command([sys.executable, "-S", "-c", code], Path.cwd()).output

def query(url):
    import psycopg
    with psycopg.connect(url) as database:
        return database.execute("SELECT sum(n) FROM generate_series(1, 100) n").fetchone()[0]

def main(task):
    return eval(task.input)

def metric(task, rollout):
    return 1
"""


@contextmanager
def listening(serve, host="127.0.0.1", port=0):
    """Yields the port, and what `serve` returned for each connection."""
    seen = []

    def handle(connection, *_):
        seen.append(serve(connection))

    with socketserver.ThreadingTCPServer((host, port), handle) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(port=server.server_address[1], seen=seen)
        finally:
            server.shutdown()


def greet(connection):
    connection.sendall(b"hello")


def head_of(connection):
    with connection.makefile("rb") as lines:
        return b"".join(iter(lambda: lines.readline().removeprefix(b"\r\n"), b"")).decode()


def company_proxy(folder):
    """Answers for every site itself, under a certificate that only its users trust."""
    key, certificate = folder / "key.pem", folder / "company.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site.test"
    names = ["-addext", "subjectAltName=DNS:site.test", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", *options.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def serve(connection):
        head = head_of(connection)
        if head.startswith("CONNECT"):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            connection = tls.wrap_socket(connection, server_side=True)
            head_of(connection)
        with connection:
            heads.append(head)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nproxied")

    heads = []
    return serve, heads, certificate


@contextmanager
def program_with(folder, hosts, more=""):
    """Yields a function that has a rollout evaluate an expression."""
    (folder / "program.py").write_text(PROGRAM.format(hosts=hosts) + more)
    with ScriptedServer(lambda body: "!") as model, pytest.MonkeyPatch.context() as patch:
        for name, value in model.env.items():
            patch.setenv(name, value)
        with (
            Models() as models,
            Gateway(models, model="openai/scripted", hosts=hosts) as gateway,
            Runner(read_program(folder / "program.py")) as runner,
        ):

            def run(code):
                with gateway.session(0) as session:
                    return runner.run(
                        {}, Task(code), session.credentials, seed=0, goal="", waiting=session.waiting
                    )

            yield run


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        serve, heads, certificate = company_proxy(tmp_path_factory.mktemp("company"))
        proxy = stack.enter_context(listening(serve))
        declared, other_port = (stack.enter_context(listening(greet)) for _ in range(2))
        other_host = stack.enter_context(listening(greet, "127.0.0.2", declared.port))
        portless = stack.enter_context(listening(greet, "127.0.0.3"))

        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name in ("http_proxy", "https_proxy"):
            patch.setenv(name, f"http://me:pass%40word@127.0.0.1:{proxy.port}")
        patch.setenv("no_proxy", "127.0.0.1,127.0.0.3")
        patch.setenv("SSL_CERT_FILE", str(certificate))
        look_up = socket.getaddrinfo
        patch.setattr(
            socket,
            "getaddrinfo",
            lambda host, *more, **named: look_up("127.0.0.1" if host == "db.test" else host, *more, **named),
        )
        hosts = [f"localhost:{declared.port}", f"db.test:{declared.port}", "127.0.0.3", "site.test"]
        run = stack.enter_context(program_with(tmp_path_factory.mktemp("project"), hosts))
        yield SimpleNamespace(
            run=run,
            port=declared.port,
            others={"127.0.0.1": other_port, "127.0.0.2": other_host, "127.0.0.3": portless},
            proxied=heads,
            certificate=certificate,
        )


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "db.test"])
def test_plain_tcp_reaches_a_declared_host_and_port_past_the_users_proxy(world, host):
    outcome = world.run(f"greeting({host!r}, {world.port}), asyncio.run(awaited({host!r}, {world.port}))")
    assert outcome.output == ["hello", "hello"], outcome.feedback


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.0.0.2", "127.0.0.3"], ids=["another port", "another host", "no port declared"]
)
def test_plain_tcp_reaches_nothing_else_and_the_failure_names_the_declaration(world, host):
    listener = world.others[host]
    outcome = world.run(f"greeting({host!r}, {listener.port})")
    assert outcome.fault == "denied" and f'hosts=["{host}:{listener.port}"]' in outcome.feedback
    assert not listener.seen


def test_a_declared_name_opens_no_other_port_and_no_other_name_is_looked_up(world):
    listener = world.others["127.0.0.1"]
    assert world.run(f"greeting('db.test', {listener.port})").fault == "denied"
    assert world.run("socket.gethostbyname('other.test')").output == "127.99.0.1"
    assert 'hosts=["other.test:7"]' in world.run("greeting('other.test', 7)").feedback
    assert not listener.seen


def test_model_written_code_gets_no_declared_host(world):
    assert "PermissionError" in world.run(f"in_a_command({world.port})").output


@pytest.mark.parametrize(
    ("scheme", "line"), [("http", "GET http://site.test/"), ("https", "CONNECT site.test:443")]
)
def test_a_declared_site_is_reached_by_the_users_own_proxy_and_certificates(world, scheme, line):
    outcome = world.run(f"urllib.request.urlopen('{scheme}://site.test/').read().decode()")
    assert outcome.output == "proxied", outcome.feedback
    assert world.proxied[-1].startswith(line)
    assert base64.b64encode(b"me:pass@word").decode() in world.proxied[-1]


def test_the_users_proxy_opens_no_other_site_and_its_secrets_stay_outside(world):
    before = len(world.proxied)
    assert world.run("urllib.request.urlopen('https://other.test/')").fault == "denied"
    assert len(world.proxied) == before
    assert (
        "word"
        not in world.run("str([os.environ[name] for name in os.environ if 'proxy' in name.lower()])").output
    )
    assert "PermissionError" in world.run(f"open('{world.certificate.with_name('key.pem')}')").feedback


def test_a_postgresql_driver_works_once_its_host_is_declared(tmp_path):
    if rig.postgres_programs() is None and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed; .ci/postgres installs it")
    with rig.postgres() as url:
        host = url.split("@")[1].split("/")[0]
        with program_with(tmp_path, []) as run:
            assert f'hosts=["{host}"]' in run(f"query({url!r})").feedback
        with program_with(tmp_path, [host]) as run:
            outcome = run(f"query({url!r})")
    assert outcome.output == 5050, outcome.feedback
