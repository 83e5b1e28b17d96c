"""Hashes tasks by what they hold, never by where they lie."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Files, Task

LITTER = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".git", ".DS_Store", ".optimize"}
)
"""What tools leave in a folder. It is no change to a task."""


def digest(tasks: Sequence[Task]) -> str:
    """Changes whenever anything about the tasks does, the contents of their folders included."""
    forget_folders()
    total = hashlib.sha256()
    for task in tasks:
        own = [task.id, task.input, task.expected, task.split, dict(task.metadata)]
        own += [task.group] if task.group else []  # Runs from before there were groups keep their digests.
        total.update(json.dumps([*own, files_hash(task.files), files_hash(task.hidden)]).encode())
    return total.hexdigest()


def identity(task: Task) -> str:
    """Equal for duplicates: the same files, and the same input apart from case and spacing."""
    parts = [_normal(task.input), files_hash(task.files)]
    if parts == ["", None]:  # The program can only be telling such tasks apart by something else.
        parts.append(_normal(task.metadata) or re.sub(r"^task-\d+$", "", task.id))
    return _hash(parts)


def contents(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file under a folder, with its relative name. Links to folders are listed and not followed."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - LITTER)
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in sorted({*names, *links} - LITTER):
            path = Path(parent, name)
            yield path.relative_to(folder).as_posix(), path


def forget_folders() -> None:
    """Many tasks can share a folder, so its hash is kept until tasks are next loaded or digested."""
    _folder.cache_clear()


def files_hash(files: Files | None) -> str | None:
    if isinstance(files, Mapping):
        return _hash({name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()})
    return None if files is None else _folder(Path(files))


@cache
def _folder(folder: Path) -> str:
    hashes = {}
    for name, path in contents(folder):
        try:
            if path.is_symlink():
                hashes[name] = os.readlink(path)
            elif path.is_file():
                with path.open("rb") as file:
                    hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise UsageError(f"{path}: cannot be read ({error.strerror}). Mend that, or remove it.") from None
    return _hash(hashes)


def _normal(value: Any) -> Any:
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if isinstance(value, Mapping):
        return {str(key): _normal(each) for key, each in value.items()}
    return [_normal(each) for each in value] if isinstance(value, list | tuple) else value


def _hash(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
