"""The mirror as users meet it: in a process of its own, beside an engine or a server that may die."""

import os
import re
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import closing, contextmanager

import mlflow
import psutil
import pytest
import requests

from optimizer.core.errors import Outage, UsageError
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import follow, follower, mlflow_run_id, sync, ui
from optimizer.testing.listener import Listener
from tests.engine.reports import journals


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(follower, "CATCH_UP_SECONDS", 240)


def until(condition):
    deadline = time.monotonic() + 240
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return value


def trace_count(uri, run):
    client = mlflow.MlflowClient(uri)
    experiment = client.get_run(run).info.experiment_id
    return len(client.search_traces(locations=[experiment], run_id=run, include_spans=False))


def test_a_run_appears_while_it_goes_on_and_is_whole_when_it_ends(capsys):
    home = Home()
    journal, uri = journals.begin(home), f"sqlite:///{home.path / 'mlflow.db'}"
    with follow(home, "first"):
        journals.search(journal)
        run = until(lambda: mlflow_run_id(home, "first"))
        until(lambda: trace_count(uri, run) == 7)
        journals.conclude(journal)
    assert trace_count(uri, run) == 11
    assert mlflow.MlflowClient(uri).get_run(run).info.status == "FINISHED"
    assert "optimize sync" not in capsys.readouterr().err


@contextmanager
def tracking_server(folder):
    """The dashboard of another home is a real one."""
    code = (
        "import optimizer.engine.tracking as t, optimizer.engine.journal.home as h; t.ui(h.Home('other'), 0)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=folder, env=_without_uri(), stdout=-1) as server:
        try:
            yield server.stdout.readline().split()[2].decode()
            assert psutil.Process(server.pid).children() == []
        finally:
            server.kill()


def guard(server, stalled):
    """A proxy that wants a password, and never answers the first request to each of the `stalled` routes."""

    def answer(exchange):
        body = exchange.body()
        if exchange.headers["Authorization"] != "Basic " + b64encode(b"team:secret").decode():
            return exchange.reply(401, b"<h1>Authorization Required</h1>")
        headers = {name: value for name, value in exchange.headers.items() if name != "Host"}
        reply = requests.request(exchange.command, server + exchange.path, data=body, headers=headers)
        if exchange.path in stalled:
            stalled.remove(exchange.path)
            return None
        return exchange.reply(reply.status_code, reply.content)

    return answer


def test_a_server_that_is_down_wants_a_password_or_is_slow_loses_nothing(monkeypatch, capsys, tmp_path):
    home = Home()
    journals.finished(home)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
        with follow(home, "first"):
            pass
        assert re.search("does not answer.*optimize sync first", capsys.readouterr().err)
        assert mlflow_run_id(home, "first") is None

    stalled = {"/api/2.0/mlflow/runs/create"}
    with tracking_server(tmp_path) as server, closing(Listener(guard(server, stalled), port)):
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "team")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "wrong-one")
        with pytest.raises(Outage, match="MLFLOW_TRACKING_PASSWORD") as refused:
            ui(home)
        assert "wrong-one" not in str(refused.value) + (home.folder("first") / "mlflow.log").read_text()

        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "secret")
        with monkeypatch.context() as patch, pytest.raises(Outage, match="does not answer"):
            patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2")
            sync(home, "first")

        stalled.clear()
        ui(home)
        run, client = mlflow_run_id(home, "first"), mlflow.MlflowClient(uri, uri)
        assert f"{uri}/#/experiments/1/runs/{run}" in capsys.readouterr().out
        assert (len(client.search_runs(["1"])), trace_count(uri, run)) == (4, 11)
        [trace] = client.search_traces(locations=["1"], filter_string="tags.task = 'fixed'", max_results=1)
        assert (len(trace.data.spans), len(trace.info.assessments)) == (4, 2)
        assert "report.html" in [each.path for each in client.list_artifacts(run)]
        assert client.get_prompt_version_by_alias("quiz.system", "champion").version == 2


def _without_uri():
    return {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}


def test_a_silent_server_holds_the_run_for_a_bounded_time(monkeypatch, capsys):
    home = Home()
    journals.finished(home)
    monkeypatch.setattr(follower, "CATCH_UP_SECONDS", 0.2)
    monkeypatch.setattr(follower, "FAILING_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:secret@127.0.0.1:{silent.getsockname()[1]}")
        with follow(home, "first"):
            pass
    told = capsys.readouterr().err
    assert "optimize sync first" in told and "secret" not in told


def test_the_engine_never_imports_mlflow_and_its_follower_ends_after_it_is_killed():
    home = Home()
    journals.begin(home)
    code = (
        "import sys, optimizer.engine.tracking as t, optimizer.engine.journal.home as h\n"
        "with t.follow(h.Home(), 'first'):\n"
        "    print('mlflow' in sys.modules, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as engine:
        assert engine.stdout.readline() == b"False\n"
        [orphan] = psutil.Process(engine.pid).children()
        engine.kill()

    def ended():
        try:
            return orphan.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(ended)


def test_tracking_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    home = Home()
    journal = journals.finished(home)
    with follow(home, "first"):
        pass
    assert not list(journal.folder.glob("mlflow*")) and not (home.path / "mlflow.db").exists()


def test_an_unknown_run_and_a_taken_port_are_explained():
    with pytest.raises(UsageError, match="No run nope"):
        sync(Home(), "nope")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="--port"):
        ui(Home(), taken.getsockname()[1])
