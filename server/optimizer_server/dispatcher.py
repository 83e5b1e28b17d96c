"""Takes jobs from the queue, runs each in a child process, and takes over from servers that have gone."""

import fcntl
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from optimizer.core.errors import OptimizerError, Outage
from optimizer.engine.journal.home import Home
from optimizer_server.children import Child
from optimizer_server.endings import Ending, has_finished
from optimizer_server.queue import Queue, Ticket
from optimizer_server.settings import Settings

TICK = 0.2
KILL_AFTER = 1.2
"""Seconds from asking a job to stop to killing it. Its journal loses nothing either way."""
MAX_CRASHES = 3

log = logging.getLogger("optimizer.server")
Start = Callable[[Ticket, threading.Event], Child[Ending] | None]
"""Launches a job's process, or returns None if the event is set before it can."""


@dataclass
class _Attempt:
    ticket: Ticket
    stop: threading.Event = field(default_factory=threading.Event)


class Dispatcher:
    def __init__(self, queue: Queue, home: Home, settings: Settings, start: Start) -> None:
        self._queue = queue
        self._home = home
        self._settings = settings
        self._start = start
        self._attempts: dict[str, _Attempt] = {}
        self._wake = threading.Event()
        self._renewed = 0.0
        self._deadline = math.inf
        self._name = secrets.token_hex(8)
        self._locks = home.path / "servers"
        self._locks.mkdir(parents=True, exist_ok=True)
        # Held for life, so that others learn of a death at once and need not wait out the lease.
        self._lock = open(self._locks / self._name, "w")  # noqa: SIM115
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    @property
    def draining(self) -> bool:
        return self._deadline < math.inf

    @property
    def drained(self) -> bool:
        return self.draining and not self._attempts

    def wake(self) -> None:
        self._wake.set()

    def drain(self, seconds: float) -> None:
        """Take no more jobs. Those still running after `seconds` go back to the queue."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def run(self) -> None:
        """Returns once drained."""
        complaint = ""
        while not self.drained:
            self._wake.clear()
            if time.monotonic() >= self._deadline:
                for attempt in list(self._attempts.values()):
                    attempt.stop.set()
            try:
                self._tick()
                complaint = ""
            except (Outage, OSError) as error:
                if str(error) != complaint:
                    log.warning("%s Trying again.", error)
                complaint = str(error)
            self._wake.wait(TICK)
        (self._locks / self._name).unlink(missing_ok=True)
        self._lock.close()

    def _tick(self) -> None:
        attempts = dict(self._attempts)
        lease = self._settings.lease
        if attempts and time.monotonic() - self._renewed > lease / 4:
            self._queue.renew(self._name, list(attempts), lease)
            self._renewed = time.monotonic()
        running = self._queue.running()
        wanted = {ticket.id for ticket in running if ticket.owner == self._name and not ticket.cancelling}
        for id in attempts.keys() - wanted:
            attempts[id].stop.set()
        for ticket in running:
            if ticket.id not in attempts and self._abandoned(ticket):
                self._settle(ticket, Ending("queued"))
        while not self.draining and len(self._attempts) < self._settings.concurrency:
            taken = self._queue.take(self._name, lease)
            if taken is None or taken.id in self._attempts:
                break
            self._attempts[taken.id] = attempt = _Attempt(taken)
            threading.Thread(target=self._attend, args=(attempt,), daemon=True).start()

    def _abandoned(self, ticket: Ticket) -> bool:
        if ticket.owner == self._name or ticket.due < time.time():
            return True
        lock = self._locks / str(ticket.owner)
        with suppress(FileNotFoundError), open(lock) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            lock.unlink()
        return True

    def _attend(self, attempt: _Attempt) -> None:
        log.info("Job %s: running", attempt.ticket.id)
        try:
            ending = self._watch(attempt)
        except OptimizerError as error:
            ending = Ending("stopped" if isinstance(error, Outage) else "failed", str(error))
        except Exception:
            log.exception("Job %s could not be started", attempt.ticket.id)
            ending = self._crashed(attempt.ticket)
        try:
            self._settle(attempt.ticket, ending)
        except OptimizerError as error:
            # The row now looks abandoned. Whoever takes it reads the ending from the journal.
            log.warning("Job %s: %s", attempt.ticket.id, error)
        finally:
            del self._attempts[attempt.ticket.id]
            self.wake()

    def _watch(self, attempt: _Attempt) -> Ending:
        child = self._start(attempt.ticket, attempt.stop)
        if child is None:
            return Ending("queued")
        while not child.has_ended(0.05):
            if attempt.stop.is_set():
                child.stop()
                break
        ending = child.result(KILL_AFTER)
        if attempt.stop.is_set() and (ending is None or ending.status == "stopped"):
            return Ending("queued")
        return ending or self._crashed(attempt.ticket)

    def _crashed(self, ticket: Ticket) -> Ending:
        if ticket.crashes + 1 < MAX_CRASHES:
            return Ending("queued", wait=1, crashed=True)
        cause = f"Its process died {MAX_CRASHES} times, perhaps for lack of memory. It can be resumed."
        return Ending("stopped", cause)

    def _settle(self, ticket: Ticket, ending: Ending) -> None:
        if ending.status == "queued" and has_finished(self._home, ticket.id, ticket.mark):
            ending = Ending("finished")
        status = self._queue.settle(ticket, ending)
        if status is not None:
            log.info("Job %s: %s", ticket.id, status)
