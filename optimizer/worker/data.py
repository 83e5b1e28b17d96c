"""Tasks, steps and outputs as the JSON that crosses a sandbox's wall."""

import dataclasses
import math
import os
from collections.abc import Mapping
from enum import Enum
from typing import Any

from optimizer.core.values import Step, Task, Usage


def jsonable(value: Any) -> Any:
    """Raises TypeError, ValueError or RecursionError for what neither JSON nor pydantic can hold."""
    if isinstance(value, Enum):
        return jsonable(value.value)
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()  # No lone surrogates.
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: jsonable(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if type(value).__module__.startswith("dspy.") and hasattr(value, "toDict"):
        return jsonable(value.toDict())
    if type(value).__module__ == "numpy":
        return jsonable(value.tolist())
    from pydantic_core import to_jsonable_python

    return jsonable(to_jsonable_python(value))


def step_from(fields: Mapping[str, Any]) -> Step:
    usage = fields.get("usage")
    return Step(**{**fields, "usage": Usage(**usage) if usage else None})


def task_fields(task: Task) -> dict[str, Any]:
    return {name: jsonable(value) for name, value in vars(task).items() if name != "dir"}
