import sqlite3

import pytest

from optimizer import Step, Usage, UsageError
from optimizer.core.values import Outcome
from optimizer.engine.journal.events import RolledOut, Started, StatusChanged
from optimizer.engine.journal.home import Home, RunBusy, claim, status


@pytest.fixture
def journal():
    with Home().create(Started("r", "optimization", "p.py", {}), {"p.py": b"pass"}) as opened:
        yield opened


def test_any_text_comes_back_as_it_went_in(journal):
    odd = "nul \0, a lone \ud800 and 🙂"
    outcome = Outcome(0.5, odd, {"k": [odd]}, steps=(Step("tool", "t", odd, usage=Usage(1)),))
    event = RolledOut(1, "a/b", 2, "val", outcome, Usage(1, 2, 3, 0.5), 1.0, 2.0)
    assert journal.append(event) and not journal.append(event)
    assert Home().open("r").get(RolledOut, event.key) == event


def test_a_newer_format_is_refused_untouched(journal):
    sqlite3.connect(journal.folder / "journal.db").execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="format 99"):
        Home().open("r")


def test_a_run_whose_process_is_gone_reads_as_stopped(journal):
    with claim(journal):
        journal.append(StatusChanged("running"))
        assert status(journal) == "running"
        with pytest.raises(RunBusy), claim(journal):
            pass
    assert status(journal) == "stopped"


def test_a_run_id_is_taken_once_and_names_no_path(journal):
    with pytest.raises(UsageError, match="exists"):
        Home().create(Started("r", "optimization", "p.py", {}), {"p.py": b"other"})
    with pytest.raises(UsageError, match="cannot be a run id"):
        Home().open("../r")
    assert Home().run_ids() == ["r"]
