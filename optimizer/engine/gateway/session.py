"""What the gateway knows of one rollout."""

import contextlib
import hashlib
import json
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator

from optimizer.core.chunks import Json
from optimizer.core.errors import LostRollout, OptimizerError
from optimizer.core.faults import MALFORMED_CALL, OVERFLOW
from optimizer.core.values import Credentials, Step, Usage
from optimizer.engine.gateway.formats.responses import Conversation
from optimizer.engine.gateway.thoughts import Thoughts
from optimizer.engine.models import Attempts, BadRequest

GAVE_UP = "The program gave up on a model call while its endpoint was failing."


class Session:
    def __init__(self, credentials: Credentials, seed: int, model: str | None = None) -> None:
        self.credentials = credentials
        self.model = model
        self.cut_off = False
        """Whether a reply to `main` ended at a limit on its length."""
        self.steps: list[Step] = []
        """The model calls of `main`, in the order they started."""
        self.usage = Usage()
        """All calls, the metric's included."""
        self.denials: list[str] = []
        """For each host that the proxy refused, a sentence that says how to allow it."""
        self.grading = False
        self.ended = threading.Event()
        self.conversations: dict[str, Conversation] = {}
        """By the id of the response that each ends with."""
        self.thoughts = Thoughts()
        self.tunnels: set[socket.socket] = set()
        self._seed = seed
        self._seen: Counter[bytes] = Counter()
        self._failure: OptimizerError | None = None
        self._refusals: list[BadRequest] = []
        self._in_flight: dict[int, Attempts] = {}
        self._waited = self._waiting_since = 0.0
        self._lock = threading.Lock()

    @property
    def failure(self) -> OptimizerError | None:
        """Why this rollout's outcome must not be scored, even if the program swallowed the error."""
        with self._lock:
            retrying = any(attempts.failed for attempts in self._in_flight.values())
            return self._failure or (LostRollout(GAVE_UP) if retrying else None)

    @property
    def refusal(self) -> str | None:
        """What the provider said of the last request of `main` that it refused."""
        return str(self._refusals[-1]) if self._refusals else None

    def fail(self, error: OptimizerError) -> None:
        with self._lock:
            if not self.ended.is_set() and (self._failure is None or isinstance(self._failure, LostRollout)):
                self._failure = error

    def waiting(self) -> float:
        """Seconds so far with a model call in flight."""
        with self._lock:
            return self._waited + (time.monotonic() - self._waiting_since if self._in_flight else 0)

    def seed_for(self, path: str, body: Json) -> int:
        """The same for the same call on every replay, whatever order parallel calls arrive in."""
        call = json.dumps([self._seed, path, body["messages"]], sort_keys=True).encode()
        digest = hashlib.sha256(call).digest()
        with self._lock:
            self._seen[digest] += 1
            digest += b"%d" % self._seen[digest]
        return int.from_bytes(hashlib.sha256(digest).digest()[:4]) >> 1

    @contextlib.contextmanager
    def calling(self) -> Iterator[Attempts]:
        attempts = Attempts(self.ended)
        with self._lock:
            if not self._in_flight:
                self._waiting_since = time.monotonic()
            self._in_flight[id(attempts)] = attempts
        try:
            yield attempts
        finally:
            with self._lock:
                del self._in_flight[id(attempts)]
                if not self._in_flight:
                    self._waited += time.monotonic() - self._waiting_since

    def count(self, usage: Usage) -> None:
        with self._lock:
            self.usage += usage

    def record(self, step: Step, refusal: BadRequest | None = None, cut_off: bool = False) -> None:
        with self._lock:
            if self.grading:
                return
            self.steps.append(step)
            self.steps.sort(key=lambda each: each.started)
            self.cut_off |= cut_off
            if refusal:
                self._refusals.append(refusal)
            elif not step.error:  # A program that asks again and is answered has mended these.
                mended = (OVERFLOW, MALFORMED_CALL)
                self._refusals = [earlier for earlier in self._refusals if earlier.code not in mended]

    def finish(self) -> Json:
        """What `main` has done, now that it is over. Later calls are the metric's."""
        with self._lock:
            self.grading = True
            steps = [{**vars(each), "usage": each.usage and vars(each.usage)} for each in self.steps]
            return {
                "steps": steps,
                "usage": vars(self.usage),
                "denials": list(self.denials),
                "refusal": self.refusal,
                "cut_off": self.cut_off,
            }

    def end(self, failure: OptimizerError | None = None) -> None:
        if failure := failure or self.failure:
            self.fail(failure)
        self.ended.set()
        for tunnel in list(self.tunnels):
            with contextlib.suppress(OSError):
                tunnel.shutdown(socket.SHUT_RDWR)
