"""Brings an older journal to today's format, so that nothing else need know the older ones.

A step changes no event's `seq` or time, by which MLflow and a job's clients keep their place.
"""

import json
import sqlite3
from collections.abc import Callable
from pathlib import Path

from optimizer.engine.journal import pieces


def migrate(db: sqlite3.Connection) -> None:
    """One transaction: a crash leaves the old journal, and a second process waits and finds nothing to do."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        while version in STEPS:
            STEPS[version](db)
            version += 1
            db.execute(f"PRAGMA user_version = {version}")


def _from_1(db: sqlite3.Connection) -> None:
    """Format 2 differs only in how its search chose, and neither search is replayed."""


def _from_2(db: sqlite3.Connection) -> None:
    db.execute(pieces.SCHEMA)
    update = "UPDATE events SET data = ? WHERE seq = ?"

    # A project was its program's folder.
    for seq, data in db.execute("SELECT seq, data FROM events WHERE tag = 'started'").fetchall():
        started = json.loads(data)
        db.execute(update, (pieces.encode(started | {"entry": Path(started["program"]).name}), seq))

    # A user's own data would now pass for a reference to a piece, unless it is packed.
    pack = pieces.Packer(db)
    for (seq,) in db.execute("""SELECT seq FROM events WHERE instr(data, '{"$')""").fetchall():
        (data,) = db.execute("SELECT data FROM events WHERE seq = ?", (seq,)).fetchone()
        db.execute(update, (pieces.encode(pack(json.loads(data))), seq))

    # A search that recorded no epoch has a revision that no later one shares.
    epoch = {"name": "epoch/0", "value": {"number": 0, "revision": "", "metrics_revision": 0}}
    db.execute(
        "INSERT OR IGNORE INTO events (time, tag, key, data) "
        "SELECT time, 'decision', 'epoch/0', ? FROM events "
        "WHERE EXISTS (SELECT 1 FROM events WHERE tag = 'candidate') "
        "AND NOT EXISTS (SELECT 1 FROM events WHERE tag = 'decision' AND key LIKE 'epoch/%') "
        "ORDER BY seq DESC LIMIT 1",
        (pieces.encode(epoch),),
    )


def _from_3(db: sqlite3.Connection) -> None:
    """Format 4 only adds: controls' rollouts, and verdicts that labels corrected. A reader must know them."""


STEPS: dict[int, Callable[[sqlite3.Connection], None]] = {1: _from_1, 2: _from_2, 3: _from_3}
"""By the format that each starts from."""
FORMAT = max(STEPS) + 1
