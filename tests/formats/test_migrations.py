"""An older journal is migrated whole or not at all, whoever else opens it and wherever it lies."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from optimizer import api
from optimizer.core.errors import Outage
from optimizer.engine.journal import migrations
from optimizer.engine.journal.events import Decided, Noted
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.runs import stored_tasks
from optimizer.engine.runs.task_migration import migrate_tasks
from optimizer.engine.verdict.rounds import recorded_splits
from tests.formats.record import restore

FIXTURES = sorted(Path(__file__).parent.glob("*.json"))
KILLED_MIDWAY = """
import os
from optimizer.engine.journal import migrations
from optimizer.engine.journal.home import Home

step = migrations.STEPS[2]
migrations.STEPS[2] = lambda db: (step(db), os.kill(os.getpid(), 9))
Home("home").open("finished")
"""


@pytest.fixture
def file(tmp_path):
    restore(json.loads(Path(__file__).with_name("format-1.json").read_text()), tmp_path)
    return tmp_path / "home/runs/finished/journal.db"


def opened(file):
    return Home(file.parents[2]).open(file.parent.name)


def query(file, sql, *arguments):
    with closing(sqlite3.connect(file)) as db, db:
        return db.execute(sql, arguments).fetchall()


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_every_event_keeps_its_place_and_can_be_read(tmp_path, fixture):
    restore(json.loads(fixture.read_text()), tmp_path)
    for file in tmp_path.glob("home/runs/*/journal.db"):
        before = query(file, "SELECT seq, time, tag FROM events ORDER BY seq")
        with opened(file) as journal:
            after = [(entry.seq, entry.time, entry.event.tag) for entry in journal.entries()]
        assert after[: len(before)] == before and after[-1][1] == before[-1][1]
        assert query(file, "PRAGMA user_version") == [(migrations.FORMAT,)]


def test_a_users_data_is_not_taken_for_a_reference(file):
    data = '{"name":"odd","value":[{"$":1},{"$$":2}]}'
    query(file, "INSERT INTO events (time, tag, key, data) VALUES (0, 'decision', 'odd', ?)", data)
    with opened(file) as journal:
        assert journal.get(Decided, "odd").value == [{"$": 1}, {"$$": 2}]


def test_a_crash_leaves_the_old_journal(file, tmp_path):
    before = query(file, "SELECT * FROM events")
    assert subprocess.run([sys.executable, "-c", KILLED_MIDWAY], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (query(file, "SELECT * FROM events"), query(file, "PRAGMA user_version")) == (before, [(1,)])
    assert api.show("finished", home=tmp_path / "home").status == "finished"


def test_several_that_open_it_at_once_migrate_it_once(file, monkeypatch):
    everyone_has_seen_the_old_format = threading.Barrier(4, timeout=30)

    def migrate(db):
        everyone_has_seen_the_old_format.wait()
        migrations.migrate(db)

    monkeypatch.setattr("optimizer.engine.journal.store.migrate", migrate)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: opened(file).close(), range(4)))
    assert query(file, "SELECT count(*) FROM events WHERE key = 'epoch/0'") == [(1,)]


def test_a_read_only_journal_is_read_and_stays_as_it_is(file, tmp_path, monkeypatch):
    before = file.read_bytes()
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert "rule-" in api.diff("finished", home=tmp_path / "home")
    with opened(file) as journal, pytest.raises(Outage, match="readonly"):
        journal.append(Noted("This would be lost."))
    assert file.read_bytes() == before


def test_a_run_without_a_copy_of_its_tasks_gains_them_as_it_read_them_and_their_groups(tmp_path):
    restore(json.loads(Path(__file__).with_name("kinds-2.json").read_text()), tmp_path)
    with Home(tmp_path / "home").open("labels") as journal:
        migrate_tasks(journal, "tickets.csv", tmp_path / "shop/evals", Options())
        tasks, splits = stored_tasks.load(journal.folder).tasks, recorded_splits(journal)
    assert (tasks[0].input, tasks[0].metadata["topic"]) == ("Proszê o zwrot pieniêdzy: refund 0", "refund")
    assert splits.leaders == {task.id: task.id for task in tasks}
