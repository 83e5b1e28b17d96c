"""Reads a folder in which each subfolder is a task."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Files, Task
from optimizer.engine.program.tasks.checks import Placed, check_within
from optimizer.engine.program.tasks.columns import Columns
from optimizer.engine.program.tasks.hashes import LITTER, contents
from optimizer.engine.program.tasks.records import read_object
from optimizer.engine.program.tasks.text import Decoder

_TEXTS = {"input": ("input.txt", "input.md"), "expected": ("expected.txt", "expected.md")}
_RESERVED = {"task.json", "files", "hidden", *_TEXTS["input"], *_TEXTS["expected"]}


def read_folders(root: Path, columns: Columns, decoder: Decoder) -> Iterator[Placed]:
    folders = [
        each for each in root.iterdir() if each.is_dir() and each.name[0] != "." and each.name not in LITTER
    ]
    if not folders or all(each.name in _RESERVED for each in folders):
        raise UsageError(
            f"{root} holds no task folders. Give each task a folder inside it, or name a task file."
        )
    for folder in sorted(folders, key=_natural):
        check_within(folder)
        yield str(folder), _task(folder.resolve(), folder.name, columns, decoder)


def _natural(folder: Path) -> tuple[list[tuple[str, int]], str]:
    """Sorts "task2" before "task10"."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d*)", folder.name)], folder.name


def _task(folder: Path, name: str, columns: Columns, decoder: Decoder) -> Task:
    task, card = Task(), folder / "task.json"
    if card.is_file():
        task = columns.task(str(card), read_object(card, decoder.read(card)), need_input=False)
    changes: dict[str, Any] = {"id": name if task.id == "" else task.id}
    for field, names in _TEXTS.items():
        found = [folder / each for each in names if (folder / each).is_file()]
        if len(found) + (getattr(task, field) not in ("", None)) > 1:
            raise UsageError(
                f"{folder}: its {field} is given twice. Keep one of task.json, {' and '.join(names)}."
            )
        if found:
            changes[field] = decoder.read(found[0]).rstrip("\n")
    for field in ("hidden", "files"):
        given = getattr(task, field)
        if isinstance(given, str):
            changes[field] = folder / given
        elif given is None and (folder / field).is_dir():
            changes[field] = folder / field
    if changes.get("files", task.files) in (None, folder):
        changes["files"] = _loose(folder, changes.get("hidden"))
    return replace(task, **changes)


def _loose(folder: Path, hidden: Path | None) -> Files | None:
    """Without a files/ subfolder, the agent gets all that does not describe or grade the task."""
    if not any((folder / name).exists() for name in _RESERVED):
        return folder
    files = {}
    for name, path in contents(folder):
        if name.partition("/")[0] not in _RESERVED and not (hidden and path.is_relative_to(hidden)):
            check_within(path)
            try:
                files[name] = path.read_bytes().decode()
            except (UnicodeDecodeError, IsADirectoryError):
                raise UsageError(
                    f"{path} is not UTF-8 text. Move the agent's files into {folder / 'files'}."
                ) from None
    return files or None
