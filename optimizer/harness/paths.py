"""Keeps a tool inside its folder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from optimizer.harness.tool import ToolError


def open_folder(dir: str | Path) -> Path:
    if not os.path.isdir(dir):
        raise ToolError(f"There is no folder {dir}.")
    return Path(os.path.realpath(dir))


@dataclass(frozen=True)
class Place:
    """A path that has been found to lie inside `root`, with every link resolved."""

    root: Path
    name: str

    @classmethod
    def find(cls, dir: str | Path, path: str | Path) -> "Place":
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
