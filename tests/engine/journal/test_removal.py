import json
import os
import time

import pytest

from optimizer.core.errors import UsageError
from optimizer.engine.cli.removal import rm_command
from optimizer.engine.cli.stored import ui_command
from optimizer.engine.journal import events, store
from optimizer.engine.journal.home import Home, claim
from optimizer.engine.runs.removal import remove
from tests.engine.reports import journals

DAY = 24 * 3600


def test_a_run_goes_whole_and_what_mlflow_keeps_is_said(capsys):
    home = Home()
    for run_id in ("tracked", "untracked", "kept"):
        journals.finished(home, run_id).close()
    cursor = {"format": 1, "stores": {"home": {"run": "abc123"}}}
    (home.folder("tracked") / "mlflow.json").write_text(json.dumps(cursor))
    assert rm_command(["tracked", "untracked", "tracked"]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first.startswith("Deleted run tracked. MLflow keeps its run abc123")
    assert second == "Deleted run untracked. MLflow has nothing of it."
    assert os.listdir(home.path / "runs") == ["kept"]


def test_a_run_in_progress_stays_and_a_damaged_one_goes(capsys):
    home = Home()
    journals.finished(home, "damaged").close()
    (home.folder("damaged") / "journal.db").write_bytes(b"")
    with claim(journals.begin(home, "busy")):
        assert rm_command(["busy", "damaged"]) == UsageError.exit_status
    assert "Run busy is in progress" in capsys.readouterr().err
    assert home.run_ids() == ["busy"]


@pytest.mark.parametrize(
    ("run_ids", "age", "told"),
    [
        (["first", "frist"], None, "No run frist"),
        ([".."], None, "cannot be a run id"),
        (None, None, "Name the runs"),
        (["first"], "30d", "Name the runs"),
        (None, "30", "hours, days or weeks"),
        (None, "-1d", "hours, days or weeks"),
    ],
)
def test_after_a_slip_nothing_is_deleted(run_ids, age, told):
    journals.finished(Home()).close()
    with pytest.raises(UsageError, match=told):
        rm_command(run_ids, age)
    assert Home().run_ids() == ["first"]


def test_age_counts_from_the_last_event_and_spares_an_agent_that_waits(monkeypatch, capsys):
    home = Home()
    long_ago = time.time() - 40 * DAY
    with monkeypatch.context() as patch:
        patch.setattr(store.time, "time", lambda: long_ago)
        journals.finished(home, "old")
        journals.begin(home, "waiting").append(events.StatusChanged("paused"))
        resumed = journals.begin(home, "resumed")
    resumed.append(events.StatusChanged("stopped"))
    assert rm_command(None, "30d") == 0
    assert sorted(home.run_ids()) == ["resumed", "waiting"]
    assert "Kept run waiting, which is paused." in capsys.readouterr().out


def test_the_dashboard_makes_no_empty_home(tmp_path, monkeypatch):
    monkeypatch.delenv("OPTIMIZE_HOME")
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="There are no runs"):
        ui_command()
    assert os.listdir(tmp_path) == ["pyproject.toml"]


@pytest.mark.parametrize("check", ["has", "check_exists", "hide"])
def test_a_run_that_goes_while_it_is_opened_is_simply_not_there(monkeypatch, check):
    journals.finished(Home()).close()
    reader = Home()
    with Home().look("first") as journal:
        assert journal.folder == reader.folder("first")

    def overtaken(*arguments):
        found = getattr(Home, check)(reader, *arguments)
        if Home().has("first"):
            remove(Home(), "first")
        return found

    monkeypatch.setattr(reader, check, overtaken)
    with reader.look("first") as journal:
        assert journal is None
    assert not reader.folder("first").exists()
