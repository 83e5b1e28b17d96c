"""Which of a project's files a rollout is given."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.ignored import Ignored
from optimizer.engine.program.targets import Source
from optimizer.engine.runner.credentials import is_credential
from optimizer.sandbox.policy import inside, is_private
from optimizer.sandbox.pytest.testrun import named

MOST_FILES = 10_000
MOST_BYTES = 200 << 20
_MODULES = tuple(all_suffixes())
_WRITE_AHEAD_LOG = "-wal"
"""Follows the name of a SQLite database, and holds its latest rows."""


class Selection:
    """The local packages, and with `Access(project=True)` the whole project.

    `declared` are real paths, which are taken even if ignored. `withheld` is asked about every path.
    A project that was `shipped` to this machine, or is a job's upload, has been through its ignore files.
    """

    def __init__(
        self, source: Source, declared: Sequence[str], withheld: Callable[[str], bool], shipped: bool
    ) -> None:
        self._source, self._withheld = source, withheld
        self._root = os.path.realpath(source.root)
        self._packages = [os.path.join(self._root, package) for package in source.packages]
        self._declared = declared
        self._credentials: set[str] = set()
        self._ignored = None if shipped or is_upload() else Ignored(Path(self._root))

    def paths(self) -> list[str]:
        """Files, links and folders, each after the folder that holds it. Stops at once beyond a limit."""
        found: list[str] = []
        counts, sizes = Counter[str](), Counter[str]()
        for entry in self._entries(modules_only=False):
            found.append(entry.path)
            top = entry.path.removeprefix(self._root + "/").partition("/")[0]
            counts[top] += 1
            sizes[top] += entry.stat().st_size if entry.is_file(follow_symlinks=False) else 0
            if len(found) > MOST_FILES:
                return self._too_large(f"{MOST_FILES:,} files", counts)
            if sizes.total() > MOST_BYTES:
                return self._too_large(f"{MOST_BYTES >> 20} MB", sizes)
        return found

    @property
    def notices(self) -> list[str]:
        if not self._credentials:
            return []
        names = sorted(os.path.relpath(path, self._source.folder) for path in self._credentials)
        return [
            f"These look like credentials, so the program runs without them: {named(names)}. "
            f'If it needs one, declare it: Access(folders=["{names[0]}"]).'
        ]

    def _too_large(self, limit: str, shares: Counter[str]) -> list[str]:
        if not self._source.access.project:  # Its packages' data can still be declared.
            return [entry.path for entry in self._entries(modules_only=True)]
        ((largest, _),) = shares.most_common(1)
        raise UsageError(
            f"{self._source.entry}: Access(project=True) copies {self._root} for every rollout, and it holds "
            f'more than {limit}, most of all in "{largest}". List that in .gitignore (and untrack it), move '
            "it out of the project and name it in Access(folders=...), or pass a narrower --root."
        )

    def _entries(self, modules_only: bool) -> Iterator[os.DirEntry[str]]:
        for top in [self._root] if self._source.access.project else self._packages:
            if os.path.isdir(top):
                yield from self._walk(top, modules_only)

    def _walk(self, folder: str, modules_only: bool) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if _is_never_copied(entry) or self._withheld(entry.path):
                continue
            is_folder = entry.is_dir(follow_symlinks=False)
            is_data = not self._is_code(entry, is_folder)
            if is_data and (self._is_ignored(entry.path) or (modules_only and not is_folder)):
                continue
            if is_data and not self._is_declared(entry.path) and is_credential(entry.path):
                self._credentials.add(entry.path)
                continue
            yield entry
            if is_folder:
                yield from self._walk(entry.path, modules_only)

    def _is_code(self, entry: os.DirEntry[str], is_folder: bool) -> bool:
        """A package needs its generated and compiled modules, which ignore files often exclude."""
        if not inside(entry.path, self._packages):
            return False
        return os.path.isfile(f"{entry.path}/__init__.py") if is_folder else entry.name.endswith(_MODULES)

    def _is_ignored(self, path: str) -> bool:
        if path.endswith(_WRITE_AHEAD_LOG):
            path = path.removesuffix(_WRITE_AHEAD_LOG)
        if self._ignored is None or (self._source.access.project and self._is_declared(path)):
            return False
        return self._ignored(Path(path))

    def _is_declared(self, path: str) -> bool:
        """Whether it lies in what is declared, or on the way there."""
        return inside(path, self._declared) or any(inside(declared, [path]) for declared in self._declared)


def is_upload() -> bool:
    """Whether the project is a job's, so that nothing else on this machine is its user's."""
    return bool(os.environ.get("OPTIMIZE_WITHIN"))


def off_path(source: Source) -> dict[str, str]:
    """The imports that were not found in the project and lie one folder down, each with that folder."""
    root = Path(os.path.realpath(source.root))
    found: dict[str, str] = {}
    for folder in sorted([*root.glob("[!.]*/"), *root.glob("[!.]*/src/")]):
        with suppress(OSError):
            held = {name.removesuffix(".py") for name in os.listdir(folder)}
            found |= dict.fromkeys(source.imports & held, str(folder))
    return found


def is_dotenv(name: str) -> bool:
    return name == ".env" or name.startswith(".env.")


def _is_never_copied(entry: os.DirEntry[str]) -> bool:
    if entry.name == "__pycache__" or is_private(entry.name) or is_dotenv(entry.name):
        return True
    if entry.is_symlink():
        return False
    if entry.is_dir():
        return os.path.exists(f"{entry.path}/pyvenv.cfg") or not os.access(entry.path, os.R_OK | os.X_OK)
    return not (entry.is_file() and os.access(entry.path, os.R_OK))
