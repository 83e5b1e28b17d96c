import itertools
import os
import threading

import pytest

from optimizer.testing import ScriptedServer
from tests import rig

KEY = "sk-the-servers-own-key"


@pytest.fixture(scope="session")
def postgres_cluster():
    if rig.postgres_programs() is None and not os.environ.get("CI"):
        pytest.skip("PostgreSQL is not installed; .ci/postgres installs it")
    with rig.postgres() as url:
        yield url, itertools.count()


@pytest.fixture
def postgres(postgres_cluster):
    """The URL of an empty database."""
    import psycopg

    url, numbers = postgres_cluster
    name = f"test_{next(numbers)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


@pytest.fixture(scope="session")
def scripted():
    """Calls that mention "hold" wait while `.gate` is clear, once the baseline has been rewritten."""
    gate = threading.Event()

    def script(body):
        if body["messages"][-1]["content"] == "hold" and "capitals" in body["messages"][0]["content"]:
            server.held.append(body)
            gate.wait(240)
        return rig.script(body)

    with ScriptedServer(script, key=KEY) as server:
        server.gate, server.held = gate, []
        yield server
        gate.set()


@pytest.fixture
def model(scripted):
    scripted.gate.clear()
    scripted.held.clear()
    yield scripted
    scripted.gate.set()


@pytest.fixture
def slow_program():
    """Its job cannot end until `model.gate` is set."""
    return rig.PROGRAM.replace('"pear", "PEAR"', '"hold", "HOLD"')


@pytest.fixture(scope="session")
def granted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("granted")
    (folder / "note.txt").write_text("shared note")
    return folder


@pytest.fixture(scope="session")
def server(tmp_path_factory, scripted, granted):
    flags = ["--max-body-mb", "1", "--allow-model", "openai/*", "--allow-env", "REGION"]
    flags += ["--allow-folder", str(granted), "--allow-host", "*.allowed.invalid"]
    with rig.Server(tmp_path_factory.mktemp("server"), scripted.env | {"REGION": "north"}, *flags) as running:
        yield running


@pytest.fixture(scope="session")
def finished(server):
    return server.ended(server.submit(rig.submission()))


@pytest.fixture
def token(isolated, monkeypatch):
    """What the client needs."""
    monkeypatch.setenv("OPTIMIZE_API_TOKEN", rig.TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
