"""One string in a file of data: finding it by a dotted key, and writing another in its place."""

import difflib
import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

from optimizer.core.errors import OptimizerError
from optimizer.engine.program.targets.files.document import Document
from optimizer.engine.program.targets.python.sites import Edit

Children = Callable[[Any], Sequence[tuple[str | int, Any]]]
"""The keys and values of a mapping, the indexes and items of a list, or nothing."""
KEYS_SHOWN = 12


class BadKey(Exception):
    """A key leads to no string. The message goes on from the file's name."""


class NotText(NamedTuple):
    shown: str


class Entry(NamedTuple):
    path: tuple[str | int, ...]
    value: Any

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))


@dataclass(frozen=True)
class KeyedString(ABC):
    """The characters from `first` up to `last` spell the entry's text."""

    document: Document
    entry: Entry
    first: int
    last: int

    @staticmethod
    @abstractmethod
    def entries(document: Document) -> list[Entry]:
        """Each single value in the file, as the format's parser reads it."""

    @classmethod
    @abstractmethod
    def places(cls, document: Document, entry: Entry) -> Iterator[Self]:
        """Where the file spells the entry's text, for this key or another."""

    @abstractmethod
    def spellings(self, value: str) -> Iterator[str]:
        """Ways to write a value, the author's own first."""

    @classmethod
    def find(cls, document: Document, key: str) -> Self:
        entry = lookup(cls.entries(document), key)
        if isinstance(entry.value, NotText):
            raise not_text(key, entry.value.shown)
        # Of the places that are spelled so, ours is the one whose change shows.
        probe = entry.value + " changed"
        for site in cls.places(document, entry):
            changed = [other.key for other in site.entries_with(escaped(probe)) if other.value == probe]
            if changed == [entry.key]:
                return site
            if entry.key in changed:
                changed.remove(entry.key)
                raise BadKey(
                    f'shares the text of "{key}" with {", ".join(changed[:KEYS_SHOWN])}, through an anchor '
                    f'or a merge key, so a rewrite would change those too. Write out a text for "{key}" '
                    "alone."
                )
        raise BadKey(
            f'spells "{key}" in a way that cannot be rewritten in place. Write it as a plain string.'
        )

    @property
    def start(self) -> int:
        return self.document.offset(self.first)

    @property
    def end(self) -> int:
        return self.document.offset(self.last)

    @property
    def raw(self) -> str:
        return self.document.text[self.first : self.last]

    def entries_with(self, spelling: str) -> list[Entry]:
        """What the file holds with this spelling in place. Nothing, if that breaks it."""
        text = self.document.text
        try:
            return self.entries(
                replace(self.document, text=text[: self.first] + spelling + text[self.last :])
            )
        except BadKey:
            return []

    def stored(self, value: str) -> str:
        return value

    def edits(self, value: str) -> list[Edit]:
        return [_edit(self, value)]


@lru_cache(maxsize=64)
def _edit(site: KeyedString, value: str) -> Edit:
    document = site.document
    wanted = [Entry(old.path, value) if old == site.entry else old for old in site.entries(document)]
    for spelling in site.spellings(value):
        new = document.respelled(site.first, site.last, spelling)
        if site.entries_with(new) == wanted:
            return document.edit(site.first, site.last, new)
    raise OptimizerError(f"{document.file}, line {document.line(site.first)}: cannot hold {value[:60]!r}.")


def escaped(value: object) -> str:
    """JSON, with what is invisible as escapes. YAML and TOML read a string that is written so, too."""
    quoted = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda char: f"\\u{ord(char[0]):04x}", quoted)


def leaves(top: Any, children: Children) -> Iterator[Entry]:
    """Each value that holds no other. YAML aliases can make a file endless, so few are followed to one."""
    visits: Counter[int] = Counter()
    pending = [Entry((), top)]
    while pending:
        path, node = pending.pop()
        visits[id(node)] += 1
        if not (inner := children(node)):
            yield Entry(path, node)
        elif visits[id(node)] <= KEYS_SHOWN:
            pending += [Entry((*path, name), child) for name, child in reversed(inner)]


def plain_entries(data: Any) -> list[Entry]:
    """Of what JSON or TOML is read as. A mapping may be a tuple of pairs, in which a key can stand twice."""
    return [
        Entry(path, value if isinstance(value, str) else NotText(json.dumps(value, default=str)))
        for path, value in leaves(data, _plain_children)
    ]


def _plain_children(node: Any) -> Sequence[tuple[str | int, Any]]:
    if isinstance(node, dict | tuple):
        return list(node.items() if isinstance(node, dict) else node)
    return list(enumerate(node)) if isinstance(node, list) else []


def lookup(entries: Sequence[Entry], key: str) -> Entry:
    found = [entry for entry in entries if entry.key in (key, dotted(key))]
    if len(found) > 1:
        raise BadKey(f'has the key "{key}" {len(found)} times. Remove or rename all but one.')
    if found:
        return found[0]
    keys = [entry.key for entry in entries if entry.path]
    if inner := [other for other in keys if other.startswith(f"{dotted(key)}.")]:
        raise BadKey(f'has several values at "{key}", not a text. Name one, such as key="{inner[0]}".')
    nearest = difflib.get_close_matches(key, keys, n=KEYS_SHOWN, cutoff=0)
    mend = f"It has: {', '.join(nearest)}." if keys else "Remove key= to mark all of it."
    raise BadKey(f'has no key "{key}". {mend}')


def dotted(key: str) -> str:
    """`bots.0.system` for `bots[0].system`."""
    return re.sub(r"\[(\d+)\]", r".\1", key).removeprefix(".")


def not_text(key: str, shown: str) -> BadKey:
    return BadKey(f'has {shown} at "{key}", which is not text. Name a string, or put it in quotes.')
