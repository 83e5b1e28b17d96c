"""Reads JSON and JSONL. Either name may hold either form: a file is any sequence of JSON values."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.program.tasks.checks import too_deep
from optimizer.engine.program.tasks.columns import USUAL_RANK, Columns, Record
from optimizer.engine.program.tasks.paths import named

_SPACE = re.compile(r"\s*")


def read_json(path: Path, text: str, columns: Columns) -> Iterator[Record]:
    reader = _Reader(path, text)
    start = len(text) - len(text.lstrip())
    while reader.peek():
        if reader.peek() == "[":
            yield from reader.items()
            continue
        first = reader.at == start
        place, value = reader.value()
        if first and not reader.peek() and isinstance(value, dict):
            yield from _only_object(path, place, value, columns)
        else:
            yield place, value


def read_object(path: Path, text: str) -> dict[str, Any]:
    reader = _Reader(path, text)
    place, value = reader.value()
    if not isinstance(value, dict) or reader.peek():
        raise UsageError(f'{place}: this file must hold one object, such as {{"input": "..."}}.')
    return value


def _only_object(path: Path, place: str, value: dict[str, Any], columns: Columns) -> Iterator[Record]:
    """A file of one object is one task, or wraps the list of them, as in {"tasks": [...]}."""
    lists = [
        key for key, each in value.items() if isinstance(each, list) and each and isinstance(each[0], dict)
    ]
    rank = columns.rank(value)
    # {"messages": [...]} is one chat, unless its items are tasks themselves.
    wraps_tasks = rank == USUAL_RANK and any(columns.rank(value[key][0]) for key in lists)
    if rank and not wraps_tasks:
        sizes = {len(each) if isinstance(each, list | dict) else 0 for each in value.values()}
        if len(value) > 1 and len(sizes) == 1 and min(sizes) > 1 and _is_by_column(value):
            raise UsageError(
                f"{place}: this could be one task, or {min(sizes)} stored by column. "
                'Write a list with one object per task (in pandas: orient="records").'
            )
    elif len(lists) > 1 and not all(
        key.lower() in ("train", "val", "validation", "dev", "test") for key in lists
    ):
        raise UsageError(f"{place}: the tasks could be in any of {', '.join(lists)}. Keep one list.")
    elif lists:
        for key in lists:
            for number, item in enumerate(value[key], 1):
                yield f'{path}, item {number} of "{key}"', _in_split(item, key) if lists[1:] else item
        return
    yield place, value


def _in_split(item: Any, split: Any) -> Any:
    """A task's own split outranks that of its list."""
    if not isinstance(item, dict):
        return Task(item, split=split) if isinstance(item, str) else item
    name = named("split", item) or "split"
    return item | {name: item.get(name) or split}


def _is_by_column(value: dict[str, Any]) -> bool:
    return all(isinstance(each, list) or all(map(str.isdigit, each)) for each in value.values())


class _Reader:
    """Decodes one value at a time, so that each knows its line."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text, self.at = path, text, 0
        self._line, self._counted = 1, 0
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)

    def place(self) -> str:
        self._line += self.text.count("\n", self._counted, self.at)
        self._counted = self.at
        return f"{self.path}, line {self._line}"

    def peek(self) -> str:
        if space := _SPACE.match(self.text, self.at):
            self.at = space.end()
        return self.text[self.at : self.at + 1]

    def value(self) -> tuple[str, Any]:
        self.peek()
        place = self.place()
        try:
            value, self.at = self._decoder.raw_decode(self.text, self.at)
        except json.JSONDecodeError as error:
            # A record that lacks its end is only noticed at the start of the next.
            begun = f" in the value that begins on line {self._line}" * (error.lineno != self._line)
            raise UsageError(
                f"{self.path}, line {error.lineno}, column {error.colno}: not valid JSON{begun} "
                f"({error.msg.removesuffix(' at')}). Check its quotes, commas and brackets; remove comments."
            ) from None
        except RecursionError:
            raise too_deep(place) from None
        except ValueError as error:
            raise UsageError(f"{place}: {str(error).partition(';')[0]}.") from None
        return place, value

    def items(self) -> Iterator[tuple[str, Any]]:
        self.at += 1
        while self.peek() != "]":
            yield self.value()
            if self.peek() not in (",", "]"):
                raise UsageError(
                    f'{self.place()}: not valid JSON. Add the "," or "]" that is missing before here.'
                )
            self.at += self.peek() == ","
        self.at += 1


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f'the key "{key}" appears twice in one object. Remove one')
    return found
