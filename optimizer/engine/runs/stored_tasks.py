"""A run's own copy of its tasks, so that a resume does not depend on how task files are read by then."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.values import Task
from optimizer.engine.journal.store import encode
from optimizer.engine.program.tasks import digest

FILE = "tasks.jsonl"
FORMAT = 1
"""A line with the format and a hash of the tasks' file or folder, then a line for each task."""
TRANSIENT = "transient"
"""In place of that hash, for tasks of which this is the only copy."""


@dataclass(frozen=True)
class StoredTasks:
    tasks: list[Task]
    origin: str | None

    def came_from(self, path: Path | None) -> bool:
        """Whether the file or folder holds the very bytes that these tasks were read from, if any."""
        return self.origin is not None and self.origin in (TRANSIENT, _hash(path))


def save(folder: Path, tasks: Sequence[Task], origin: Path | None, *, transient: bool) -> None:
    draft = folder / f"{FILE}.new"
    with draft.open("w", encoding="utf-8") as file:
        print(encode({"format": FORMAT, "origin": TRANSIENT if transient else _hash(origin)}), file=file)
        for task in tasks:
            print(encode({name: value for name, value in vars(task).items() if name != "dir"}), file=file)
    draft.rename(folder / FILE)


def load(folder: Path) -> StoredTasks | None:
    """None for a run that kept only a digest of its tasks."""
    path = folder / FILE
    if not path.exists():
        return None
    try:
        header, *rows = map(json.loads, path.read_bytes().splitlines())
        if header["format"] > FORMAT:
            raise UsageError(
                f"{path} has format {header['format']}, and this release reads up to {FORMAT}. "
                "Upgrade to open it."
            )
        return StoredTasks([_task(row) for row in rows], header["origin"])
    except (ValueError, LookupError, TypeError) as error:
        raise OptimizerError(f"{path} is damaged: {error}. Delete it to read the tasks afresh.") from error


def _hash(path: Path | None) -> str | None:
    if path is None or not path.exists():
        return None
    if path.is_dir():
        return digest([Task(files=path)])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _task(row: dict[str, Any]) -> Task:
    folders: dict[str, Any] = {
        name: Path(row[name]) for name in ("files", "hidden") if isinstance(row[name], str)
    }
    return Task(**row | folders)
