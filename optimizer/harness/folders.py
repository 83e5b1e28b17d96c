"""The folder that a tool works in: its files, and how a path is kept inside it."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from optimizer.harness.tool import ToolError

UNCHANGED = "Nothing changed"
"""How a result begins when a write left its file as it was."""
TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")

_TEST_FOLDERS = frozenset({"test", "tests"})
_CLUTTER = frozenset({"__pycache__", "node_modules", "venv"})


def file_names(root: Path, most: int) -> list[str]:
    """Up to `most` files under `root`, shallowest first; no dot files, caches or links that lead out."""
    root = root.resolve()
    names: list[str] = []
    waiting = deque([root])
    while waiting and len(names) < most:
        try:
            with os.scandir(waiting.popleft()) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            path = Path(entry.path)
            if entry.name.startswith(".") or entry.name in _CLUTTER or not entry.name.isprintable():
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append(path)
            elif os.path.isfile(path) and (not entry.is_symlink() or path.resolve().is_relative_to(root)):
                names.append(path.relative_to(root).as_posix())
    return names[:most]


def is_test(name: str) -> bool:
    """Whether a file holds tests, or what only they use."""
    path = PurePosixPath(name)
    return any(map(path.match, TEST_FILES)) or not _TEST_FOLDERS.isdisjoint(path.parts[:-1])


def is_read_only(root: Path, name: str, patterns: str | Iterable[str]) -> bool:
    """By pattern or by mode. The mode is read because root may write to anything."""
    if any(map(PurePosixPath(name).match, [patterns] if isinstance(patterns, str) else patterns)):
        return True
    return os.path.exists(root / name) and not (root / name).stat().st_mode & 0o222


def open_folder(dir: str | Path) -> Path:
    if not os.path.isdir(dir):
        raise ToolError(f"There is no folder {dir}.")
    return Path(os.path.realpath(dir))


@dataclass(frozen=True)
class ConfinedPath:
    """A path that has been found to lie inside `root`, with every link resolved."""

    root: Path
    name: str

    @classmethod
    def find(cls, dir: str | Path, path: str | Path) -> "ConfinedPath":
        root = open_folder(dir)
        try:
            real = Path(os.path.realpath(root / path))
        except ValueError:
            raise ToolError(f"{path!r} is not a file name.") from None
        if not real.is_relative_to(root):
            raise ToolError(f"{path} is outside the folder that you may use. Give a path inside it.")
        return cls(root, real.relative_to(root).as_posix())

    @property
    def path(self) -> Path:
        return self.root / self.name

    @contextmanager
    def parent(self, *, create: bool = False) -> Iterator[int]:
        """A descriptor of the folder that holds the file.

        It is reached without following links: one may have been planted since `find`, for instance while a
        person was being asked.
        """
        with ExitStack() as stack:
            descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            for part in Path(self.name).parts[:-1]:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                descriptor = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                stack.callback(os.close, descriptor)
            yield descriptor
