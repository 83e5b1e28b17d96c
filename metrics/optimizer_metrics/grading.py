"""The folder in which work is graded: the agent's own files, under the original tests and configuration.

Protection goes by file, so the agent can edit a doctest that lies in the code.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path, PurePath

from optimizer import Task
from optimizer.core.values import Files
from optimizer.sandbox import folders, layout

Tree = dict[str, tuple[bytes, bool]]
"""Each file's content, and whether it is executable, by its relative path."""

_CONFIGURATION = """conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml pyproject.toml tox.ini
    setup.cfg sitecustomize.py usercustomize.py *.pth *.dist-info *.egg-info"""
_TESTS = "test_*.py *_test.py"
_TEST_FOLDERS = {"test", "tests"}
_LARGEST = 512 << 20


def read(files: Files | None) -> Tree:
    """Links are followed only to files inside the folder, so that none can bring in an answer."""
    if files is None:
        return {}
    if isinstance(files, Mapping):
        return {os.path.normpath(name): (text.encode(), False) for name, text in files.items()}
    root, tree, room = os.path.realpath(files), {}, _LARGEST
    for parent, subfolders, names in os.walk(root):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__", ".git", ".pytest_cache"})
        for name in sorted(names):
            path = os.path.join(parent, name)
            real = os.path.realpath(path) if os.path.islink(path) else path
            if real.startswith(root + "/") and os.path.isfile(real) and os.access(real, os.R_OK):
                status = os.stat(real)
                if status.st_size <= room:
                    room -= status.st_size
                    tree[path[len(root) + 1 :]] = Path(real).read_bytes(), bool(status.st_mode & 0o100)
    return tree


def digest(tree: Tree) -> str:
    total = hashlib.sha256()
    for name, (content, _) in sorted(tree.items()):
        total.update(b"%s\0%d\0%s" % (os.fsencode(name), len(content), content))
    return total.hexdigest()


def is_pytest_file(name: str) -> bool:
    """Whether this is a test, a test's data, or something that configures pytest or Python."""
    parts = PurePath(name).parts
    # Not *_test.py, which is a test only if tests are found in it: code may well be called t_test.py.
    patterns = (*_CONFIGURATION.split(), "test_*.py")
    return not _TEST_FOLDERS.isdisjoint(parts[:-1]) or any(
        fnmatch(p, each) for p in parts for each in patterns
    )


def merged(task: Task, work: Path, protected: Callable[[str], bool]) -> Tree:
    """The agent's files, but with each protected one as it was, and with the hidden ones laid on top."""
    original = read(task.files)
    kept = {name: each for name, each in original.items() if protected(name)} | read(task.hidden)
    known = {module for name in original for module in _modules(name)}
    taken = {name.removesuffix(".py") for name in kept}
    parents = {str(parent) for name in kept for parent in PurePath(name).parents}
    mine = {name: each for name, each in read(work).items() if not protected(name)}
    roots = layout.of_files({name: content for name, (content, _) in (mine | kept).items()}).roots
    homes = {"", *roots, *(os.path.dirname(name) for name in kept)}

    def stands_in(name: str) -> bool:
        """Whether a new file could be imported, or opened, in place of a library or a protected file."""
        if name in parents or name.endswith(".pyc"):
            return True
        for module in _modules(name):
            if module in taken or (
                module not in known and os.path.dirname(module) in homes and _installed(module)
            ):
                return True
        return False

    return {name: each for name, each in mine.items() if name in original or not stands_in(name)} | kept


def _modules(name: str) -> list[str]:
    """The paths, without suffix, by which an import could reach this file or a folder above it."""
    folder, file = os.path.split(name)
    above = [str(each) for each in PurePath(name).parents][:-1]
    return [*above, os.path.join(folder, file.partition(".")[0])] if file.endswith((".py", ".so")) else []


def _installed(module: str) -> bool:
    name = os.path.basename(module)
    if name in sys.stdlib_module_names:
        return True
    sites = [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]
    return (
        name.startswith(("pytest", "_pytest"))
        or name in ("pluggy", "py")
        or any(
            os.path.isfile(f"{site}/{name}/__init__.py") or os.path.isfile(f"{site}/{name}.py")
            for site in sites
        )
    )


@contextmanager
def laid_out(tree: Tree) -> Iterator[Path]:
    with folders.scratch() as folder:
        for name, (content, executable) in tree.items():
            path = os.path.join(folder, name)
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(
                    os.open(path, os.O_WRONLY | os.O_CREAT, 0o755 if executable else 0o644), "wb"
                ) as file:
                    file.write(content)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                continue  # The agent put a file where a folder must be. The tests that need it then fail.
        yield Path(folder)


def is_test_module(name: str) -> bool:
    return any(fnmatch(os.path.basename(name), each) for each in _TESTS.split())


is_pytest_file("a")  # Compiles the patterns in the fork server, instead of in every rollout.
