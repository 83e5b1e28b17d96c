"""What the engine and a program's process say to each other, in a rollout and under `exec` alike.

The program's side trusts what it is sent, and builds each value without importing a validator, since every
page that the fork server holds makes a fork dearer. The engine's side trusts nothing, and validates.
"""

import socket
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal, TypeVar

from optimizer.core.values import Step
from optimizer.sandbox.forking import wire

T = TypeVar("T")
Fault = Literal["program", "metric", "ungraded", "interrupt", "denied"]
StandIn = Literal["judge", "exact", "prefer"]
"""The metric of `optimizer_metrics` that scores a program which has none."""


@dataclass(frozen=True)
class Setting:
    """Where a program works, and its variables. Outside a sandbox they are all that it has."""

    dir: str
    """The task's folder."""
    cwd: str
    """The same, unless a task's files lie beside a copy of the project."""
    home: str
    env: dict[str, str]
    toolchains: list[str]
    sandbox: bool
    seed: int


@dataclass(frozen=True)
class Surroundings:
    """What the program has declared and what it is kept from, so that a failure can name its mend."""

    project: bool
    folders: list[str]
    withheld: list[str]
    """Paths that no declaration would give it."""
    env: list[str]
    env_file: str | None
    missing_variables: dict[str, str]
    """Those that only a hidden `.env` sets, each with that file."""
    home: str
    """The user's, if the program has another."""
    off_path: dict[str, str]
    """Modules that it imports and that lie in the project, each with the folder that Python's path lacks."""
    redirects: dict[str, str]
    """The real paths of files, each with the one to open in its place."""


@dataclass(frozen=True)
class Run:
    """Run `main`, then the metric. `task` has only the fields that `main` may see."""

    task: dict[str, Any]
    goal: str
    stand_in: StandIn | None
    has_files: bool
    answer_files: Sequence[str]
    """Those of the project's copy that `main` must not find."""


@dataclass(frozen=True)
class Inspect:
    """Import the program, and say what it declares."""

    packages: list[str]
    """Those that it will need later, and had better be missed before anything is spent."""


@dataclass(frozen=True)
class Call:
    """Import the program, and return `"module:function"(program, *arguments)`."""

    function: str
    arguments: list[Any]


@dataclass(frozen=True)
class Grade:
    """What only the metric is given. `copies` are the folders of the task's `files` and `hidden`."""

    expected: Any
    metadata: dict[str, Any]
    """The columns that repeat the expected answer."""
    copies: dict[str, str]
    steps: list[dict[str, Any]]
    usage: dict[str, Any]


@dataclass(frozen=True)
class Ready:
    """The sandbox is closed around the process, which waits for its order."""


@dataclass(frozen=True)
class Failed:
    fault: Fault | Literal["outage"]
    feedback: str
    timed_out: bool = False
    disk_full: bool = False
    started_process: bool = False
    """If so, what it printed may hold the cause."""


@dataclass(frozen=True)
class Returned:
    """`main` is over. With `busy`, processes that it started are still there."""

    output: Any = None
    steps: list[Step] = field(default_factory=list)
    tools: dict[str, str] = field(default_factory=dict)
    busy: bool = False
    failure: Failed | None = None


@dataclass(frozen=True)
class Scored:
    score: float
    feedback: str
    parts: dict[str, float] = field(default_factory=dict)
    gates: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not all(0 <= score <= 1 for score in (self.score, *self.parts.values())):
            raise ValueError("a score lies between 0 and 1")
        if not self.parts.keys() >= set(self.gates):
            raise ValueError("a gate is a part")


@dataclass(frozen=True)
class Value:
    """The answer to an `Inspect`, a `Call`, a `Glob` or a `Recall`."""

    value: Any


@dataclass(frozen=True)
class Stuck:
    """Where a process that ran out of time is."""

    place: str


@dataclass(frozen=True)
class Noticed:
    """Something that the user should know, whatever the score."""

    text: str


@dataclass(frozen=True)
class Missed:
    """A file or folder that the user has, and that the program went on without."""

    text: str
    path: str
    by_library: bool


@dataclass(frozen=True)
class Glob:
    """Asks which of the user's files fit a pattern, since a sandbox cannot list their folders."""

    pattern: str


@dataclass(frozen=True)
class Borrow:
    """Asks for a socket that forks the tighter sandboxes in which model-written code runs."""


@dataclass(frozen=True)
class Recall:
    key: str


@dataclass(frozen=True)
class Remember:
    key: str
    value: Any


def pack(message: object) -> dict[str, Any]:
    return {"message": type(message).__name__, "fields": _fields(message)}


def _fields(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _fields(part) for name, part in vars(value).items()}
    if isinstance(value, list) and value and is_dataclass(value[0]):
        return [_fields(part) for part in value]
    return value


class Channel:
    """The program's end of its line to the engine. Threads may share it."""

    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self.lock = threading.RLock()

    def send(self, message: object) -> None:
        with self.lock:
            wire.send(self.line, pack(message))

    def receive(self, *kinds: type[T]) -> T:
        packed = wire.receive(self.line)
        (kind,) = (kind for kind in kinds if kind.__name__ == packed["message"])
        return kind(**packed["fields"])

    def ask(self, message: object, reply: type[T]) -> T:
        with self.lock:
            self.send(message)
            return self.receive(reply)
