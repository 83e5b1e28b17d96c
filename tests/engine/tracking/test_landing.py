"""Which run `optimize ui` opens, and which it syncs first."""

import os
import shutil

from optimizer.engine.journal import events
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import landing
from optimizer.engine.tracking.cursor import Cursor
from tests.engine.reports import journals


def test_the_newest_run_is_of_any_kind_and_is_not_known_by_its_files_times():
    home = Home()
    assert landing.newest(home) is None
    journals.finished(home, "older")
    journals.evaluated(home, "newer")
    os.utime(home.folder("newer") / "source", (0, 0))
    shutil.copytree(home.folder("older") / "source", home.folder("damaged") / "source")
    assert landing.newest(home) == "newer"


def test_runs_that_mlflow_is_behind_on_are_synced_too_but_none_that_was_kept_out(monkeypatch):
    home, synced = Home(), []
    monkeypatch.setattr(landing, "sync", lambda home, run_id: synced.append(run_id))
    runs = {
        run_id: journals.finished(home, run_id) for run_id in ("opened", "whole", "resumed", "missed", "off")
    }
    for run_id in ("opened", "whole", "resumed"):
        Cursor("1", "abc", runs[run_id].last_seq()).save(home, run_id)
    runs["resumed"].append(events.StatusChanged("finished"))
    Cursor(error="the server does not answer").save(home, "missed")
    landing.refresh(home, "opened")
    assert (synced[0], sorted(synced[1:])) == ("opened", ["missed", "resumed"])
