"""Slices: the tasks that share a label, or a value in a column that the user names."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.verdict.groups import count_labels

LABELS = "expected"


def find_slices(tasks: Sequence[Task], columns: Sequence[str]) -> dict[str, list[str]]:
    """The ids of each slice's tasks, under a name such as `region=north`."""
    slices: dict[str, list[str]] = {}
    for column in dict.fromkeys([*([LABELS] if count_labels(tasks) else []), *columns]):
        values = {task.id: _columns(task).get(column) for task in tasks}
        if all(value is None for value in values.values()):
            known = {
                name: None for task in tasks for name, cell in _columns(task).items() if cell is not None
            }
            raise UsageError(
                f'--slice: no task has a value in "{column}". They have: {", ".join(known) or "none"}.'
            )
        for task, value in values.items():
            slices.setdefault(f"{column}={_text(value)}", []).append(task)
    return slices


def _columns(task: Task) -> dict[str, Any]:
    of_input = task.input if isinstance(task.input, Mapping) else {}
    return {"group": task.group, **of_input, **task.metadata, LABELS: task.expected}


def _text(value: Any) -> str:
    if value is None or value == "":
        return "(none)"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
