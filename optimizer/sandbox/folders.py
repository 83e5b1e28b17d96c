"""Copy and remove folders whose content may be hostile."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def copy(source: str, target: str, skip: Callable[[str], bool]) -> None:
    """Copy files, folders and links, and follow no link. `skip` is given each path under `source`."""
    os.makedirs(target, exist_ok=True)
    with os.scandir(source) as entries:
        for entry in entries:
            if entry.name == "__pycache__" or skip(entry.path):
                continue
            there = os.path.join(target, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), there)
            elif entry.is_dir():
                copy(entry.path, there, skip)
            elif entry.is_file():
                copy_file(entry.path, there)


def copy_file(source: str, target: str) -> None:
    """The copy is writable, and executable if the original is."""
    with open(source, "rb", buffering=0) as original:
        mode = 0o755 if os.fstat(original.fileno()).st_mode & stat.S_IXUSR else 0o644
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as new:
            shutil.copyfileobj(original, new)


def remove(path: str) -> None:
    """A folder, a file or a link, if it is there."""
    try:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
    except (OSError, RecursionError):
        if os.path.lexists(path):
            import subprocess

            # These cope with folders that lost their permissions, and with any depth.
            for command in (["chmod", "-R", "u+rwx", path], ["rm", "-rf", path]):
                subprocess.run(command, stderr=subprocess.DEVNULL, check=False)


def make(parent: str | None = None) -> str:
    path = tempfile.mkdtemp(prefix="optimize-", dir=parent)
    return path if parent else os.path.realpath(path)


@contextmanager
def scratch(parent: str | None = None) -> Iterator[str]:
    path = make(parent)
    try:
        yield path
    finally:
        remove(path)
