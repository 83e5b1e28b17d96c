"""Work on a copy of a folder, and then change the folder itself, with one question."""

import difflib
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from optimizer.core.errors import UsageError
from optimizer.core.files import write_files
from optimizer.harness import snapshots
from optimizer.harness.calls.recorder import recorded
from optimizer.harness.interrupts import interrupt
from optimizer.repair.files import copy_repository
from optimizer.sandbox import folders

T = TypeVar("T")


@dataclass(frozen=True)
class _Change:
    """What changed in one file. It is recorded with the run, so it holds the changed lines alone."""

    file: str
    digest: str
    """Of the file before."""
    edits: list[tuple[int, int, bytes]]
    """Each is a slice of the old lines, and what takes its place."""
    diff: str

    def applied(self, data: bytes) -> bytes:
        lines = data.splitlines(keepends=True)
        for start, end, new in reversed(self.edits):
            lines[start:end] = [new]
        return b"".join(lines)


@dataclass(frozen=True)
class Draft(Generic[T]):
    """What some work returned, and what it changed in the Python files of a copy."""

    result: T
    _dir: Path
    _changes: list[_Change]

    @property
    def diff(self) -> str:
        return "".join(change.diff for change in self._changes)

    def apply(self) -> None:
        """Make the changes in the folder itself.

        It first raises one `apply` interrupt, unless the folder is a rollout's or a run's own copy.
        """
        if not self._changes:
            return
        if os.environ.get("OPTIMIZE_WORKING_COPY") != str(self._dir):
            message = f"Change {', '.join(change.file for change in self._changes)}"
            interrupt("apply", message, {"dir": str(self._dir), "diff": self.diff})
        recorded("step", "apply", None, self._write)

    def _write(self) -> None:
        changed = {}
        for change in self._changes:
            path = self._dir / change.file
            if not path.is_file() or _digest(before := path.read_bytes()) != change.digest:
                raise UsageError(
                    f"{path} was changed while its copy was being worked on, so nothing was written. "
                    f"Make this change yourself, or run the program again:\n{self.diff}"
                )
            changed[path] = change.applied(before)
        try:
            write_files(changed)
        except OSError as error:
            raise UsageError(
                f"Cannot write in {self._dir} ({error.strerror}), so nothing was changed. "
                f"Make this change yourself, or run the program again:\n{self.diff}"
            ) from None


def on_copy(dir: str | Path, work: Callable[[Path], T]) -> Draft[T]:
    """Call `work` with a copy of `dir`, which is then removed. It is one step, so a resume skips it."""
    folder = Path(dir).resolve()
    if not folder.is_dir():
        raise UsageError(f"{dir}: there is no such folder to copy.")

    def run() -> tuple[T, list[_Change]]:
        with folders.scratch() as scratch:
            copy = Path(scratch)
            copy_repository(folder, copy)
            sources = (path for path in snapshots.walk(copy) if path.suffix == ".py" and _is_plain_file(path))
            before = {path: path.read_bytes() for path in sources}
            return work(copy), list(_changes(copy, before))

    result, changes = recorded("step", "on_copy", None, run)
    return Draft(result, folder, changes)


def _changes(copy: Path, before: dict[Path, bytes]) -> Iterator[_Change]:
    for path, data in before.items():
        if not _is_plain_file(path) or path.read_bytes() == data:
            continue
        name = path.relative_to(copy).as_posix()
        old = data.splitlines(keepends=True)
        new = path.read_bytes().splitlines(keepends=True)
        steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        edits = [
            (start, end, b"".join(new[first:last]))
            for kind, start, end, first, last in steps
            if kind != "equal"
        ]
        diff = difflib.unified_diff(_shown(old), _shown(new), f"a/{name}", f"b/{name}")
        yield _Change(name, _digest(data), edits, "".join(diff))


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _shown(lines: list[bytes]) -> list[str]:
    return [line.decode(errors="replace").rstrip("\r\n") + "\n" for line in lines]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
