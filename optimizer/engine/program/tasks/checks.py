"""Checks tasks and gives them their final form, wherever they came from."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Files, Split, Task
from optimizer.engine.program.tasks.hashes import forget_folders

MAX_BYTES = 256 * 2**20
MAX_TASKS = 1_000_000
MAX_DEPTH = 64

Placed = tuple[str, Task]
"""A task, after the place to name in an error about it."""

_SPLITS: dict[str, Split] = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_SURROGATE = re.compile("[\ud800-\udfff]")


def finish(placed: Iterable[Placed], base: Path) -> list[Task]:
    forget_folders()
    tasks: list[Task] = []
    places: dict[str, str] = {}
    folders: dict[str | Path, Path] = {}
    for place, task in placed:
        if len(tasks) == MAX_TASKS:
            raise UsageError(f"{place}: there are more than {MAX_TASKS:,} tasks. Use a sample of them.")
        tasks.append(task := _checked(place, task, base, folders))
        if task.id in places:
            raise UsageError(
                f'{place}: the id "{task.id}" is already used ({places[task.id]}). Make ids unique.'
            )
        if task.id:
            places[task.id] = place
    for at, task in enumerate(tasks):
        if not task.id:
            name = f"task-{at + 1}"
            while name in places:
                name += "b"
            tasks[at] = replace(task, id=name)
    return tasks


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{path} holds {size / 2**20:,.0f} MB, and the limit is {MAX_BYTES // 2**20} MB. "
            "Use a sample: a run needs a few thousand tasks at most."
        )


def check_within(path: Path, place: str = "") -> None:
    """Keep a server's job inside its upload. Call it before touching `path`, lest errors tell what exists."""
    if not (within := os.environ.get("OPTIMIZE_WITHIN")):
        return
    if "\0" in str(path) or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(within)):
        where = f"{place}: " if place else ""
        raise UsageError(
            f"{where}{path} is outside the job's files. Upload it, and name it by a relative path."
        )


def too_deep(place: str) -> UsageError:
    return UsageError(
        f"{place}: values are nested more than {MAX_DEPTH} deep. Flatten them, or store them as text."
    )


def _checked(place: str, task: Task, base: Path, folders: dict[str | Path, Path]) -> Task:
    if not isinstance(task.metadata, Mapping):
        raise UsageError(f"{place}: metadata must be a dict.")
    given: Any = task.id
    if isinstance(given, bool) or not isinstance(given, str | int | float):
        raise UsageError(f"{place}: the id must be text or a number, not {given!r:.40}.")
    group: Any = task.group
    if not isinstance(group, str | int | float | None):
        raise UsageError(f"{place}: the group must be text or a number, not {group!r:.40}.")
    for field in ("input", "expected", "metadata", "id", "group"):
        _check_data(place, field, getattr(task, field), 0)
    split = str(task.split).strip().lower() if task.split is not None else ""
    if split and split not in _SPLITS:
        raise UsageError(f'{place}: the split "{task.split}" is unknown. Use train, val or test.')
    files, hidden = (
        _files(place, field, getattr(task, field), base, folders) for field in ("files", "hidden")
    )
    if isinstance(files, Path) and isinstance(hidden, Path) and hidden.is_relative_to(files):
        raise UsageError(
            f"{place}: hidden lies inside files, where the agent would see it. Move {hidden} out."
        )
    return Task(
        task.input,
        task.expected,
        id=str(given).strip(),
        files=files,
        hidden=hidden,
        split=_SPLITS.get(split),
        metadata=dict(task.metadata),
        group=None if group is None else str(group).strip() or None,
    )


def _check_data(place: str, field: str, value: Any, depth: int) -> None:
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise UsageError(
                f"{place}: {field} holds half of a Unicode character (a lone surrogate). Remove it."
            )
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise UsageError(
                f"{place}: {field} holds {value}, which JSON cannot. Write null, or put it in quotes."
            )
    elif isinstance(value, Mapping | list | tuple):
        if depth >= MAX_DEPTH:
            raise too_deep(place)
        for part in [*value, *value.values()] if isinstance(value, Mapping) else value:
            _check_data(place, field, part, depth + 1)
    elif value is not None and not isinstance(value, int):
        raise UsageError(
            f"{place}: {field} holds a {type(value).__name__}, which cannot be recorded. "
            "Use text, numbers, lists and dicts."
        )


def _files(place: str, field: str, given: Any, base: Path, folders: dict[str | Path, Path]) -> Files | None:
    if given is None or given == "":
        return None
    if isinstance(given, str | Path):
        if given not in folders:
            check_within(folder := base / given, place)
            if not os.path.isdir(folder):
                raise UsageError(
                    f"{place}: {field} names {str(folder)[:200]}, which is not a folder. "
                    "Give a folder's path, relative to the file that names it."
                )
            folders[given] = folder.resolve()
        return folders[given]
    if not isinstance(given, Mapping) or not all(isinstance(text, str) for text in (*given, *given.values())):
        raise UsageError(f"{place}: {field} must be a folder's path, or a dict of file name to text.")
    _check_data(place, field, given, 0)
    paths = {PurePosixPath(name): name for name in given}
    for path, name in paths.items():
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
            raise UsageError(
                f'{place}: the file name "{name}" leaves the task\'s folder. Use a relative path.'
            )
        if clash := next((parent for parent in path.parents if parent in paths), None):
            raise UsageError(f'{place}: "{clash}" is both a file and a folder in {field}. Rename one.')
    return dict(given)
