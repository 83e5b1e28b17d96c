"""The labels of a project: one SQLite file in its home, with a label for each input and output."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import address, encode

FILE = "labels.db"
FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS labels (item TEXT PRIMARY KEY, source TEXT NOT NULL, data TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS alignments (item TEXT NOT NULL, run_id TEXT NOT NULL, PRIMARY KEY (item, run_id));
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ADD = """
INSERT INTO labels VALUES (?, ?, ?)
ON CONFLICT (item) DO UPDATE SET source = excluded.source, data = excluded.data
WHERE excluded.source != 'log' OR source = 'log'
"""


@dataclass(frozen=True)
class Item:
    """What a labeller is shown. It holds neither the side that wrote the output nor its score."""

    input: Any
    output: Any
    expected: Any = field(default=None, compare=False)
    """The reference that a judge is given, kept for aligning one."""

    @classmethod
    def of(cls, record: RolledOut) -> "Item":
        return cls(record.input, record.outcome.output, record.expected)

    @cached_property
    def id(self) -> str:
        """The same for the same input and output, in any run. No spreadsheet takes it for a number."""
        content = json.dumps([as_text(self.input), as_text(self.output)])
        return f"item-{hashlib.sha256(content.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Label:
    item: Item
    good: bool
    why: str = ""
    source: Literal["sample", "log"] = "sample"
    """Whether someone labelled it among a run's outputs, or a log held it as a rating."""
    run_id: str = ""
    """The run in which it was labelled, or which read the log."""
    program: str = ""
    """That run's program, as its path from the project's root."""
    aligned: tuple[str, ...] = ()
    """The runs that aligned a judge on this item. The store fills it in, and a new label inherits it."""


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True, default=str)


class Labels:
    """Each call is one transaction, so several people may label at once and an interruption loses nothing."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.path = home.path / FILE

    def all(self) -> dict[str, Label]:
        """By their items' ids, the oldest first."""
        if not self.path.exists():
            return {}
        with self._transaction() as db:
            found = {
                item: _label(data)
                for item, data in db.execute("SELECT item, data FROM labels ORDER BY rowid")
            }
            for item, run_id in db.execute("SELECT item, run_id FROM alignments ORDER BY rowid"):
                if item in found:
                    found[item] = replace(found[item], aligned=(*found[item].aligned, run_id))
        return found

    def add(self, labels: Iterable[Label]) -> None:
        """A label replaces its item's earlier one, except that a log's rating replaces only a rating."""
        if rows := [(label.item.id, label.source, _data(label)) for label in labels]:
            with self._transaction() as db:
                db.executemany(_ADD, rows)

    def remove(self, item_id: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM labels WHERE item = ?", (item_id,))

    def mark_aligned(self, item_ids: Iterable[str], run_id: str) -> None:
        with self._transaction() as db:
            db.executemany(
                "INSERT OR IGNORE INTO alignments VALUES (?, ?)", [(item, run_id) for item in item_ids]
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.home.path.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(address(self.path), uri=True, timeout=60)) as db, db:
                self._prepare(db)
                yield db
        except (OSError, sqlite3.OperationalError) as error:
            raise UsageError(
                f"Cannot use the labels in {self.path}: {error}. Check that its folder can be written to."
            ) from error
        except (sqlite3.DatabaseError, ValueError, LookupError, TypeError) as error:
            raise OptimizerError(
                f"{self.path} is damaged: {error}. Restore it from a backup, or move it aside to start anew."
            ) from error

    def _prepare(self, db: sqlite3.Connection) -> None:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise UsageError(
                f"{self.path} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade to open it."
            )
        if version == 0:
            db.executescript(_SCHEMA)
            self.home.hide()


def _data(label: Label) -> str:
    item = label.item
    fields = {name: value for name, value in vars(label).items() if name not in ("item", "aligned")}
    return encode(fields | {"input": item.input, "output": item.output, "expected": item.expected})


def _label(data: str) -> Label:
    fields = json.loads(data)
    return Label(Item(fields.pop("input"), fields.pop("output"), fields.pop("expected")), **fields)
