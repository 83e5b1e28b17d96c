"""The mirror as users meet it: in a process of its own, beside an engine or a server that may die."""

import os
import re
import socket
import subprocess
import sys
import time
from urllib.request import urlopen

import mlflow
import psutil
import pytest

from optimizer.core.errors import Outage, UsageError
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import follow, follower, mlflow_run_id, run_url, sync, ui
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


def test_a_dead_server_loses_nothing_and_sync_fills_it_in_later(monkeypatch, capsys, tmp_path):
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
        with pytest.raises(Outage, match="does not answer"):
            sync(home, "first")

    # The dashboard of another home is a real tracking server.
    code = "import optimizer.engine.tracking as t, optimizer.engine.journal.home as h; "
    code += f"t.ui(h.Home('other'), {port})"
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, env=_without_uri(), stdout=-1
    ) as server:
        try:
            assert uri in server.stdout.readline().decode()
            with urlopen(uri) as page:
                assert b"MLflow" in page.read()
            sync(home, "first")
            run, client = mlflow_run_id(home, "first"), mlflow.MlflowClient(uri, uri)
            assert run_url(home, "first").startswith(f"{uri}/#/experiments/")
            assert trace_count(uri, run) == 11
            [trace] = client.search_traces(
                locations=["1"], filter_string="tags.task = 'fixed'", max_results=1
            )
            assert (len(trace.data.spans), len(trace.info.assessments)) == (4, 2)
            assert "report.html" in [each.path for each in client.list_artifacts(run)]
            assert (
                client._get_registry_client().get_prompt_version_by_alias("quiz.system", "champion").version
                == 2
            )
            assert psutil.Process(server.pid).children() == []
        finally:
            server.kill()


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
