"""Stores once what events repeat: long texts, and the messages of a conversation.

Each request of an agent holds the whole conversation so far. So a conversation is stored as a chain, in which
a message names the one before it, and a request names only its last. In stored JSON, `{"$": ID}` stands for
a piece as it is, and `{"$$": ID}` for the list that ends at that piece.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, is_dataclass
from itertools import compress, count
from operator import ne
from typing import Any

SCHEMA = """
CREATE TABLE pieces (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, before INTEGER, data TEXT NOT NULL);
"""
WHOLE, CHAIN = "$", "$$"
CHAINED = frozenset({"messages", "contents", "input", "tools"})
"""The fields of a request, in each provider's format, that a later request repeats or extends."""
LONG_TEXT = 256
DEEPEST = 32
"""What is nested deeper is stored whole, so that no value can exhaust the stack."""
SLICE_BYTES = 2**16
REMEMBERED_BYTES = 2**22
RECENT_CONVERSATIONS = 64

_REFERENCE = re.compile(rb'\{"(\$\$?)":(\d+)\}')
_LONGEST_REFERENCE = 32
Connect = Callable[[], AbstractContextManager[sqlite3.Connection]]


def encode(value: Any) -> str:
    """JSON for an event, or for any of the values inside one."""
    return _ENCODER.encode(value)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return vars(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"))


@dataclass
class _Conversation:
    messages: list[Any] = field(default_factory=list)
    """Copies, since the caller may change its own."""
    digests: list[bytes] = field(default_factory=lambda: [b"chain"])
    """Of each beginning of it, from the empty one."""

    def become(self, messages: list[Any]) -> None:
        """Only what follows the part that it shares with them is encoded and hashed."""
        differences = compress(count(), map(ne, self.messages, messages))
        shared = next(differences, min(len(self.messages), len(messages)))
        del self.messages[shared:], self.digests[shared + 1 :]
        for message in messages[shared:]:
            digest = _digest(self.digests[-1], encode(message))
            self.messages.append(_copy(message))
            self.digests.append(digest)


@dataclass(frozen=True, eq=False)
class _Number:
    """Unlike a number, it tells 1 from 1.0 and from True."""

    written: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float) and repr(other) == self.written


def _copy(value: Any, depth: int = 0) -> Any:
    """What equals the value only while its JSON means the same. It shares the value's texts."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return _Number(repr(value))
    if isinstance(value, list) and depth < DEEPEST:
        return [_copy(item, depth + 1) for item in value]
    if isinstance(value, dict) and depth < DEEPEST:
        return {name: _copy(item, depth + 1) for name, item in value.items()}
    return object()


class Packer:
    """Puts references in place of what may repeat in a value, and stores those pieces."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._recent: dict[bytes, _Conversation] = {}
        """By their first two messages, with the latest last."""

    def forget(self) -> None:
        self._recent.clear()

    def __call__(self, value: Any, depth: int = 0) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, str):
            return self._whole(value) if len(value) >= LONG_TEXT else value
        if depth > DEEPEST:
            return self._whole(value)
        if isinstance(value, list | tuple):
            return [self(item, depth + 1) for item in value]
        fields = value if isinstance(value, dict) else _plain(value)
        if isinstance(fields, str):
            return fields
        if _is_reference(fields):  # Someone's own data, which only looks like one.
            return self._whole(fields)
        return {
            name: (self._chain if name in CHAINED and _is_conversation(item) else self)(item, depth + 1)
            for name, item in fields.items()
        }

    def _whole(self, value: Any) -> dict[str, int | None]:
        data = encode(value)
        digest = _digest(b"whole", data)
        return {WHOLE: self._find(digest) or self._insert(digest, None, data)}

    def _chain(self, messages: list[Any], depth: int) -> dict[str, int | None]:
        digests = self._digests(messages)
        known = len(messages)
        last = None
        while known and not (last := self._find(digests[known])):
            known -= 1
        for message, digest in zip(messages[known:], digests[known + 1 :], strict=True):
            last = self._insert(digest, last, encode(self(message, depth + 1)))
        return {CHAIN: last}

    def _digests(self, messages: list[Any]) -> list[bytes]:
        opening = _digest(b"opening", encode(messages[:2]))
        conversation = self._recent.pop(opening, None) or _Conversation()
        conversation.become(messages)
        self._recent[opening] = conversation
        if len(self._recent) > RECENT_CONVERSATIONS:
            del self._recent[next(iter(self._recent))]
        return conversation.digests.copy()  # A message may hold a conversation that opens alike.

    def _find(self, digest: bytes) -> int | None:
        row = self._db.execute("SELECT id FROM pieces WHERE digest = ?", (digest,)).fetchone()
        return int(row[0]) if row else None

    def _insert(self, digest: bytes, before: int | None, data: str) -> int | None:
        sql = "INSERT INTO pieces (digest, before, data) VALUES (?, ?, ?)"
        return self._db.execute(sql, (digest, before, data)).lastrowid


def _is_reference(fields: Mapping[str, Any]) -> bool:
    return len(fields) == 1 and (WHOLE in fields or CHAIN in fields)


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _digest(before: bytes, data: str) -> bytes:
    return hashlib.blake2b(data.encode(), digest_size=16, key=before).digest()


class Unpacker:
    """Reads packed values. All that it has read share their pieces in memory too, so none may be changed."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._pieces: dict[int, tuple[int | None, Any]] = {}
        self._conversations: dict[int, list[Any]] = {}
        """As far as each has been read, by its last piece."""
        self._size = 0

    def trim(self) -> None:
        if self._size > REMEMBERED_BYTES:
            self._pieces.clear()
            self._conversations.clear()
            self._size = 0

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, dict):
            return value
        if not _is_reference(value):
            return {name: self(item) for name, item in value.items()}
        if WHOLE in value:
            return self._piece(value[WHOLE], packed=False)[1]
        return self._chain(value[CHAIN])

    def _chain(self, last: int) -> list[Any]:
        added = []
        id: int | None = last
        while id is not None and id not in self._conversations:
            id, message = self._piece(id, packed=True)
            added.append(message)
        messages = self._conversations[last] = [] if id is None else self._conversations.pop(id)
        messages += reversed(added)
        return messages.copy()

    def _piece(self, id: int, *, packed: bool) -> tuple[int | None, Any]:
        if id not in self._pieces:
            before = _before(self._db, id)
            (data,) = self._db.execute("SELECT data FROM pieces WHERE id = ?", (id,)).fetchone()
            self._size += len(data)
            value = json.loads(data)
            self._pieces[id] = before, self(value) if packed else value
        return self._pieces[id]


def _before(db: sqlite3.Connection, id: int) -> int | None:
    sql = "SELECT before FROM pieces WHERE id = ? AND coalesce(before, 0) < id"
    row = db.execute(sql, (id,)).fetchone()
    if row is None:
        raise sqlite3.DatabaseError(f"piece {id} is missing")
    return None if row[0] is None else int(row[0])


def text(connect: Connect, table: str, row: int, *, packed: bool = True) -> Iterator[bytes]:
    """A row's JSON with its pieces put back, a little at a time. Nothing is locked between two parts."""
    for part in _slices(connect, table, row):
        if not packed:
            yield part
            continue
        done = 0
        for reference in _REFERENCE.finditer(part):
            yield part[done : reference.start()]
            done = reference.end()
            if reference[1].decode() == WHOLE:
                yield from text(connect, "pieces", int(reference[2]), packed=False)
            else:
                yield from _chain_text(connect, int(reference[2]))
        yield part[done:]


def _chain_text(connect: Connect, last: int) -> Iterator[bytes]:
    ids = [last]
    with connect() as db:
        while before := _before(db, ids[-1]):
            ids.append(before)
    for position, id in enumerate(reversed(ids)):
        yield b"," if position else b"["
        yield from text(connect, "pieces", id)
    yield b"]"


def _slices(connect: Connect, table: str, row: int) -> Iterator[bytes]:
    """No slice ends inside a reference."""
    offset = 0
    while True:
        with connect() as db, db.blobopen(table, "data", row, readonly=True) as blob:
            blob.seek(offset)
            part = blob.read(SLICE_BYTES)
            is_last = blob.tell() == len(blob)
        if not is_last and (brace := part.rfind(b"{", -_LONGEST_REFERENCE)) > 0:
            part = part[:brace]
        yield part
        if is_last:
            return
        offset += len(part)
