"""The engine's side of a program's process: keep its time, and answer what it asks."""

import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from signal import Signals
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from optimizer.core.errors import LostRollout
from optimizer.sandbox.commands import without
from optimizer.sandbox.forking.client import Child
from optimizer.sandbox.forking.host import OwnHost
from optimizer.sandbox.network.dialer import Dialer
from optimizer.sandbox.policy import MEMORY, Policy
from optimizer.worker.messages import (
    Borrow,
    Failed,
    Glob,
    Missed,
    Noticed,
    Recall,
    Remember,
    Stuck,
    Value,
    pack,
)

T = TypeVar("T")
WARMING_SECONDS = 600
STUCK_SECONDS = 2
"""How long a process that ran out of time has to say where it is."""
MOST_NOTICES = 10
MOST_MISSES = 20
LONGEST_NOTICE = 2000


class NoReport(Exception):
    """The process gave no answer, through the program's fault. The message is feedback."""

    def __init__(self, feedback: str, killed: bool = False) -> None:
        super().__init__(feedback)
        self.killed = killed
        """Whether an unexplained SIGKILL did it, which may have come from outside."""


@dataclass(frozen=True)
class ProgramProcess:
    child: Child
    entry: str
    folder: str
    """Holds the process's working and temporary folders."""
    places: dict[str, str]
    """Steady names for the temporary paths that the process knows."""
    host: OwnHost
    dialer: Dialer | None
    scope: Policy
    """The most that the process may give to code that it runs."""
    waiting: Callable[[], float]
    """The seconds spent so far on model calls."""
    matches: Callable[[str], list[str]]
    """The user's files that fit a pattern."""
    notices: list[str] = field(default_factory=list)
    misses: list[Missed] = field(default_factory=list)

    def begin(self, *order: object) -> None:
        ready = None
        with suppress(TimeoutError, ValueError):
            ready = self.child.receive(WARMING_SECONDS)
        if not ready:
            raise LostRollout(f"A rollout's sandbox did not start. {self.child.printed[-1000:]}".strip())
        for message in order:
            self.send(message)

    def send(self, message: object) -> None:
        self.child.send(pack(message))

    def receive(self, what: str, seconds: float, *kinds: type[Any]) -> Any:
        """Its next message, if that comes in time and is one of `kinds`. A request is served instead."""
        try:
            packed = self.child.receive(seconds)
            if packed is None:
                raise self._death(what)
            message = _unpack(packed, *kinds, Borrow, Glob, Missed, Noticed, Recall, Remember, Stuck)
        except TimeoutError:
            return None
        except ValueError as error:
            cause = str(error).partition("\n")[0]
            raise NoReport(f"{self.entry}: {what} gave a report that cannot be read ({cause}).") from None
        if isinstance(message, kinds):
            return message
        self._serve(message)
        return None

    def wait(self, what: str, timeout: float, report: type[T]) -> T | Failed:
        """The report that `what` ends with. Time spent waiting for a model is not counted."""
        deadline = time.monotonic() + timeout - self.waiting()
        while (left := deadline + self.waiting() - time.monotonic()) > 0:
            if message := self.receive(what, max(left, 0.05), report, Failed):
                return cast("T | Failed", message)
        place = self._whereabouts() or f"{self.entry}: "
        feedback = f"{place}{what} timed out after {timeout:g} s, waits for the model aside."
        return Failed("metric" if what == "metric" else "program", feedback, timed_out=True)

    def steady(self, text: str) -> str:
        """`text` without the paths and addresses that differ from one rollout to the next."""
        return without(self.places, text)

    def _serve(self, request: object) -> None:
        match request:
            case Borrow():
                with self.host.spawner().scoped(self.scope) as control, suppress(OSError):
                    socket.send_fds(self.child.channel, [b"s"], [control.fileno()])
            case Noticed(text) if len(self.notices) < MOST_NOTICES:
                self.notices.append(self.steady(text[:LONGEST_NOTICE]))
            case Missed(text) if len(self.misses) < MOST_MISSES:
                self.misses.append(replace(request, text=self.steady(text[:LONGEST_NOTICE])))
            case Glob(pattern):
                self.send(Value(self.matches(pattern)))
            case Recall(key):
                self.send(Value(self.host.recall(key)))
            case Remember(key, value):
                self.host.remember(key, value)

    def _whereabouts(self) -> str:
        self.child.nudge()
        with suppress(TimeoutError, ValueError):
            return _unpack(self.child.receive(STUCK_SECONDS) or {}, Stuck).place
        return ""

    def _death(self, what: str) -> NoReport:
        subject = f"{self.entry}: {what}"
        status = self.child.status or 0
        if self.child.reason == "memory":
            return NoReport(f"{subject} and its processes held more than {2 * MEMORY >> 20} MB of memory.")
        if status >= 0:
            return NoReport(f"{subject} ended its process (exit status {status}) instead of returning.")
        name = Signals(-status).name if -status in set(Signals) else f"signal {-status}"
        return NoReport(f"{subject} was killed by {name}.", killed=name == "SIGKILL")


def _unpack(packed: Mapping[str, Any], *kinds: type[T]) -> T:
    """A message from a program's process, which must be one of `kinds`. Raises ValueError if it is not."""
    for kind in kinds:
        if packed.get("message") == kind.__name__:
            return cast(T, _validator(cast(Any, kind)).validate_python(packed.get("fields")))
    raise ValueError("an unexpected message")


@cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
