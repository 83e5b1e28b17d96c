"""What the gateway knows of one rollout."""

import asyncio
import contextlib
import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from optimizer.core import reasoning
from optimizer.core.chunks import Json
from optimizer.core.errors import LostRollout, OptimizerError
from optimizer.core.faults import MALFORMED_CALL, OVERFLOW, BadRequest
from optimizer.core.values import Credentials, Step, Usage
from optimizer.engine.gateway.formats.base import Conversation, arguments_of, text_of
from optimizer.engine.models.model import Attempts
from optimizer.engine.models.prices import Account
from optimizer.worker.data import pack_steps

GAVE_UP = "The program gave up on a model call that a failing endpoint or the cost cap held up."


class Session:
    def __init__(self, credentials: Credentials, seed: int, model: str | None = None) -> None:
        self.credentials = credentials
        self.model = model
        self.cut_off = False
        """Whether a reply to `main` ended at a limit on its length."""
        self.steps: list[Step] = []
        """The model calls of `main`, in the order they started."""
        self.account = Account()
        """All calls, the metric's included."""
        self.denials: list[tuple[str, int]] = []
        """For each host that the proxy refused, a sentence that says how to allow it."""
        self.notices: dict[str, None] = {}
        """What a reader of its score should know about how it was served."""
        self.grading = False
        self.graded_since = 0.0
        self.judges: set[str] = set()
        """The models that the metric called."""
        self.ended = threading.Event()
        self.conversations: dict[str, Conversation] = {}
        """By the id of the response that each ends with."""
        self._thoughts: dict[str, Json] = {}
        """The replies that had reasoning state."""
        self._originals: dict[bytes, Any] = {}
        """Each message and list of tools that has been sent, by its digest."""
        self._last_messages: list[Json] = []
        self._tunnels: set[asyncio.Task[Any]] = set()
        self._seed = seed
        self._seen: Counter[bytes] = Counter()
        self._failure: OptimizerError | None = None
        self._refusals: list[BadRequest] = []
        self._in_flight: dict[int, Attempts] = {}
        self._waited = self._waiting_since = 0.0
        self._lock = threading.Lock()

    @property
    def usage(self) -> Usage:
        return self.account.usage

    @property
    def failure(self) -> OptimizerError | None:
        """Why this rollout's outcome must not be scored, even if the program swallowed the error."""
        with self._lock:
            held_up = any(attempts.held_up for attempts in self._in_flight.values())
            return self._failure or (LostRollout(GAVE_UP) if held_up else None)

    @property
    def refusal(self) -> str | None:
        """What the provider said of the last request of `main` that it refused."""
        return str(self._refusals[-1]) if self._refusals else None

    def fail(self, error: OptimizerError) -> None:
        """A refusal of what the program asked for is no failure: the rollout is still scored."""
        if isinstance(error, BadRequest):
            return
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
        self._seen[digest] += 1
        digest += b"%d" % self._seen[digest]
        return int.from_bytes(hashlib.sha256(digest).digest()[:4]) >> 1

    def without_copies(self, body: Json) -> Json:
        """An agent sends its whole history with each step. Its steps hold each message once."""
        shared = dict(body)
        if body.get("tools"):
            shared["tools"] = self._original(body["tools"])
        if isinstance(messages := body.get("messages"), list):
            last = self._last_messages  # Comparing with these spares most messages the digest.
            shared["messages"] = self._last_messages = [
                last[place] if place < len(last) and last[place] == message else self._original(message)
                for place, message in enumerate(messages)
            ]
        return shared

    def _original(self, data: Any) -> Any:
        return self._originals.setdefault(hashlib.sha256(json.dumps(data).encode()).digest(), data)

    def remember_thoughts(self, prompt: Json, completion: Json) -> None:
        """`prompt` is the message that came just before."""
        for choice in completion["choices"]:
            if reasoning.ORIGIN in (reply := choice["message"]):
                self._thoughts.update(dict.fromkeys(_keys(prompt, reply), reply))

    def with_thoughts(self, messages: list[Json]) -> list[Json]:
        """Puts reasoning state back into a history that lost it, in a framework or in a translation."""
        if not self._thoughts:
            return messages
        return [messages[0], *map(self._with_thought, messages, messages[1:])]

    def _with_thought(self, prompt: Json, message: Json) -> Json:
        if message.get("role") != "assistant" or reasoning.ORIGIN in message:
            return message
        known = [self._thoughts[key] for key in _keys(prompt, message) if key in self._thoughts]
        if not known:
            return message
        whole = {**message, **reasoning.state(known[0])}
        if calls := message.get("tool_calls"):
            pairs = zip(calls, known[0]["tool_calls"], strict=True)
            whole["tool_calls"] = [{**call, **reasoning.state(made)} for call, made in pairs]
        return whole

    @contextlib.contextmanager
    def calling(self, attempts: Attempts) -> Iterator[None]:
        with self._lock:
            if not self._in_flight:
                self._waiting_since = time.monotonic()
            self._in_flight[id(attempts)] = attempts
        try:
            yield
        finally:
            with self._lock:
                del self._in_flight[id(attempts)]
                if not self._in_flight:
                    self._waited += time.monotonic() - self._waiting_since

    def record(self, step: Step, refusal: BadRequest | None = None, cut_off: bool = False) -> None:
        with self._lock:
            if self.grading:
                self.judges.add(step.name)
                return
            self.steps.append(step)
            self.steps.sort(key=lambda step: step.started)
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
            self.graded_since = time.monotonic()
            return {
                "steps": pack_steps(self.steps),
                "usage": vars(self.usage),
                "denials": list(self.denials),
                "refusal": self.refusal,
                "cut_off": self.cut_off,
            }

    def end(self, failure: OptimizerError | None = None) -> None:
        if failure := failure or self.failure:
            self.fail(failure)
        self.ended.set()
        for tunnel in list(self._tunnels):
            tunnel.get_loop().call_soon_threadsafe(tunnel.cancel)

    def end_with_it(self, tunnel: asyncio.Task[Any] | None) -> None:
        assert tunnel
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)
        if self.ended.is_set():
            tunnel.cancel()


def _keys(prompt: Json, reply: Json) -> list[str]:
    """By the ids of its calls, and else by what it follows: some formats and frameworks renumber calls."""
    calls = [call for call in reply.get("tool_calls") or () if "function" in call]
    made = [(call["function"].get("name"), arguments_of(call)) for call in calls]
    by_id = [[[call.get("id") for call in calls], made]] if calls else []
    by_place = [text_of(prompt), made or text_of(reply).strip()]
    return [json.dumps(key, sort_keys=True) for key in (*by_id, by_place)]
