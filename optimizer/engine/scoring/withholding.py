"""Keeps a task's own example, and those of its group, from a rollout of that task.

Else it could copy its answer, which no input in production can.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from optimizer.core.values import Task, Values
from optimizer.harness.calls.plain import as_text


def question(given: Any) -> str:
    """What an input is known by, as a task has it and as a text's block shows it."""
    return " ".join(as_text(given).split())


class Withholding:
    def __init__(self, tasks: Mapping[str, Task], leaders: Mapping[str, str]) -> None:
        """`leaders` has, for each task that is in a group, the group's first task."""
        self._leaders = leaders
        self._groups: dict[str, list[Task]] = defaultdict(list)
        for task in leaders.keys() & tasks.keys():
            self._groups[leaders[task]].append(tasks[task])

    def values_for(self, task: Task, values: Values) -> Values:
        lists = {name: value for name, value in values.items() if isinstance(value, list) and value}
        if not lists:
            return values
        group = self._groups[self._leaders[task.id]] if task.id in self._leaders else [task]
        own = {question(member.input) for member in group}
        return values | {
            name: [example for example in examples if question(example["input"]) not in own]
            for name, examples in lists.items()
        }
