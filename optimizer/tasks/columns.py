"""Matches a file's column names, or a JSON object's keys, to the fields of a task."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task

_FIELDS = ("id", "split", "files", "hidden", "metadata", "expected", "input")
_LIKELY = {
    "input": ("question", "prompt", "text", "query", "message", "instruction", "problem"),
    "expected": ("answer", "label", "output", "target", "category", "expectedoutput", "expectedanswer"),
}


def plain(name: str) -> str:
    """A name without its case, spaces, underscores, hyphens and invisible marks."""
    return re.sub("[\\s_\\-\u200b-\u200f\ufeff]+", "", name).casefold()


class Columns:
    def __init__(self, input_column: str | None, expected_column: str | None) -> None:
        self._chosen = {"input": input_column, "expected": expected_column}
        if input_column and expected_column and plain(input_column) == plain(expected_column):
            raise UsageError(
                f'--input-column and --expected-column both name "{input_column}". Name two columns.'
            )
        self._fields = {field: field for field in _FIELDS if not self._chosen.get(field)}
        self._fields |= {plain(name): field for field, name in self._chosen.items() if name}
        self._matched: dict[tuple[str, ...], dict[str, str]] = {}

    def field(self, name: str) -> str | None:
        return self._fields.get(plain(name))

    def rank(self, names: Iterable[str]) -> int:
        """How much a row looks like the header: the fields that it names, or 0 without an input or files."""
        fields = set(map(self.field, names)) - {None}
        return len(fields) if fields & {"input", "files"} else 0

    def match(self, place: str, names: tuple[str, ...], *, need_input: bool = True) -> dict[str, str]:
        """The name that holds each field."""
        if names not in self._matched:
            found: dict[str, str] = {}
            for name in names:
                if (field := self.field(name)) in found:
                    raise UsageError(
                        f'{place}: both "{found[field]}" and "{name}" match "{field}". Rename one.'
                    )
                if field:
                    found[field] = name
            # Once one record has had the right names, a later one that lacks them is itself at fault.
            if need_input and not self._matched:
                if "input" not in found and ("files" not in found or self._chosen["input"]):
                    raise self.missing(place, "input", names)
                if self._chosen["expected"] and "expected" not in found:
                    raise self.missing(place, "expected", names)
            self._matched[names] = found
        return self._matched[names]

    def missing(self, place: str, field: str, names: Iterable[str]) -> UsageError:
        found = [name.strip()[:40] for name in names if name.strip()]
        likely = next((name for name in found if plain(name) in _LIKELY[field]), "NAME")
        shown = ", ".join(found[:12]) + ", ..." * (len(found) > 12)
        flag = f'"{likely}"' if " " in likely else likely
        return UsageError(
            f'{place}: no "{self._chosen[field] or field}" column (found: {shown or "none"}). '
            f"Pass --{field}-column {flag}."
        )

    def task(self, place: str, record: Mapping[str, Any], *, need_input: bool = True) -> Task:
        matched = self.match(place, tuple(record), need_input=need_input)
        fields = {field: record[name] for field, name in matched.items() if record[name] is not None}
        if need_input and not fields.keys() & {"input", "files"}:
            raise UsageError(f"{place}: this task has no input. Give it one, or remove it.")
        metadata = {name: value for name, value in record.items() if name not in matched.values()}
        own = fields.pop("metadata", {})
        if not isinstance(own, dict):
            own = {"metadata": own}
        if twice := own.keys() & metadata.keys():
            raise UsageError(f'{place}: "{min(twice)}" is both a column and a key of metadata. Rename one.')
        return Task(**fields, metadata=own | metadata)
