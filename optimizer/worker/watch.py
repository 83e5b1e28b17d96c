"""Follow the paths that a program uses, from inside its process.

Many programs take a missing file in their stride, and then score as another program would. So what they look
for in vain is noted, and told to the user.
"""

import builtins
import io
import os
import pathlib
import sys
from collections.abc import Callable, Mapping
from traceback import walk_stack
from types import FrameType
from typing import Any

from optimizer.harness.calls.recorder import is_ours, is_users
from optimizer.sandbox.policy import inside
from optimizer.worker.loader import Layout

_LISTINGS = ("os.listdir", "os.scandir")
_TOOLS_FILES = ("pyproject.toml", "setup.cfg", "tox.ini")
"""Libraries look for these, and for dot files, wherever they run."""
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen")
_MOST_MISSES = 5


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
    """`work` is the working folder, which stands where the program's user would have the project."""

    def __init__(self, layout: Layout, work: str) -> None:
        self.misses: dict[str, str] = {}
        """What the user has and the program did not find: each path as it was named, with the user's."""
        self.databases: dict[str, None] = {}
        """The SQLite files that it opened."""
        self.in_task_folder = False
        """Whether a relative path names a task's file, whose likeness to one of the project's is chance."""
        self._layout, self._work = layout, work

    def begin(self) -> None:
        stat = os.stat

        def watched(*arguments: Any, **keywords: Any) -> os.stat_result:
            try:
                return stat(*arguments, **keywords)
            except FileNotFoundError as error:
                if keywords.get("dir_fd") is None:
                    self._note(error.filename)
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
        return found

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, mode, _ = arguments
            if mode and "r" in mode:
                self._note(path)
        elif event in _LISTINGS:
            self._note(arguments[0])
        elif event == "sqlite3.connect" and _is_path(arguments[0]):
            path = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]
            if path and path != ":memory:":
                self.databases[path] = None
                self._note(path)

    def _note(self, named: Any) -> None:
        if not _is_path(named) or len(self.misses) >= _MOST_MISSES:
            return
        path = os.fsdecode(named)
        if self.in_task_folder and self.is_relative(path):
            return
        try:
            original = self.original(path)
        except OSError:  # The working folder is gone.
            return
        if original and not os.path.lexists(path) and _is_the_programs_wish(os.path.basename(original)):
            self.misses.setdefault(path, original)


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


def _is_the_programs_wish(name: str) -> bool:
    """Not Python's search for a module, a library's for its settings, or a model's use of our file tools."""
    if name.endswith((".py", ".pyc")) or name == "__pycache__":
        return False
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_filename == __file__ or _is_standard(frame.f_code.co_filename)):
        if "importlib" in frame.f_code.co_filename and "bootstrap" in frame.f_code.co_filename:
            return False
        frame = frame.f_back
    caller = frame.f_code.co_filename if frame else ""
    is_a_tools = name.startswith(".") or name in _TOOLS_FILES
    return is_users(caller) or not (is_ours(caller) or is_a_tools)


def _is_standard(filename: str) -> bool:
    return filename.startswith(_STANDARD) and "site-packages" not in filename
