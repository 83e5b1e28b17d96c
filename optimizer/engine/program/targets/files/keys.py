"""One string in a file of data: finding it by a dotted key, and writing another in its place."""

import difflib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from optimizer.core.errors import OptimizerError
from optimizer.engine.program.targets.files.document import Document
from optimizer.engine.program.targets.python.sites import Edit

Children = Callable[[Any], Sequence[tuple[str, Any]]]
"""The keys and values of a mapping, the indexes and items of a list, or nothing."""
DEEPEST_KEY = 8
"""A YAML alias can make a document endless."""
KEYS_SHOWN = 12


class BadKey(Exception):
    """A key leads to no string. The message goes on from the file's name."""


@dataclass(frozen=True)
class KeyedString(ABC):
    """The characters from `first` up to `last` spell `value`."""

    document: Document
    first: int
    last: int
    value: str

    @abstractmethod
    def spellings(self, value: str) -> Iterator[str]:
        """Ways to write a value, the author's own first."""

    @abstractmethod
    def holds(self, text: str, value: str) -> bool:
        """Whether the format's parser finds in `text` the old file's data, with `value` in this place."""

    @property
    def start(self) -> int:
        return self.document.offset(self.first)

    @property
    def end(self) -> int:
        return self.document.offset(self.last)

    @property
    def raw(self) -> str:
        return self.document.text[self.first : self.last]

    def stored(self, value: str) -> str:
        return value

    def edits(self, value: str) -> list[Edit]:
        return [_edit(self, value)]


@lru_cache(maxsize=64)
def _edit(site: KeyedString, value: str) -> Edit:
    document = site.document
    first, last = site.first, site.last
    for spelling in site.spellings(value):
        new = document.respelled(first, last, spelling)
        if site.holds(document.text[:first] + new + document.text[last:], value):
            return document.edit(first, last, new)
    raise OptimizerError(f"{document.file}, line {document.line(first)}: cannot hold {value[:60]!r}.")


def escaped(value: str) -> str:
    """A string in double quotes that JSON, YAML and TOML all read, with what is invisible as escapes."""
    quoted = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda char: f"\\u{ord(char[0]):04x}", quoted)


def lookup(top: Any, key: str, children: Children) -> tuple[tuple[str, ...], Any]:
    """The names that lead to a key's value, and the value. A name may hold dots, as "gpt-4.1" does."""
    dotted = re.sub(r"\[(\d+)\]", r".\1", key).removeprefix(".")
    found = list(_matches(top, key, children)) or list(_matches(top, dotted, children))
    if len(found) > 1:
        raise BadKey(f'has the key "{key}" {len(found)} times. Remove or rename all but one.')
    if not found:
        raise BadKey(f'has no key "{key}". {_suggestion(top, dotted, children)}')
    return found[0]


def leaves(
    node: Any, children: Children, is_leaf: Callable[[Any], object], path: tuple[str, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Each value that `is_leaf`, with its key."""
    if is_leaf(node):
        yield ".".join(path), node
    elif len(path) < DEEPEST_KEY:
        for name, child in children(node):
            yield from leaves(child, children, is_leaf, (*path, name))


def not_text(key: str, node: Any, children: Children, shown: str) -> BadKey:
    if inner := [f"{key}.{name}" for name, _ in children(node)]:
        return BadKey(f'has several values at "{key}", not a text. Name one, such as key="{inner[0]}".')
    return BadKey(
        f'has {shown or "nothing"} at "{key}", which is not text. Name a string, or put it in quotes.'
    )


def plain_children(node: Any) -> Sequence[tuple[str, Any]]:
    if isinstance(node, dict):
        return list(node.items())
    return [(str(index), item) for index, item in enumerate(node)] if isinstance(node, list) else []


def _matches(node: Any, key: str, children: Children) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, child in children(node):
        if key == name:
            yield (name,), child
        elif key.startswith(f"{name}."):
            for path, found in _matches(child, key[len(name) + 1 :], children):
                yield (name, *path), found


def _suggestion(node: Any, key: str, children: Children) -> str:
    """The keys at the deepest place that the key does lead to."""
    reached = ""
    while step := next((pair for pair in children(node) if key.startswith(f"{reached}{pair[0]}.")), None):
        reached += f"{step[0]}."
        node = step[1]
    known = [reached + name for name, _ in children(node)] or [reached.removesuffix(".")]
    nearest = sorted(known, key=lambda name: -difflib.SequenceMatcher(None, name, key).ratio())
    return f"It has: {', '.join(nearest[:KEYS_SHOWN])}." if any(known) else "Remove key= to mark all of it."
