"""Compare the JSON that an output gives with the expected JSON, field by field."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optimizer import Rollout, Score, Task, UsageError
from optimizer_metrics.metric import Configurable, answer, clipped, expected, quoted, same
from optimizer_metrics.pairing import best_pairing

Path = tuple[str, ...]
Marks = list[str]
"""For each field, what is wrong with it, or nothing if it is right."""

_OPENING = re.compile(r'\{\s*["}]|\[')
_MISSING = object()
_MOST_NAMED = 20
_LONGEST_KEY = 100


@Configurable
def json_fields(
    task: Task,
    rollout: Rollout,
    *fields: str,
    ignore_case: bool = True,
    ordered: bool = True,
    strict: bool = False,
) -> Score:
    """The share of the expected fields that the output has right, in an object or a list of them.

    `a.b` names a nested field, in every item of a list on the way. With `ordered=False`, lists match in any
    order. With `strict=True`, each field that is not expected counts as a wrong one, unless it is null.
    """
    wanted = _wanted(task)
    paths = [(name,) if _has(wanted, (name,)) else tuple(name.split(".")) for name in fields]
    if unknown := [".".join(path) for path in paths if not _has(wanted, path)]:
        raise UsageError(f'Task "{task.id}": the expected object has no field {", ".join(unknown)}.')
    output = answer(rollout.output)
    got = _like(wanted, output)
    if got is None:
        keys = ", ".join(fields or map(str, wanted)) if isinstance(wanted, Mapping) else ""
        shape = f"object with {keys}" if keys else "list"
        return Score(0.0, f"The output must be a JSON {shape}, but was {quoted(output)}.")
    marks = _Marker(ignore_case, ordered, strict).parts(wanted, got, "", paths or None) or [""]
    wrong = list(filter(None, marks))
    said = list(dict.fromkeys(wrong))
    if len(said) > _MOST_NAMED:
        said[_MOST_NAMED:] = [f"And {len(said) - _MOST_NAMED} more."]
    return Score(1 - len(wrong) / len(marks), " ".join(said) or "Every field is right.")


def _wanted(task: Task) -> Any:
    given = answer(expected(task, "json_fields"))
    values = list(_values_in(given)) if isinstance(given, str) else [given]
    if len(values) != 1 or not isinstance(values[0], Mapping | list) or values[0] == {}:
        raise UsageError(
            f'Task "{task.id}": json_fields needs an object or a list to expect, as one piece of valid JSON, '
            f"not {quoted(given)}."
        )
    return values[0]


def _values_in(text: str) -> Iterator[Any]:
    """The objects and lists in a text, fenced or not. A broken one hides those inside it."""
    position = 0
    while opening := _OPENING.search(text, position):
        try:
            value, position = json.JSONDecoder().raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            position = max(error.pos, opening.start() + 1)
        except (ValueError, RecursionError):
            return
        else:
            yield value


def _like(wanted: Any, output: Any) -> Any:
    """The last value in the output that has the expected shape."""
    values = list(_values_in(output)) if isinstance(output, str) else [output]
    if isinstance(wanted, Mapping):
        unwrapped = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
        fitting: list[Any] = [value for value in unwrapped if isinstance(value, Mapping)]
    else:
        lists = [value for value in values if isinstance(value, list)]
        # Not the [1] of a citation, if there is anything better.
        fitting = [value for value in lists if _holds_objects(value) == _holds_objects(wanted)] or lists
    return fitting[-1] if fitting else None


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(item, Mapping) or _holds_objects(item) for item in value
    )


def _has(value: Any, path: Path) -> bool:
    if not path:
        return True
    if isinstance(value, list):
        return not value or any(_has(item, path) for item in value)
    return isinstance(value, Mapping) and path[0] in value and _has(value[path[0]], path[1:])


@dataclass(frozen=True)
class _Marker:
    """`paths` are the fields that count below `place`, or None for all of them."""

    ignore_case: bool
    ordered: bool
    strict: bool

    def marks(self, wanted: Any, got: Any, place: str, paths: Sequence[Path] | None) -> Marks:
        named = paths is not None and () in paths
        divisible = _holds_objects(wanted) or (isinstance(wanted, Mapping) and bool(wanted))
        if divisible and not named:
            return self.parts(wanted, got, place, paths)
        if isinstance(wanted, Mapping | list) and isinstance(got, Mapping | list):
            alike = isinstance(wanted, list) == isinstance(got, list)
            right = alike and (not any(self.parts(wanted, got, place, None)) if wanted else not got)
        else:
            right = got is not _MISSING and same(wanted, got, self.ignore_case)
        actual = "missing" if got is _MISSING else quoted(got)
        return ["" if right else f"{place} should be {quoted(wanted)}, but is {actual}."]

    def parts(self, wanted: Any, got: Any, place: str, paths: Sequence[Path] | None) -> Marks:
        if isinstance(wanted, list):
            return self._items(wanted, got if isinstance(got, list) else [], place, paths)
        marks = []
        prefix = f"{place}." if place else ""
        for key, value in wanted.items():
            below = paths and [path[1:] for path in paths if path[0] == key]
            if below is None or below:
                found = got.get(key, _MISSING) if isinstance(got, Mapping) else _MISSING
                marks += self.marks(value, found, f"{prefix}{key}", below)
        if self.strict and isinstance(got, Mapping):
            invented = (key for key, value in got.items() if key not in wanted and value is not None)
            marks += [f"{prefix}{clipped(str(key), _LONGEST_KEY)} should not be there." for key in invented]
        return marks

    def _items(self, wanted: list[Any], got: list[Any], place: str, paths: Sequence[Path] | None) -> Marks:
        got = [*got, *[_MISSING] * (len(wanted) - len(got))]
        partners = range(len(wanted)) if self.ordered else self._pair(wanted, got, paths)
        marks = []
        for index, partner in enumerate(partners):
            marks += self.marks(wanted[index], got[partner], f"{place}[{index}]", paths)
        # An item too many costs as much as an item too few.
        weight = max(1, round(len(marks) / len(wanted))) if wanted else 1
        for surplus in sorted(set(range(len(got))) - set(partners)):
            marks += [f"{place or 'The list'} should not have {quoted(got[surplus])}."] * weight
        return marks

    def _pair(self, wanted: list[Any], got: list[Any], paths: Sequence[Path] | None) -> Sequence[int]:
        """For each expected item, the output's item that it is marked against, for the best total."""
        right = [[self.marks(item, other, "", paths).count("") for other in got] for item in wanted]
        favourites = [row.index(max(row)) for row in right]
        return favourites if len(set(favourites)) == len(favourites) else best_pairing(right)
