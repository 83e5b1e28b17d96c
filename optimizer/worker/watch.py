"""Follow the paths that a program uses, from inside its process.

Many programs take a missing file in their stride, and then score as another program would. So what they look
for in vain is noted, and the engine is told.
"""

import builtins
import glob
import io
import os
import pathlib
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any, Literal

from optimizer.harness.calls.recorder import is_ours, is_users
from optimizer.sandbox.policy import inside
from optimizer.worker.loader import Layout
from optimizer.worker.messages import Setting

_LISTINGS = ("os.listdir", "os.scandir")
_TOOLS_FILES = ("pyproject.toml", "setup.cfg", "tox.ini")
"""Libraries look for these, and for dot files, wherever they run."""
_SYSTEM = ("/etc", "/usr", "/var", "/run", "/Library", "/System", "/private/etc")
"""And they look here for the machine's settings."""
_SEARCHERS = (
    "importlib._bootstrap", "_frozen_importlib", "importlib.metadata", "ctypes", "gettext", "inspect",
    "linecache", "mimetypes", "pkgutil", "platform", "ssl", "tempfile", "zoneinfo",
)  # fmt: skip
"""The parts of Python that try many places, whoever calls them."""
_SETTINGS_READERS = ("dotenv", "pydantic", "environs", "decouple", "starlette.config")
"""These look for a .env because their caller wants it."""
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<")
_MOST_MISSES = 20
Asker = Literal["program", "library"] | None


@dataclass
class Miss:
    """Something that the user has, and that the program did not find or may not read."""

    original: str
    by_library: bool
    needed: bool = False
    """Whether it was to be read. To look whether a file exists, and then to write it, is to miss nothing."""


class _StandIn:
    """Replaces a built-in function: it equals it in `os.supports_fd`, and never binds to a class."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = original, call

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__name__)


def redirect(places: Mapping[str, str]) -> None:
    """From now on, each of these real paths opens as the other, by whatever name or link it is reached."""

    def redirected(function: Callable[..., Any], parameter: str) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            if not arguments and parameter in keywords:
                arguments = (keywords.pop(parameter),)
            if arguments and _is_path(arguments[0]) and keywords.get("dir_fd") is None:
                place = places.get(os.path.realpath(os.fsdecode(arguments[0])), arguments[0])
                arguments = (place, *arguments[1:])
            return function(*arguments, **keywords)

        return _StandIn(function, call)

    if places:
        builtins.open = io.open = redirected(io.open, "file")
        os.open = redirected(os.open, "path")
        if not all(map(os.path.exists, places)):  # They lie on another machine.
            os.stat = redirected(os.stat, "path")
        _rebind_pathlib()


def _rebind_pathlib() -> None:
    """Python 3.10's keeps the functions that it found when it was imported."""
    if accessor := getattr(pathlib, "_NormalAccessor", None):
        accessor.open, accessor.stat = io.open, os.stat


class Watch:
    """The working folder stands where the program's user would have the project, and HOME for theirs."""

    def __init__(self, layout: Layout, setting: Setting, users_home: str) -> None:
        self.misses: dict[str, Miss] = {}
        """By each path as it was named."""
        self.databases: dict[str, None] = {}
        """The SQLite files that it opened."""
        self.patterns: dict[str, str] = {}
        """What its own code globbed for in one folder, each with the same pattern in the user's."""
        self.in_task_folder = False
        """Whether a relative path names a task's file, whose likeness to one of the project's is chance."""
        self.started_process = False
        self._layout, self._work, self._home, self._users_home = layout, setting.cwd, setting.home, users_home
        given = (layout.mirror, setting.dir, setting.home, sys.prefix + "/lib", "/proc/", "/dev/", "/sys/")
        self._unwalled = given if setting.sandbox else ("/",)

    def begin(self) -> None:
        stat = os.stat

        def watched(*arguments: Any, **keywords: Any) -> os.stat_result:
            try:
                return stat(*arguments, **keywords)
            except FileNotFoundError as error:
                if keywords.get("dir_fd") is None:
                    self._note(error.filename, needed=False)
                raise

        os.stat = _StandIn(stat, watched)
        _rebind_pathlib()
        sys.addaudithook(self._audit)

    def original(self, path: str) -> str | None:
        """What the user has in the place of a path that the program named, if anything."""
        return next(filter(os.path.lexists, self._counterparts(path)), None)

    def is_relative(self, path: str) -> bool:
        """Whether a path was found from the working folder, and not from the program's files."""
        return not os.path.isabs(path) or inside(path, [self._work])

    def _counterparts(self, path: str) -> list[str]:
        layout = self._layout
        absolute = os.path.abspath(path)
        found = [layout.original(absolute)] if layout.mirror and inside(absolute, [layout.mirror]) else []
        if self.is_relative(path) and os.getcwd() == self._work:
            relative = os.path.relpath(absolute)
            found += [os.path.normpath(f"{start}/{relative}") for start in (layout.root, layout.folder)]
        if self._users_home and inside(absolute, [self._home]):
            found.append(self._users_home + absolute.removeprefix(self._home))
        return found

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, mode, _ = arguments
            if mode and "r" in mode:
                self._note(path, needed=True)
        elif event in _LISTINGS:
            self._note(arguments[0], needed=True)
        elif event == "os.mkdir":
            self._note(arguments[0], needed=False)
        elif event == "sqlite3.connect" and _is_path(arguments[0]):
            path = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]
            if path and path != ":memory:":
                self.databases[path] = None
                self._note(path, needed=True)
        elif event == "glob.glob":
            self._note_pattern(os.fsdecode(arguments[0]))
        elif event == "pathlib.Path.glob":
            self._note_pattern(os.path.join(*arguments))
        elif event == "subprocess.Popen":
            self.started_process = True
            self._note_command(arguments[0], arguments[1])

    def _note(self, named: Any, needed: bool) -> None:
        if not _is_path(named) or (self.in_task_folder and self.is_relative(os.fsdecode(named))):
            return
        path = os.fsdecode(named)
        if path in self.misses:
            self.misses[path].needed |= needed
        elif (original := self._lacked(path, needed)) and (asker := self._asker(original)):
            self._add(path, Miss(original, asker == "library", needed))

    def _note_command(self, program: Any, words: Any) -> None:
        """What another process opens cannot be seen, but its command line names the most of it."""
        if _caller("") == "program" and isinstance(words, list | tuple):
            lines = [os.fsdecode(word) for word in (shutil.which(program), *words) if _is_path(word)]
            for path in (word for line in lines for word in line.split() if "." in word or "/" in word):
                is_tasks = self.in_task_folder and self.is_relative(path)
                if not is_tasks and (original := self._lacked(path, True)) and os.path.isfile(original):
                    self._add(path, Miss(original, by_library=False))

    def _note_pattern(self, pattern: str) -> None:
        folder, name = os.path.split(pattern)
        is_tasks = self.in_task_folder and self.is_relative(pattern)
        if not (is_tasks or glob.has_magic(folder) or "**" in name) and _caller(name) == "program":
            with suppress(OSError):  # The working folder is gone.
                if original := self.original(folder or "."):
                    self.patterns[pattern] = os.path.join(original, name)

    def note_matches(self, pattern: str, originals: list[str]) -> None:
        """`originals` are what one of `patterns` finds among the user's files."""
        for original in originals:
            path = os.path.join(os.path.dirname(pattern), os.path.basename(original))
            if not os.path.lexists(path):
                self._add(path, Miss(original, by_library=False, needed=True))

    def _add(self, path: str, miss: Miss) -> None:
        if len(self.misses) < _MOST_MISSES:
            self.misses.setdefault(path, miss)

    def _lacked(self, path: str, reading: bool) -> str | None:
        """The user's own file or folder, if the program cannot have it by this path."""
        with suppress(OSError, ValueError):  # The working folder is gone, or this is no path.
            if (original := self.original(path)) and not os.path.lexists(path):
                return original
            if reading and os.path.isabs(path) and not path.startswith(self._unwalled) and _is_walled(path):
                return os.path.normpath(path)
        return None

    def _asker(self, original: str) -> Asker:
        """Nobody, for Python's search for a module or a library's for its settings."""
        name = os.path.basename(original)
        if name.endswith((".py", ".pyc")) or name == "__pycache__":
            return None
        caller = _caller(name)
        own_part = original.removeprefix(self._layout.root)
        is_the_machines = own_part == original and inside(original, _SYSTEM)
        is_a_tools = "/." in own_part or name in _TOOLS_FILES or is_the_machines
        return None if caller == "library" and (is_a_tools or original in sys.path) else caller


def files_opened_by(module: str) -> set[str]:
    """Fills, from now on, with what this file's own code opens, by itself or through a library."""
    opened: set[str] = set()

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _is_path(arguments[0]):
            files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe()))
            if next((name for name in files if is_users(name) or "importlib" in name), None) == module:
                opened.add(os.path.realpath(os.fsdecode(arguments[0])))

    sys.addaudithook(audit)
    return opened


def _is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _is_walled(path: str) -> bool:
    """Whether the sandbox alone keeps it from being read. `access` does not ask the sandbox."""
    if not (os.access(path, os.R_OK) and (os.path.isfile(path) or os.path.isdir(path))):
        return False
    try:
        os.close(os.open(path, os.O_RDONLY))
    except PermissionError:
        return True
    return False


def _caller(name: str) -> Asker:
    """Who asks for a file of this name. Nobody, if Python is searching or a model uses our file tools."""
    for frame, _ in walk_stack(sys._getframe()):
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if _is_standard(file) and module.startswith(_SEARCHERS):
            return None
        is_errand = name.startswith(".env") and module.startswith(_SETTINGS_READERS)
        if not (file == __file__ or _is_standard(file) or is_errand):
            return "program" if is_users(file) else None if is_ours(file) else "library"
    return None


def _is_standard(filename: str) -> bool:
    return filename.startswith(_STANDARD) and "site-packages" not in filename
