"""A folder's own files: listing them, and making another folder hold the same. No link is followed."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from optimizer.core.files import write_files
from optimizer.sandbox import folders
from optimizer.sandbox.policy import is_private

Skip = Callable[[Path], bool]

_TOOLING = frozenset(
    {
        "__pycache__",
        "node_modules",
        ".hg",
        ".svn",
        ".tox",
        ".nox",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
    }
)


def is_tooling(path: Path) -> bool:
    """Whether it is no part of the work: history, secrets, caches, a virtual environment or our own runs."""
    if path.name in _TOOLING or is_private(path.name):
        return True
    home = os.environ.get("OPTIMIZE_HOME")
    return os.path.exists(path / "pyvenv.cfg") or bool(home and path == Path(home).resolve())


def walk(root: Path, skip: Skip = is_tooling) -> Iterator[Path]:
    """Every file, folder and link under `root`, in order, with each folder before what it holds."""
    for path in sorted(root.iterdir()):
        if skip(path):
            continue
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from walk(path, skip)


def mirror(source: Path, target: Path, skip: Skip = is_tooling) -> None:
    """Make `target` hold what `source` does. Files that are the same in both, or skipped, are not touched.

    If a file cannot be written, none is, and nothing that `source` lacks is removed.
    """
    target.mkdir(parents=True, exist_ok=True)
    originals = {target / path.relative_to(source): path for path in walk(source, skip) if _kind(path)}
    files = {}
    for path, original in originals.items():
        if os.path.lexists(path) and _kind(path) != _kind(original):
            _remove(path)
        if original.is_symlink():
            if not path.is_symlink():
                path.symlink_to(os.readlink(original))
        elif original.is_dir():
            path.mkdir(exist_ok=True)
        elif not _is_copy(path, original):
            files[path] = original
    write_files(files)
    for path in reversed(list(walk(target, skip))):
        if path not in originals and _kind(path):
            _remove(path)


def _kind(path: Path) -> str | None:
    """None for a socket or a pipe, which is neither copied nor removed."""
    if path.is_symlink():
        return f"link to {os.readlink(path)}"
    if path.is_dir():
        return "folder"
    return "file" if path.is_file() else None


def _is_copy(path: Path, original: Path) -> bool:
    if not path.exists() or path.stat().st_mode != original.stat().st_mode:
        return False
    return path.read_bytes() == original.read_bytes()


def _remove(path: Path) -> None:
    if _kind(path) == "folder":
        folders.remove(str(path))
    else:
        path.unlink()
