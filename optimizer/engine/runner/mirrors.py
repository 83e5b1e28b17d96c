"""A mirror is a folder in which copies of files lie at their own absolute paths, so `..` still leads true."""

import glob
import os
import py_compile
import shutil
import stat
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.sandbox import folders
from optimizer.sandbox.policy import inside
from optimizer.sandbox.python import Python

Skip = Callable[[str], bool]
_BY_HASH = py_compile.PycInvalidationMode.CHECKED_HASH


def fill(mirror: str, root: str, paths: Iterable[str]) -> None:
    """Copy these, around what is there already. A link to something under `root` leads to its copy."""
    for path in paths:
        there = mirror + path
        os.makedirs(os.path.dirname(there), exist_ok=True)
        if os.path.lexists(there):
            if os.path.isfile(there) and os.access(path, os.X_OK):
                os.chmod(there, 0o755)
        elif os.path.islink(path):
            real = os.path.realpath(path)
            os.symlink(os.path.relpath(real, os.path.dirname(path)) if inside(real, [root]) else real, there)
        elif os.path.isdir(path):
            os.mkdir(there)
        else:
            with suppress(FileNotFoundError):  # An editor's or a database's file may be gone by now.
                folders.copy_file(path, there)


def clone(mirror: str, target: str, copy_file: Callable[[str, str], object]) -> None:
    os.makedirs(target, exist_ok=True)
    with os.scandir(mirror) as entries:
        for entry in entries:
            there = f"{target}/{entry.name}"
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), there)
            elif entry.is_dir():
                clone(entry.path, there, copy_file)
            else:
                copy_file(entry.path, there)


def merge(path: str, there: str, skip: Skip) -> None:
    """Copy a file or a folder, around what is there already."""
    if os.path.islink(there):
        os.unlink(there)
    if os.path.isdir(path):
        folders.copy(path, there, lambda inner: skip(inner) or _is_taken(there + inner.removeprefix(path)))
    elif not os.path.lexists(there):
        os.makedirs(os.path.dirname(there), exist_ok=True)
        shutil.copy(path, there)


def _is_taken(path: str) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def link(path: str, mirror: str, skip: Skip) -> None:
    """Make `path` appear in the mirror, around what is there already."""
    there = mirror + path
    if skip(path):
        return
    if not os.path.lexists(there):
        if holds(mirror, path):
            os.makedirs(os.path.dirname(there), exist_ok=True)
            os.symlink(path, there)
    elif os.path.isdir(there) and os.path.realpath(there) == os.path.normpath(there):
        for name in os.listdir(path):
            if name != "__pycache__":
                link(os.path.join(path, name), mirror, skip)


def holds(mirror: str, path: str) -> bool:
    """Whether `path`'s place is the mirror's own, and not the user's, to which a link may lead."""
    folder = os.path.dirname(mirror + path)
    return os.path.realpath(folder) == folder


def remove_module(path: Path) -> None:
    path.unlink()
    cache = path.parent / "__pycache__"
    for compiled in cache.glob(f"{glob.escape(path.stem)}.*.pyc"):
        compiled.unlink()
    with suppress(OSError):
        cache.rmdir()


def write(files: Mapping[str, bytes], folder: str) -> None:
    """Each is a new file, since the old one may be a link that another mirror shares."""
    os.makedirs(folder, exist_ok=True)
    for name, content in files.items():
        path = Path(os.path.normpath(os.path.join(folder, name)))
        if not inside(os.path.realpath(path.parent), [os.path.realpath(folder)]):
            raise UsageError(f'The file name "{name}" leaves its folder. Use a relative name without "..".')
        executable = path.is_file() and path.stat().st_mode & stat.S_IXUSR
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        if executable:
            path.chmod(0o755)


def compile(names: Iterable[str], folder: str, python: Python) -> None:
    """Each rollout would otherwise compile them anew. A hash tells if one is stale, as copies lose times."""
    paths = [f"{folder}/{name}" for name in names if name.endswith(".py")]
    if python.version[:2] == sys.version_info[:2]:
        for path in paths:
            with warnings.catch_warnings(action="ignore"):
                py_compile.compile(path, _compiled(path), optimize=0, invalidation_mode=_BY_HASH, quiet=2)
    elif paths:
        command = [python.executable, "-I", "-S", "-m", "compileall", "--invalidation-mode=checked-hash"]
        subprocess.run([*command, "-f", "-i", "-"], input="\n".join(paths), text=True, capture_output=True)


def _compiled(path: str) -> str:
    module = Path(path)
    return f"{module.parent}/__pycache__/{module.stem}.{sys.implementation.cache_tag}.pyc"
