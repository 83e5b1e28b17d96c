"""A program's own calls: steps, parallel branches, and collecting them for a rollout."""

import functools
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, ParamSpec, TypeVar, cast

from optimizer.core.errors import UsageError
from optimizer.core.values import Step
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import (
    Answer,
    Recorder,
    Request,
    Unhandled,
    active,
    arecorded,
    recorded,
    recording,
    users_line,
)
from optimizer.harness.calls.tree import Call, Frame, current, inside

T = TypeVar("T")
P = ParamSpec("P")


def current_path() -> str:
    """The path of the call or branch that is running."""
    frame = current.get()
    return frame.path if frame else ""


def replaying() -> bool:
    """Whether this code ran before, and is only being run again to reach the point of a pause."""
    return active().replaying(current.get() or active().root)


def step(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `fn` and record its result, so that a resume does not call it again. Await it if `fn` is async."""
    _check_callable("step", [fn])
    whole = functools.partial(fn, *args, **kwargs)  # It takes in the arguments of a partial inside it.
    name = getattr(whole.func, "__name__", type(whole.func).__name__)
    input = {str(position): argument for position, argument in enumerate(whole.args)} | whole.keywords
    run: Any = arecorded if inspect.iscoroutinefunction(fn) else recorded
    return cast(T, run("step", name, input, whole))


def parallel(*fns: Callable[[], T]) -> list[T]:
    """Run each function on a thread of its own, under the same handlers. Results come in the order given.

    Every branch runs to its end, even if another one fails or pauses. Then the first error is raised.
    """
    _check_callable("parallel", fns)
    return recorded("parallel", "parallel", None, lambda: _on_threads(fns))


def _on_threads(fns: Sequence[Callable[[], T]]) -> list[T]:
    results: list[Any] = [None] * len(fns)
    errors: list[BaseException | None] = [None] * len(fns)

    def branch(index: int, frame: Frame) -> None:
        try:
            with _branch(frame):
                results[index] = wait_for(fns[index]())
        except BaseException as error:
            errors[index] = error

    threads = [
        threading.Thread(target=copy_context().run, args=(branch, index, frame), daemon=True)
        for index, frame in enumerate(_branch_frames(len(fns)))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    _raise_first(errors)
    return results


async def aparallel(*fns: Callable[[], Awaitable[T]]) -> list[T]:
    """`parallel` for coroutine functions, on the running event loop."""
    import asyncio

    _check_callable("aparallel", fns)
    errors: list[BaseException | None] = [None] * len(fns)

    async def branch(index: int, frame: Frame) -> Any:
        try:
            with _branch(frame):
                return await fns[index]()
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            errors[index] = error

    async def together() -> list[T]:
        results = await asyncio.gather(*(branch(*pair) for pair in enumerate(_branch_frames(len(fns)))))
        _raise_first(errors)
        return results

    return await arecorded("parallel", "parallel", None, together)


def _branch_frames(count: int) -> list[Frame]:
    return [Frame(current.get(), str(number)) for number in range(1, count + 1)]


@contextmanager
def _branch(frame: Frame) -> Iterator[None]:
    try:
        with inside(frame):
            yield
    except Exception:
        active().branch_ended(frame)
        raise
    active().branch_ended(frame)


def _raise_first(errors: Sequence[BaseException | None]) -> None:
    """A pause comes before a sibling's failure, which is met again when the run resumes."""
    if raised := [error for error in errors if error is not None]:
        raise min(raised, key=lambda error: isinstance(error, Exception))


def _check_callable(caller: str, fns: Sequence[object]) -> None:
    for fn in fns:
        if not callable(fn):
            raise UsageError(
                f"{users_line()}: {caller}() takes a function, not a {type(fn).__name__}. "
                f"Write {caller}(lambda: work(x)), not {caller}(work(x))."
            )


def wait_for(value: Any) -> Any:
    """A coroutine's result, even on a thread whose event loop is running. Any other value as it is."""
    if not inspect.iscoroutine(value):
        return value
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, value).result()


class Collected(Recorder):
    """What the harness saw of one rollout. Its model calls are the gateway's to report."""

    kinds = ("tool", "interrupt", "step")

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.tools: dict[str, str] = {}
        self.unhandled: Request | None = None
        self.complaint = ""
        """With `unhandled`: where it was raised, and what to add."""

    def end(self, call: Call, value: Any, error: BaseException | None) -> None:
        said = None if error is None else describe(error)
        kind: Any = call.kind
        times = (call.started, time.time())
        self.steps.append(Step(kind, call.name, call.input, plain(value), said, call.frame.path, *times))

    def offered(self, tools: dict[str, str]) -> None:
        self.tools.update(tools)

    def unanswered(self, request: Request, frame: Frame) -> Answer:
        unhandled = Unhandled(request, frame.place)
        if self.unhandled is None:
            self.unhandled, self.complaint = request, str(unhandled)
        raise frame.stop(unhandled)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


@contextmanager
def collect() -> Iterator[Collected]:
    """Gather the steps of the code inside. They are in the order they started once the block ends."""
    collected = Collected()
    try:
        with recording(collected):
            yield collected
    finally:
        collected.steps.sort(key=lambda step: step.started)
