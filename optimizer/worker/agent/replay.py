"""The recorder in an agent's process: it answers calls from the saved run, and reports the new ones."""

import asyncio
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import Answer, Recorder, Request
from optimizer.harness.calls.recording import describe
from optimizer.harness.calls.tree import Call, Frame
from optimizer.harness.interrupts import Paused
from optimizer.worker.agent.stored import Unloadable, Unstorable, load, store

PATIENCE = 3.0
"""Seconds that one branch waits for others which show no progress, as they may be waiting for it."""


class Diverged(BaseException):
    """The code no longer makes the calls that the saved run holds."""


@dataclass(frozen=True)
class Saved:
    """A call of an earlier process. `end` is None if it had not finished."""

    kind: str
    name: str
    place: str
    end: Mapping[str, Any] | None = None
    pending: bool = False
    reworded: bool = False
    """Whether it is a model call that an earlier release worded, which this one may word otherwise."""


def above(path: str) -> list[str]:
    """The paths that lead to it, from the root down."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts))]


class Replay(Recorder):
    """New work waits until every branch has replayed, so changed code is refused before it has any effect."""

    def __init__(
        self,
        saved: Mapping[str, Saved],
        ended_branches: set[str],
        answers: Mapping[str, Answer],
        saved_input: Callable[[str], Any],
        send: Callable[..., None],
        ask: Callable[[Request], Answer | None] | None = None,
    ) -> None:
        super().__init__()
        self.diverged: Diverged | None = None
        self.paused = False
        self.finished = {path for path, each in saved.items() if each.end is not None}
        self._saved, self._ended, self._answers = saved, ended_branches, answers
        self._saved_input, self._send, self._ask = saved_input, send, ask
        skipped = self.finished | {path for path, each in saved.items() if each.pending}
        self._ahead = {path for path in saved if path[0] != "x" and skipped.isdisjoint(above(path))}
        """The saved calls that the replay has still to meet. Those of raw threads may never come."""
        self._ahead_below = Counter(each for path in self._ahead for each in above(path))
        waits = {each for path in saved if saved[path].pending for each in (path, *above(path))}
        self._cut_short = self._ahead - self.finished - waits
        self._known = {*saved, *ended_branches, *(each for path in saved for each in above(path))}
        self._live: set[str] = set()
        self._active: set[str] = set()
        """Frames in which something was called or printed. No other task is worth a line in the journal."""
        self._open: set[Frame] = set()
        self._tasks: set[Frame] = set()
        self._answered = self._waited = False
        self._progress = time.monotonic()
        self._lock = threading.RLock()

    def begin(self, call: Call) -> Callable[[], Any] | None:
        frame, saved = call.frame, self._saved.get(call.frame.path)
        if saved is None:
            self._catch_up()
            self._check_new(call)
        elif difference := _difference(saved, call, self._saved_input):
            raise self._diverge(f"{frame.place}: {difference}")
        with self._lock:
            if self.diverged:
                raise self.diverged
            self._active.update(above(frame.path))
            if frame.path in self._ahead:
                self._ahead.remove(frame.path)
                self._ahead_below.subtract(above(frame.path))
                self._progress = time.monotonic()
        if saved is not None and saved.end is not None:
            return self._stored(call, saved.end)
        if saved is None:
            data = {"kind": call.kind, "name": call.name, "input": call.input, "started": call.started}
            self._send("call", path=frame.path, place=frame.place, **data)
        if saved is None or not (saved.pending or self._ahead_below[frame.path] or call.kind == "parallel"):
            self._catch_up()
            self._go_live(frame)
        if call.kind != "parallel":
            self._open.add(frame)
        return None

    def _stored(self, call: Call, end: Mapping[str, Any]) -> Callable[[], Any]:
        try:
            value = end["output"] if end["stored"] is None else load(end["stored"])
        except Unloadable as error:
            problem = f"the saved result of {_label(call)} cannot be restored: {error}."
            raise self._diverge(f"{call.frame.place}: {problem}") from None

        def again() -> Any:
            if end["error"] is not None:
                raise value
            return value

        return again

    def end(self, call: Call, value: Any, error: BaseException | None) -> None:
        frame = call.frame
        self._open.discard(frame)
        self._progress = time.monotonic()
        if not isinstance(error, Exception | None):
            return
        self.check_reached(frame.path, f"{frame.place}: {_label(call)} now {_ending(error)}")
        if call.kind == "parallel":
            return  # Its branches are plain Python, which may fill a list that the code after it reads.
        try:
            stored = store(value if error is None else error)
        except Unstorable as unstorable:
            raise UsageError(
                f"{frame.place}: the result of {_label(call)} holds {unstorable}, which cannot be saved for "
                "a resume. Return plain data, a dataclass or a pydantic model. See docs/agent.md."
            ) from None
        output = plain(value)
        self._send(
            "call_ended",
            path=frame.path,
            ended=time.time(),
            output=output,
            error=None if error is None else describe(error),
            stored=None if stored == output else stored,
        )
        self.finished.add(frame.path)

    def check_reached(self, path: str, happened: str) -> None:
        """The code at `path` has ended, so no request that the run paused at may still lie ahead in it."""
        if self.diverged:
            raise self.diverged
        if missed := self._missed(path):
            raise self._diverge(f"{happened} before it reaches {_label(missed)}, {_where(missed)}.")

    def _missed(self, path: str) -> Saved | None:
        with self._lock:
            below = sorted(each for each in self._ahead if path in above(each))
        return next((self._saved[each] for each in below if self._saved[each].pending), None)

    def _check_new(self, call: Call) -> None:
        """Refuse a new call on the way to a pending request: the code has taken another turn."""
        if self._answered or call.frame.stray or not self._ahead:
            return
        turn = next((each for each in reversed(above(call.frame.path)) if each in self._known), "")
        tasks = f"{turn}/t".lstrip("/")
        if not self._waited and any(each.startswith(tasks) for each in self._known):
            return  # On an event loop, with other tasks that have not had their turn to replay.
        self.check_reached(turn, f"{call.frame.place}: the code now calls {_label(call)}")

    def _diverge(self, message: str) -> Diverged:
        with self._lock:
            self.diverged = self.diverged or Diverged(message)
            return self.diverged

    def _behind(self) -> bool:
        if self._ahead and not self._waited and time.monotonic() - self._progress > PATIENCE:
            self._waited = True
        return bool(self._ahead) and not self._waited and not self.diverged

    def _catch_up(self) -> None:
        if self._ahead and asyncio._get_running_loop() is None:
            self._progress = time.monotonic()
            while self._behind():
                time.sleep(0.005)
        if self.diverged:
            raise self.diverged

    async def prepare(self, call: Call) -> None:
        if self._ahead and call.frame.path not in self._saved:
            self._progress = time.monotonic()
            while self._behind():
                await asyncio.sleep(0.005)

    def _go_live(self, frame: Frame) -> None:
        """Nothing printed from here on is old. A call that was cut short says that only of itself."""
        for each in frame.lineage():
            self._live.add(each.path)
            if each.path in self._cut_short:
                break

    def replaying(self, frame: Frame) -> bool:
        self._active.add(frame.path)
        if frame.halt or self.diverged:
            return True  # What a `finally` block prints on the way out is shown when it really ends.
        if frame.path in self._live:
            return False
        return self._ahead_below[frame.path] > 0 or any(each.path in self._ended for each in frame.lineage())

    def branch_ended(self, frame: Frame) -> None:
        if frame.path in self._active and not (frame.halt or self.diverged or frame.path in self._ended):
            self._send("branch_ended", path=frame.path)

    def awaited(self, request: Request, frame: Frame) -> Answer | None:
        saved = self._saved.get(frame.path)
        if saved is None or not saved.pending:
            return None
        self._catch_up()
        answer = self._answers.get(request.id) or (self._ask(request) if self._ask else None)
        if answer is None:
            raise self._pause(frame)
        self._answered = True
        self._go_live(frame)
        return answer

    def unanswered(self, request: Request, frame: Frame) -> Answer:
        if self._ask and (answer := self._ask(request)):
            return answer
        if not self.finished.isdisjoint(above(frame.path)):
            raise UsageError(
                f"{frame.place}: cannot pause in an asyncio task that outlived the tool or step which "
                "created it. Await the task there, or answer the request with a handler."
            )
        asked = vars(request) | {"data": plain(request.data), "place": frame.place}
        self._send("asked", path=frame.path, request=asked)
        raise self._pause(frame)

    def _pause(self, frame: Frame) -> BaseException:
        self.paused = True
        return frame.stop(Paused())

    async def task(self, frame: Frame, coroutine: Coroutine[Any, Any, Any]) -> Any:
        self._tasks.add(frame)
        try:
            result = await coroutine
        except Paused:
            self._tasks.discard(frame)
            await self._let_siblings_finish(frame)
            raise
        except Exception:
            self.branch_ended(frame)
            raise
        finally:
            self._tasks.discard(frame)
        self.branch_ended(frame)
        return result

    async def _let_siblings_finish(self, frame: Frame) -> None:
        """asyncio cancels the other tasks once a pause gets out, so hold it back while they are working."""
        idle_since = time.monotonic()
        while True:
            await asyncio.sleep(0.005)
            siblings = {each for each in self._tasks.copy() if each.parent is frame.parent}
            calling = any(
                (each.parent is frame.parent and not each.halt) or not siblings.isdisjoint(each.lineage())
                for each in self._open.copy()
            )
            if calling:
                idle_since = time.monotonic()
            elif not siblings or time.monotonic() - max(idle_since, self._progress) > PATIENCE:
                return


def _ending(error: BaseException | None) -> str:
    return "returns" if error is None else f"raises {describe(error)}"


def _label(call: Call | Saved) -> str:
    names = {"parallel": "parallel()", "handler": "a handler", "model": "the model"}
    return names.get(call.kind) or f'the {call.kind} "{call.name}"'


def _where(saved: Saved) -> str:
    return f"where the run paused ({os.path.basename(saved.place)})"


def _difference(saved: Saved, call: Call, saved_input: Callable[[str], Any]) -> str | None:
    if (saved.kind, saved.name) != (call.kind, call.name):
        if saved.kind == call.kind == "model":
            return f"the code now calls the model {call.name}, where the saved run called {saved.name}."
        return f"the code now calls {_label(call)}, where the saved run called {_label(saved)}."
    if saved.reworded or (was := saved_input(call.frame.path)) == call.input:
        return None
    now = _without_new_nulls(json.loads(json.dumps(call.input)), was)
    if now == was:
        return None
    where, was, now = _first_change("input", was, now)
    return f"{_label(call)} now gets {where} = {now}, where the saved run had {was}."


def _without_new_nulls(now: Any, was: Any) -> Any:
    """A later release may add an optional field to a value that is passed to a step, such as a Task."""
    if isinstance(now, dict) and isinstance(was, dict):
        kept = {key: value for key, value in now.items() if key in was or value is not None}
        return {key: _without_new_nulls(value, was.get(key)) for key, value in kept.items()}
    if isinstance(now, list) and isinstance(was, list) and len(now) == len(was):
        return list(map(_without_new_nulls, now, was))
    return now


def _first_change(where: str, was: Any, now: Any) -> tuple[str, str, str]:
    if isinstance(was, dict) and isinstance(now, dict) and was.keys() == now.keys():
        key = next(key for key in was if was[key] != now[key])
        return _first_change(f"{where}.{key}", was[key], now[key])
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        index = next(index for index in range(len(was)) if was[index] != now[index])
        return _first_change(f"{where}[{index}]", was[index], now[index])
    texts = [json.dumps(was), json.dumps(now)]
    start = max(0, sum(1 for _ in takewhile(bool, map(eq, *texts))) - 40)
    old, new = (
        ("..." if start else "") + text[start : start + 120] + ("..." if len(text) > start + 120 else "")
        for text in texts
    )
    return where, old, new
