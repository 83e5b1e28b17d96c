"""Which declaration would give a program what it failed to find."""

import linecache
import os
import re
import shlex
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from traceback import walk_tb
from types import FrameType
from typing import Any

from optimizer.sandbox.chains import chain
from optimizer.sandbox.policy import inside, is_private
from optimizer.sandbox.python import Python
from optimizer.worker.loader import Layout
from optimizer.worker.messages import Missed, Surroundings
from optimizer.worker.watch import Watch

_PROJECT = "access = Access(project=True)"
_DECLARATION = re.compile(r"access = Access\(\w+=\[.*?\]\)")
_CHANGING = re.compile(
    r"""["'][wax]b?\+?["']|["']rb?\+["']|chmod|chown|utime|unlink|remove|rename|mkdir|rmdir|truncate"""
)
_DATABASE_FAILURE = re.compile("unable to open|readonly|read-only|no such table|disk I/O")
_POSTGRES_SOCKET = re.compile(r'on socket ".*?\.s\.PGSQL\.(\d+)" failed: (Permission denied|Operation not)')


@dataclass(frozen=True)
class Advice:
    text: str
    denied: bool = True
    """Whether the rollout surely failed for want of the declaration."""


@dataclass(frozen=True)
class Advisor:
    layout: Layout
    given: Surroundings
    watch: Watch
    writable: tuple[str, ...]
    sandbox: bool

    def added_to(self, feedback: str, error: BaseException) -> tuple[str, bool]:
        """`feedback` with any advice on `error`, and whether a declaration would mend it."""
        with suppress(Exception):  # Advice reads other libraries' frames, and must never cost the feedback.
            for advice in filter(None, map(self._of_error, chain(error))):
                declaration = _DECLARATION.search(advice.text)
                is_said = declaration and declaration[0] in feedback  # The gateway's refusals name their own.
                return feedback if is_said else f"{feedback}\n{advice.text}", advice.denied
        return feedback, False

    def misses(self) -> Iterator[Missed]:
        for path, miss in list(self.watch.misses.items()):
            made_since = not miss.needed and path != miss.original and os.path.lexists(path)
            if made_since or self._is_needless(miss.original):
                continue
            if (advice := self._of_miss(path)) and advice.denied:
                name = miss.original.removeprefix(self.layout.root + "/")
                yield Missed(f"The program was denied {name}. {advice.text}", miss.original, miss.by_library)

    def _is_needless(self, original: str) -> bool:
        """No declaration gives what belongs to the tasks, and the gateway stands in for a .env of keys."""
        if os.path.basename(original).startswith(".env"):
            return os.environ.keys() >= self.given.missing_variables.keys()
        return inside(original, self.given.withheld)

    def _of_error(self, error: BaseException) -> Advice | None:
        said = text_of(error)
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        if self.sandbox and (found := _DECLARATION.search(said)):
            return _allow(found[0])
        if isinstance(error, ImportError) and (advice := self._package(error)):
            return advice
        if names := self._unset_variables(error, said, frames):
            return self._variables(names)
        if type(error).__module__ == "sqlite3" and _DATABASE_FAILURE.search(said):
            return next(filter(None, map(self._database, reversed(self.watch.databases))), None)
        if isinstance(error, OSError) and isinstance(error.filename, str | os.PathLike):
            return self._file(error, os.fspath(error.filename), _writes(frames))
        if self.sandbox and (advice := _network(error, said)):
            return advice
        # Jinja, for one, names only the file that it could not find.
        named = (path for path in self.watch.misses if os.path.basename(path) in said)
        return next(filter(None, map(self._of_miss, named)), None)

    def _of_miss(self, path: str) -> Advice | None:
        original = self.watch.misses[path].original
        return self._database(path) if path in self.watch.databases else self._missing(path, original)

    def _package(self, error: ImportError) -> Advice | None:
        package = error.name or ""
        if package.partition(".")[0] in ("optimizer", "optimizer_server") and not find_spec(
            "optimizer.engine"
        ):
            shown = "optimizer, optimizer.tools, optimizer.repair, optimizer.sandbox and optimizer_metrics"
            return Advice(
                f"A program is shown only our runtime: {shown}. Use the rest in a script of its own.", False
            )
        is_absent = isinstance(error, ModuleNotFoundError) and package.isidentifier()
        if is_absent and (folder := self.given.off_path.get(package)):
            return Advice(
                f"{package} lies in {folder}, which is not on Python's path. Run the command with "
                f"PYTHONPATH={shlex.quote(folder)} before it.",
                False,
            )
        if is_absent and package not in self.layout.local_names:
            return Advice(Python.running().how_to_install(package), False)
        return None

    def _unset_variables(self, error: BaseException, said: str, frames: list[FrameType]) -> list[str]:
        if isinstance(error, KeyError) and frames and _owner(frames[-1]) is os.environ:
            return [str(error.args[0])]
        for frame in frames:
            if frame.f_globals.get("__name__") == "pydantic_settings.main" and hasattr(error, "errors"):
                return _missing_settings(error.errors(), _owner(frame))
        return [name for name in re.findall(r"\b[A-Z]\w{3,}", said) if self._hidden_in(name)]

    def _hidden_in(self, name: str) -> str | None:
        """The file that sets a variable which this process lacks."""
        files = {variable.upper(): file for variable, file in self.given.missing_variables.items()}
        return None if name in os.environ else files.get(name.upper())

    def _variables(self, names: list[str]) -> Advice | None:
        file = next(filter(None, map(self._hidden_in, names)), None)
        if file and not self.given.env_file:
            return Advice(
                f'{file} sets this, and is hidden. To use it, add access = Access(env_file="{file}").'
            )
        if not self.sandbox:
            return None
        unset = [name for name in names if name in self.given.env]
        if unset:
            return Advice(f"{unset[0]} is declared, but is not set where the run was started. Set it there.")
        return _allow(_declare("env", *names))

    def _database(self, path: str) -> Advice | None:
        miss = self.watch.misses.get(path)
        missed = miss.original if miss and miss.original != path else None
        original = missed or self.watch.original(path) or os.path.abspath(path)
        folder = os.path.dirname(os.path.abspath(path))
        if not missed and inside(os.path.realpath(path), self.writable):
            return None if os.path.lexists(folder) else self._missing_folder(path)
        if not (missed or self.sandbox):
            return None
        needs = "SQLite needs its file in a folder that it may write."
        if not inside(original, [self.layout.root]):
            return Advice(
                f"{needs} Move {original} into the project, and work in a copy of that: {_PROJECT}."
            )
        if not self.given.project:
            return Advice(f"{needs} To give each rollout its own copy of the project, add {_PROJECT}.")
        if missed:
            return self._missing(path, missed)
        relative = os.path.relpath(original, self.layout.root)
        return Advice(f'{needs} Name it "{relative}", which leads to the copy that each rollout works in.')

    def _file(self, error: OSError, path: str, writes: bool) -> Advice | None:
        if isinstance(error, FileNotFoundError):
            original = self.watch.original(path)
            return self._missing(path, original) if original else self._missing_folder(path)
        absolute = os.path.abspath(path)
        if not (self.sandbox and isinstance(error, PermissionError)) or inside(absolute, self.writable):
            return None
        original = self.layout.original(absolute)
        if writes and inside(original, [self.layout.root]) and not self.given.project:
            return Advice(
                f"The program's files are read-only. To work in a copy of them, add {_PROJECT}.", False
            )
        if writes or not os.path.lexists(original) or inside(original, ["/proc", "/dev", "/sys"]):
            return None
        return self._folder(original)

    def _missing_folder(self, path: str) -> Advice | None:
        """A new file needs its folder."""
        folder = os.path.dirname(path)
        original = self.watch.original(folder) if folder and not os.path.lexists(folder) else None
        return self._missing(folder, original) if original else None

    def _missing(self, path: str, original: str) -> Advice | None:
        layout = self.layout
        if not self.watch.is_relative(path) or any(map(is_private, original.split("/"))):
            return self._folder(original)
        from_root = os.path.normpath(os.path.join(layout.root, os.path.relpath(path)))
        if original != from_root:
            opened = f'Path(__file__).parent / "{os.path.relpath(original, layout.folder)}"'
            declared = self._folder(original) if self.sandbox and not self.given.project else None
            advice = f"The working folder is not the program's. Open it as {opened}."
            return Advice(f"{advice} {declared.text}" if declared else advice)
        if self.given.project:
            return self._folder(original)
        return Advice(f"The working folder is not the project. To work in a copy of that, add {_PROJECT}.")

    def _folder(self, original: str) -> Advice | None:
        layout, name = self.layout, os.path.basename(original)
        if is_private(name) and name.startswith(".env"):
            if self.given.env_file:
                return Advice(f"{name} is hidden, and its variables are set already. Read os.environ.", False)
            file = os.path.relpath(original, layout.folder)
            return Advice(f'{file} is hidden. To have its variables, add access = Access(env_file="{file}").')
        is_secret = any(map(is_private, original.split("/"))) or original == f"{layout.root}/{layout.entry}"
        if is_secret or inside(original, [*self.given.folders, *self.given.withheld]):
            return None
        parent = os.path.dirname(original)
        is_too_wide = inside(layout.folder, [parent]) or inside(self.given.home, [parent])
        folder = original if os.path.isdir(original) or is_too_wide else parent
        declaration = _declare("folders", self._as_declared(folder))
        if self.given.project and inside(folder, [layout.root]):
            lacked = "credentials, answers and what ignore files exclude"
            return Advice(f"The project's copy lacks {lacked}. To have it, add {declaration}.")
        return _allow(declaration)

    def _as_declared(self, path: str) -> str:
        if inside(path, [self.layout.root]):
            return os.path.relpath(path, self.layout.folder)
        home = self.given.home
        return "~" + path.removeprefix(home) if home and inside(path, [home]) else path


def peer(error: BaseException) -> tuple[str, Any] | None:
    """The host and port that the socket module, or asyncio, was trying to reach."""
    for frame, _ in walk_tb(error.__traceback__):
        variables = frame.f_locals
        module = frame.f_globals.get("__name__", "")
        if module in ("socket", "asyncio.base_events") and variables.get("host"):
            return os.fsdecode(variables["host"]), variables.get("port")
    return None


def _network(error: BaseException, said: str) -> Advice | None:
    """What the engine cannot see for itself: a Unix socket, and any socket where there is no supervisor."""
    if local := _POSTGRES_SOCKET.search(said):
        declaration = _declare("hosts", f"localhost:{local[1]}")
        return Advice(f"The sandbox has no Unix sockets. Connect with host=localhost, and add {declaration}.")
    if not (isinstance(error, socket.gaierror | PermissionError) and (found := peer(error))):
        return None
    host, port = found
    allowed = _allow(_declare("hosts", f"{host}:{port or 'PORT'}"))
    return Advice(f"{allowed.text} A client that obeys HTTPS_PROXY needs only {_declare('hosts', host)}.")


def _owner(frame: FrameType) -> Any:
    """A method's `self`, by whatever name."""
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def _missing_settings(problems: list[dict[str, Any]], settings: Any) -> list[str]:
    """The variables that pydantic-settings read in vain. An alias takes no prefix."""
    config, fields = type(settings).model_config, type(settings).model_fields
    names = []
    for problem in problems:
        if problem["type"] == "missing":
            prefix = config.get("env_prefix", "") if problem["loc"][0] in fields else ""
            name = prefix + (config.get("env_nested_delimiter") or "_").join(map(str, problem["loc"]))
            names.append(name if config.get("case_sensitive") else name.upper())
    return names


def _writes(frames: list[FrameType]) -> bool:
    frames = [frame for frame in frames if frame.f_globals.get("__name__") != Watch.__module__]
    if not frames:
        return False
    code = frames[-1].f_code
    line = linecache.getline(code.co_filename, frames[-1].f_lineno or 0)
    mode = frames[-1].f_locals.get("mode") if code.co_name in ("open", "_open") else None
    return bool(_CHANGING.search(f"{line} {mode!r} {code.co_name}"))


def _allow(declaration: str) -> Advice:
    return Advice(f"The sandbox denied this. To allow it, add {declaration}.")


def _declare(kind: str, *names: str) -> str:
    listed = ", ".join(f'"{name}"' for name in names)
    return f"access = Access({kind}=[{listed}])"


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
