"""Read what an imported program declares: its `main`, `metric`, `goal` and `tasks`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice
from types import ModuleType
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.sandbox.python import Python
from optimizer.worker.data import as_rows, task_fields
from optimizer.worker.loader import Layout


class Unfit(UsageError):
    """The program declared or returned something that cannot be used. The message is the whole feedback."""


@dataclass(frozen=True)
class Declared:
    """What a program's top level says. Paths are as the program wrote them."""

    goal: str = ""
    tasks: list[Any] | None = None
    """Tasks, or rows that have yet to be read as tasks."""
    tasks_path: str | None = None
    has_metric: bool = False
    opened: Sequence[str] = ()
    """The files that its own code read, from the project's root."""

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Declared":
        if "tasks" in fields:
            items = [item["row"] if "row" in item else Task(**item) for item in fields["tasks"]]
            fields = fields | {"tasks": items}
        return cls(**fields)


def require(packages: list[str], layout: Layout) -> None:
    for package in packages:
        if not find_spec(package):
            raise Unfit(f"{layout.entry} needs {package}. {Python.running().how_to_install(package)}")


def read(program: ModuleType, layout: Layout) -> dict[str, Any]:
    """The fields of a `Declared`."""
    goal = getattr(program, "goal", None)
    if not isinstance(goal, str | None):
        raise Unfit(f"{layout.entry}: `goal` must be one sentence of text, not a {type(goal).__name__}.")
    for name, arguments in (("main", ("task",)), ("metric", ("task", "rollout"))):
        function = getattr(program, name, None)
        if function is not None and not takes(function, len(arguments)):
            example = f"{name}({', '.join(arguments)})"
            raise Unfit(f"{place_of(function, layout)}: `{name}` must be a function like {example}.")
    has_metric = getattr(program, "metric", None) is not None
    return {"goal": goal or "", "has_metric": has_metric} | read_tasks(program, layout)


def read_tasks(program: ModuleType, layout: Layout, most: int | None = None) -> dict[str, Any]:
    """Those fields of a `Declared` that describe the program's first `most` tasks."""
    tasks = getattr(program, "tasks", None)
    if isinstance(tasks, str | os.PathLike):
        return {"tasks_path": layout.original(tasks)}
    if tasks is None or isinstance(tasks, ModuleType):
        return {}
    if isinstance(tasks, dict) or not hasattr(tasks, "__iter__"):
        raise Unfit(
            f"{layout.entry}: `tasks` must be a list of Task or of dicts, a data frame or a path, "
            f"not a {type(tasks).__name__}."
        )
    is_table = hasattr(tasks, "shape")
    items = tasks if is_table else list(islice(tasks, most))
    if is_table or any(isinstance(item, Mapping) for item in items):
        items = as_rows(items, f"{layout.entry}: `tasks`")[:most]
    return {"tasks": [_task(item, number, layout) for number, item in enumerate(items, 1)]}


def _task(task: Any, number: int, layout: Layout) -> dict[str, Any]:
    item = f"{layout.entry}: item {number} of `tasks`"
    if isinstance(task, dict):
        paths = {name for name in ("files", "hidden") if isinstance(task.get(name), str)}
        return {"row": task | {name: layout.original(task[name]) for name in paths}}
    if not isinstance(task, Task):
        raise Unfit(
            f"{item} is a {type(task).__name__}, but it must be a list of Task(input, expected) or of dicts."
        )
    folders: dict[str, Any] = {
        name: layout.original(folder)
        for name, folder in (("files", task.files), ("hidden", task.hidden))
        if isinstance(folder, str | os.PathLike)
    }
    try:
        return task_fields(replace(task, **folders))
    except (TypeError, ValueError, RecursionError) as error:
        raise Unfit(f"{item} holds what JSON cannot: {error}") from None


def takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # It has no signature to check.
        pass
    return True


def place_of(function: Callable[..., Any], layout: Layout) -> str:
    """The function's first line if it is the program's own, or else the program."""
    code = getattr(function, "__code__", None)
    if code and code.co_filename.startswith(layout.copy):
        return f"{code.co_filename}:{code.co_firstlineno}"
    return layout.entry
