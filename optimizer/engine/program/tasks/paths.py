"""Finds a value in a record by its column's name, or by a dotted path into that column."""

import contextlib
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

Column = tuple[str, ...]
"""A column's name, then the keys and list positions that lead into its value."""

ABSENT: Any = object()
_POSITION = re.compile(r"-?\d+")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without its case, spaces, underscores, hyphens and invisible marks."""
    return re.sub("[\\s_\\-\u200b-\u200f\ufeff]+", "", name).casefold()


def named(name: str, names: Iterable[str]) -> str | None:
    """Which of `names` it is, however either is spelled."""
    return next((each for each in names if plain(each) == plain(name)), None)


def parse(written: str, names: Iterable[str]) -> Column:
    """A dot leads into a value, unless a column has that very name."""
    return (written,) if named(written, names) else tuple(written.strip().split("."))


def as_data(value: Any) -> Any:
    """A table's cell can only hold a list or an object as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def find(value: Any, column: Column) -> Any:
    for part in column:
        value = as_data(value)
        if isinstance(value, dict):
            key = named(part, value)
            value = ABSENT if key is None else value[key]
        elif isinstance(value, list) and _POSITION.fullmatch(part):
            value = value[int(part)] if -len(value) <= int(part) < len(value) else ABSENT
        else:
            return ABSENT
    return value


def without(record: dict[str, Any], column: Column) -> dict[str, Any]:
    """A copy that lacks the value. A list on the way goes whole: its other items are often more answers."""
    key = named(column[0], record)
    if key is None:
        return record
    inner = as_data(record[key]) if column[1:] else None
    if isinstance(inner, dict):
        return record | {key: without(inner, column[1:])}
    return {name: value for name, value in record.items() if name != key}


def find_apart(record: dict[str, Any], column: Column, answer: Column) -> Any:
    """A column's value, less the answer if that lies inside it. A list then ends before the answer's item."""
    value, below = find(record, column), answer[len(column) :]
    if not below or list(map(plain, answer[: len(column)])) != list(map(plain, column)):
        return value
    data = as_data(value)
    if isinstance(data, list) and _POSITION.fullmatch(below[0]):
        return data[: int(below[0])] or None
    return without(data, below) if isinstance(data, dict) else value
