"""Tasks, steps and outputs as the JSON that crosses a sandbox's wall."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from enum import Enum
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Step, Task, Usage


def jsonable(value: Any, not_finite: Callable[[float], Any] = str) -> Any:
    """Raises TypeError, ValueError or RecursionError for what JSON cannot be made to hold."""
    if isinstance(value, Enum):
        return jsonable(value.value)
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()  # No lone surrogates.
    if isinstance(value, float) and not math.isfinite(value):
        return not_finite(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(part, not_finite) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(part, not_finite) for part in value]
    return jsonable(_simpler(value), not_finite)


def _simpler(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if kind.__module__.startswith("dspy.") and hasattr(value, "toDict"):
        return value.toDict()
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__fields_set__") and not hasattr(value, "model_dump"):
        return value.dict()  # A model of pydantic 1.
    if find_spec("pydantic_core"):
        return import_module("pydantic_core").to_jsonable_python(value)
    if isinstance(value, Set | Iterator):
        return list(value)
    if isinstance(value, bytes):
        return value.decode()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if kind.__module__ in ("decimal", "fractions", "uuid", "datetime", "ipaddress"):
        return str(value)
    raise TypeError(f"a {kind.__name__}")


def as_rows(given: Any, place: str = "The tasks") -> list[Any]:
    """The items of a list, or the rows of a pandas, Polars or Arrow table. Each is a Task or JSON data."""
    if hasattr(given, "notna"):
        frame = given.reset_index() if any(given.index.names) else given
        given = frame.astype(object).where(frame.notna(), None).to_dict("records")
    elif hasattr(given, "to_dicts"):
        given = given.to_dicts()
    elif hasattr(given, "to_pylist"):
        given = given.to_pylist()
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise UsageError(
            f"{place} are a {type(given).__name__}. Give a list of Tasks or dicts, a data frame, or a path."
        )
    return [_row(f"{place}, item {number}", row) for number, row in enumerate(given, 1)]


def _row(place: str, row: Any) -> Any:
    try:
        return row if isinstance(row, Task) else jsonable(row, not_finite=lambda number: None)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(
            f"{place} holds a value that cannot be recorded ({error}). Use text, numbers, lists and dicts."
        ) from None


def pack_steps(steps: Iterable[Step]) -> list[dict[str, Any]]:
    """An agent sends its whole history each time, so a request keeps only what it adds to an earlier one."""
    packed: list[dict[str, Any]] = []
    earlier: dict[int, tuple[int, list[Any]]] = {}  # Each request's place and messages, by its last message.
    for place, step in enumerate(steps):
        fields = {**vars(step), "usage": step.usage and vars(step.usage)}
        packed.append(fields)
        if step.kind != "model" or not (messages := step.input.get("messages")):
            continue
        known = (earlier[id(message)] for message in reversed(messages) if id(message) in earlier)
        before, beginning = next(known, (0, []))
        if beginning and beginning == messages[: len(beginning)]:
            fields["continues"] = before
            fields["input"] = {**step.input, "messages": messages[len(beginning) :]}
        earlier[id(messages[-1])] = place, messages
    return packed


def unpack_steps(packed: Iterable[Mapping[str, Any]]) -> list[Step]:
    steps: list[Step] = []
    for fields in map(dict, packed):
        if "continues" in fields:
            beginning = steps[fields.pop("continues")].input["messages"]
            fields["input"] = {**fields["input"], "messages": beginning + fields["input"]["messages"]}
        usage = fields.pop("usage")
        steps.append(Step(**fields, usage=usage and Usage(**usage)))
    return steps


def task_fields(task: Task) -> dict[str, Any]:
    return {name: jsonable(value) for name, value in vars(task).items() if name != "dir"}
