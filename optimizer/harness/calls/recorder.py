"""Records each call at its path: for nobody in plain Python, a rollout's collector, or `exec`'s replay."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast, get_args

from optimizer.harness.calls.plain import fingerprint, plain
from optimizer.harness.calls.tree import Call, Frame, Kind, current, inside

T = TypeVar("T")

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_OUR_FOLDERS = ("harness", "tools", "repair", "worker", "sandbox")
_OURS = tuple(_PACKAGE + name + os.sep for name in _OUR_FOLDERS)
_STANDARD = os.path.dirname(os.__file__) + os.sep


@dataclass(frozen=True)
class Request:
    """What an interrupt asks. `effect` is a short name for the kind of act, such as "write"."""

    id: str
    effect: str
    message: str
    data: Any = None


@dataclass(frozen=True)
class Answer:
    """An approval, which may carry a value, or a rejection, which may carry a message."""

    approve: bool
    value: Any = None
    message: str = ""


class Unhandled(BaseException):
    """No handler answered, and the run cannot pause. Not an Exception, so that nothing swallows it."""

    def __init__(self, request: Request, place: str = "") -> None:
        super().__init__(
            f'{place + ": " if place else ""}no handler answered the "{request.effect}" request: '
            f"{request.message}\n{HOW_TO_ANSWER}"
        )
        self.request = request


HOW_TO_ANSWER = (
    "Put the call inside `with handle(fn):`, or give the model `tool.preapprove()`. See docs/agent.md."
)


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


def is_users(filename: str) -> bool:
    """Whether code is the program's own: not the harness, the standard library or an installed package."""
    return not filename.startswith((*_OURS, _STANDARD, "<")) and "site-packages" not in filename


def users_line() -> str:
    """The innermost line of the user's own code that is running on this thread, as "file:line"."""
    frame: Any = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


class Recorder:
    """Keeps nothing, as suits a program run by plain `python`. Subclasses keep what they need."""

    kinds: tuple[Kind, ...] = get_args(Kind)
    """Of the calls whose input and end it is told."""

    def __init__(self) -> None:
        self.root = Frame()
        self._strays: Counter[str] = Counter()
        self._strays_lock = threading.Lock()

    def occurrence(self, key: str) -> int:
        with self._strays_lock:
            self._strays[key] += 1
            return self._strays[key]

    def begin(self, call: Call) -> Callable[[], Any] | None:
        """For a call that finished earlier, a function that returns or raises what it did."""
        return None

    async def prepare(self, call: Call) -> None:
        """Awaited before `begin` on an event loop, where `begin` must not block."""

    def end(self, call: Call, value: Any, error: BaseException | None) -> None:
        pass

    def branch_ended(self, frame: Frame) -> None:
        pass

    def replaying(self, frame: Frame) -> bool:
        return False

    def offered(self, tools: dict[str, str]) -> None:
        pass

    def awaited(self, request: Request, frame: Frame) -> Answer | None:
        """The answer to a request at which the run paused earlier. Its handlers have been asked."""
        return None

    def unanswered(self, request: Request, frame: Frame) -> Answer:
        raise Unhandled(request, frame.place)

    def task(self, frame: Frame, coroutine: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """What an asyncio task runs in place of `coroutine`."""
        return coroutine


NOBODY = Recorder()
NOBODY.kinds = ()
_active = NOBODY


def active() -> Recorder:
    return _active


def recorded(kind: Kind, name: str, input: Any, fn: Callable[[], T]) -> T:
    """Run `fn` as one call. If it finished before a pause, return or raise what it did then instead."""
    call = _next_call(kind, name, input)
    if stored := active().begin(call):
        return cast(T, stored())
    with _running(call) as result:
        result.append(fn())
    return cast(T, result[0])


async def arecorded(kind: Kind, name: str, input: Any, fn: Callable[[], Awaitable[T]]) -> T:
    call = _next_call(kind, name, input)
    await active().prepare(call)
    if stored := active().begin(call):
        return cast(T, stored())
    with _running(call) as result:
        result.append(await fn())
    return cast(T, result[0])


def _next_call(kind: Kind, name: str, input: Any) -> Call:
    recorder, parent = active(), current.get()
    if kind in recorder.kinds and kind != "model":  # A request is plain data already.
        input = plain(input)
    if parent is None and recorder is not NOBODY:
        # Raw threads come in any order, so their calls are told apart by content.
        key = fingerprint(kind, name, input)
        frame = Frame(recorder.root, f"x{key}.{recorder.occurrence(key)}", place=users_line(), stray=True)
    else:
        parent = parent or recorder.root
        frame = Frame(parent, str(next(parent.calls)), place=users_line())
    frame.check()
    return Call(kind, name, input, frame, time.time())


@contextmanager
def _running(call: Call) -> Iterator[list[Any]]:
    recorder = active()
    is_kept = call.kind in recorder.kinds
    result: list[Any] = []
    try:
        with inside(call.frame):
            yield result
        call.frame.check()
    except BaseException as error:
        if is_kept:
            recorder.end(call, None, call.frame.halt or error)
        if isinstance(error, Exception):
            call.frame.check()
        raise
    if is_kept:
        recorder.end(call, result[0], None)


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Tell `recorder` about the calls of this whole process, raw threads included."""
    global _active
    before, _active = _active, recorder
    try:
        with inside(recorder.root), ExitStack() as stack:
            if "asyncio" in sys.modules:  # A program that has no use for it is spared the import.
                stack.enter_context(_tasks_as_branches(recorder))
            yield
    finally:
        _active = before


@contextmanager
def _tasks_as_branches(recorder: Recorder) -> Iterator[None]:
    """Number each asyncio task as it is created. A task factory would miss the loops a program makes."""
    from asyncio import BaseEventLoop

    original: Any = BaseEventLoop.create_task

    def create_task(loop: Any, coro: Any, **options: Any) -> Any:
        parent = current.get()
        if parent is None or not isinstance(coro, Coroutine):
            return original(loop, coro, **options)
        frame = Frame(parent, f"t{next(parent.tasks)}")
        if options.get("context") is not None:
            try:
                options["context"].run(current.set, frame)
            except RuntimeError:  # The task is to share the context that is running, and so its frame.
                return original(loop, coro, **options)
        with inside(frame):  # A task that is given no context copies this one.
            task = original(loop, recorder.task(frame, coro), **options)
        task.add_done_callback(lambda _: coro.close())  # One cancelled before it began never awaited it.
        return task

    BaseEventLoop.create_task = create_task  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        BaseEventLoop.create_task = original  # type: ignore[method-assign]
