"""The journal: an append-only SQLite file in each run's folder."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from optimizer.core.errors import OptimizerError, Outage, UsageError
from optimizer.engine.journal import pieces
from optimizer.engine.journal.events import KINDS, Event, RolledOut
from optimizer.engine.journal.migrations import FORMAT, migrate
from optimizer.engine.journal.pieces import encode

__all__ = ["Damaged", "Entry", "Journal", "address", "decode", "encode"]

CACHE_KIB = 256
"""The system caches the file anyway, and a server has a connection for each client that follows a job."""
E = TypeVar("E", bound=Event)

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    seq INTEGER PRIMARY KEY, time REAL NOT NULL, tag TEXT NOT NULL, key TEXT, data TEXT NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS by_key ON events (tag, key);
CREATE INDEX IF NOT EXISTS by_tag ON events (tag, seq);
{pieces.SCHEMA}
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class Entry:
    seq: int
    time: float
    event: Event


class Damaged(OptimizerError):
    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(
            f"The journal in {folder} is damaged: {cause}. Restore journal.db from a backup, or delete the "
            f"run: optimize rm {folder.name}"
        )


@cache
def _reader(tag: str) -> Callable[[Any], Event]:
    from pydantic import TypeAdapter  # Too slow to load for `optimize --help`.

    return TypeAdapter(KINDS[tag]).validate_python


def decode(tag: str, data: str) -> Event:
    return _reader(tag)(json.loads(data))


class Journal:
    """One run's events. Threads may share it, and other processes may read while one writes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.listeners: list[Callable[[Event], None]] = []
        """Called with each event after it is stored, on the thread that appended it."""
        self._lock = threading.RLock()
        file = folder / "journal.db"
        is_new = not file.exists()
        with self._explained():
            self._db = sqlite3.connect(
                address(file), uri=True, timeout=60, isolation_level=None, check_same_thread=False
            )
        try:
            with self._explained():
                self._prepare(file, is_new)
        except OptimizerError:
            self._db.close()
            raise
        self._pack, self._unpack = pieces.Packer(self._db), pieces.Unpacker(self._db)
        self._counts: dict[str, tuple[int, int]] = {}
        """For a tag, the last `seq` that has been counted, and the count."""

    def _prepare(self, file: Path, is_new: bool) -> None:
        if is_new:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(_SCHEMA)
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise UsageError(
                f"{self.folder} has journal format {version}, and this release reads up to {FORMAT}. "
                "Upgrade to open it."
            )
        if version < 1:
            raise Damaged(self.folder, "it is empty")
        if version < FORMAT:
            self._migrate(file)
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute(f"PRAGMA cache_size = -{CACHE_KIB}")

    def _migrate(self, file: Path) -> None:
        """A journal that cannot be written is read through a temporary copy."""
        is_writable = os.access(self.folder, os.W_OK) and os.access(file, os.W_OK)
        if not is_writable:
            with closing(self._db) as original:
                self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
                original.backup(self._db)
        try:
            migrate(self._db)
        except (ValueError, LookupError, TypeError) as error:
            raise Damaged(self.folder, "an event cannot be read") from error
        self._db.execute(f"PRAGMA query_only = {not is_writable}")

    def append(self, event: Event) -> bool:
        """Store an event. False if one of its kind and key is there already, as on a replay."""
        with self._explained(), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            data = encode(self._pack(event))
            sql = "INSERT OR IGNORE INTO events (time, tag, key, data) VALUES (?, ?, ?, ?)"
            stored = db.execute(sql, (time.time(), event.tag, event.key, data)).rowcount == 1
            if isinstance(event, RolledOut):  # No later event goes on with its conversations.
                self._pack.forget()
        if stored:
            for listener in self.listeners:
                listener(event)
        return stored

    def amend(self, event: Event) -> None:
        """Put an event in the place of the one with its key. Only a migration may."""
        with self._explained(), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            sql = "UPDATE events SET data = ? WHERE tag = ? AND key = ?"
            db.execute(sql, (encode(self._pack(event)), event.tag, event.key))

    def get(self, kind: type[E], key: str = "") -> E | None:
        return self._one(kind, "AND key = ?", key)

    def last(self, kind: type[E]) -> E | None:
        return self._one(kind, "ORDER BY seq DESC LIMIT 1")

    def all(self, kind: type[E], *, steps: bool = True) -> Iterator[E]:
        return (cast(E, entry.event) for entry in self.entries(kinds=(kind,), steps=steps))

    def count(self, kind: type[Event]) -> int:
        seq, before = self._counts.get(kind.tag, (0, 0))
        sql = "SELECT max(seq), count(*) FROM events WHERE tag = ? AND seq > ?"
        [(last, since)] = self._rows(sql, kind.tag, seq)
        self._counts[kind.tag] = last or seq, before + since
        return before + int(since)

    def keys(self, kind: type[Event]) -> list[str]:
        """Much faster than reading the events."""
        return [key for (key,) in self._rows("SELECT key FROM events WHERE tag = ?", kind.tag)]

    def last_seq(self, kind: type[Event] | None = None) -> int:
        if kind is None:
            return int(self._rows("SELECT max(seq) FROM events")[0][0] or 0)
        return int(self._rows("SELECT max(seq) FROM events WHERE tag = ?", kind.tag)[0][0] or 0)

    def time_before(self, seq: int | None = None) -> float:
        """When the last event before `seq` was stored; by default, the last of all."""
        sql = "SELECT time FROM events WHERE seq < ? ORDER BY seq DESC LIMIT 1"
        return float(self._rows(sql, seq or 2**62)[0][0])

    def entries(
        self, after: int = 0, kinds: tuple[type[Event], ...] = (), *, steps: bool = True
    ) -> Iterator[Entry]:
        """Events past `seq` = `after`. Default: every kind that has been imported.

        Rollouts come much faster without their `steps`.
        """
        for seq, at, tag in self.headings(after, kinds):
            data = self._rows("SELECT data FROM events WHERE seq = ?", seq)[0][0]
            yield Entry(seq, at, self._decode(tag, data, steps))

    def headings(
        self, after: int = 0, kinds: tuple[type[Event], ...] = ()
    ) -> Iterator[tuple[int, float, str]]:
        """The `seq`, time and tag of each of those entries, read a page at a time."""
        tags = [kind.tag for kind in kinds] or list(KINDS)
        sql = (
            "SELECT seq, time, tag FROM events "
            f"WHERE seq > ? AND {'+' if len(tags) > 1 else ''}tag IN ({','.join('?' * len(tags))}) "
            "ORDER BY seq LIMIT 200"
        )
        while rows := self._rows(sql, after, *tags):
            yield from rows
            after = rows[-1][0]

    def text(self, seq: int) -> Iterator[bytes]:
        """An event as JSON, in parts, so that a large one is never in memory whole."""
        return pieces.text(self._connection, "events", seq)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _one(self, kind: type[E], clause: str, *arguments: str) -> E | None:
        rows = self._rows(f"SELECT data FROM events WHERE tag = ? {clause}", kind.tag, *arguments)
        return cast(E, self._decode(kind.tag, rows[0][0])) if rows else None

    def _decode(self, tag: str, data: str, steps: bool = True) -> Event:
        try:
            fields = json.loads(data)
            if tag == RolledOut.tag and not steps:
                fields["outcome"]["steps"] = ()
            if '{"$' in data:
                with self._explained():
                    fields = self._unpack(fields)
                    if tag == RolledOut.tag:
                        self._unpack.trim()
            return _reader(tag)(fields)
        except (ValueError, LookupError, TypeError) as error:
            raise Damaged(self.folder, f'a "{tag}" event cannot be read') from error

    def _rows(self, sql: str, *arguments: object) -> list[Any]:
        with self._explained():
            return self._db.execute(sql, arguments).fetchall()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._explained():
            yield self._db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.DatabaseError as error:
            # A plain SQLITE_ERROR is a missing table or row.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if not isinstance(error, sqlite3.OperationalError) or code == sqlite3.SQLITE_ERROR:
                raise Damaged(self.folder, str(error)[:100]) from error
            raise Outage(
                f"Cannot use the journal in {self.folder}: {error}. If the disk is full, free some space."
            ) from error


def address(file: Path) -> str:
    """A database's URI. To read one, SQLite makes two files beside it, unless it is told not to."""
    uri = file.absolute().as_uri()
    if os.access(file.parent, os.W_OK):
        return uri
    return f"{uri}?mode=ro" if Path(f"{file}-wal").exists() else f"{uri}?immutable=1"
