"""Asking before going on: interrupts, and the handlers that answer them."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.harness.calls.plain import fingerprint
from optimizer.harness.calls.recorder import NOBODY, Answer, Request, active, recorded, users_line
from optimizer.harness.calls.recording import wait_for
from optimizer.harness.calls.tree import current

Handler = Callable[[Request], Answer | Awaitable[Answer | None] | None]


class Rejected(Exception):
    """A request was refused. Raised in a tool, its message goes to the model."""

    def __init__(self, message: str = "", request: Request | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.request = request


class Paused(BaseException):
    """The run is saved, and waits for an answer. Not an Exception, so that nothing swallows it."""


@dataclass(eq=False)
class _Block:
    handler: Handler
    turn: threading.Lock = field(default_factory=threading.Lock)
    """Parallel branches take turns, so a handler can ask a person without questions getting mixed."""


_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("handlers", default=())
_open_on_main_thread: set[_Block] = set()


def approve(value: Any = None) -> Answer:
    """A handler's yes. `interrupt` returns `value`."""
    return Answer(True, None if isinstance(value, Request) else value)  # So that handle(approve) works.


def reject(message: str = "") -> Answer:
    """A handler's no. `interrupt` raises `Rejected` with `message`."""
    return Answer(False, message="" if isinstance(message, Request) else str(message))


@contextmanager
def handle(fn: Handler) -> Iterator[None]:
    """Show `fn` every request made inside the block. It returns `approve()`, `reject()`, or None to pass."""
    if not callable(fn):
        raise UsageError(f"{users_line()}: handle() takes a function of the request, not {fn!r}.")
    block = _Block(fn)
    if threading.current_thread() is threading.main_thread():
        _open_on_main_thread.add(block)
    try:
        with _under((*_blocks.get(), block)):
            yield
    finally:
        _open_on_main_thread.discard(block)


def preapproved() -> AbstractContextManager[None]:
    """Approve every request made inside the block. A handler around it can still refuse."""
    return _under((*_blocks.get(), _Block(approve)))


@contextmanager
def _under(blocks: tuple[_Block, ...]) -> Iterator[None]:
    token = _blocks.set(blocks)
    try:
        yield
    finally:
        _blocks.reset(token)


def interrupt(effect: str, message: str, data: Any = None) -> Any:
    """Ask before going on. Returns the approval's value, or raises `Rejected`.

    Every enclosing handler is asked, innermost first, and any rejection wins. If all of them pass, a run
    under `optimize exec` pauses; anywhere else the program stops.
    """
    if not (isinstance(effect, str) and effect and isinstance(message, str)):
        raise UsageError(f'{users_line()}: interrupt() takes two texts, as in interrupt("pay", "Pay $5?").')
    if _on_raw_thread():
        raise UsageError(
            f'{users_line()}: the "{effect}" interrupt was raised on a raw thread, which handlers do not '
            "follow and a resume cannot find. Use parallel() or asyncio tasks. See docs/agent.md."
        )

    def decide() -> dict[str, Any]:
        frame = current.get()
        assert frame is not None, "a recorded call has a frame"
        request = Request(fingerprint(frame.path), effect, message, data)
        answer = active().awaited(request, frame) or _ask(request) or active().unanswered(request, frame)
        if answer.approve:
            return {"id": request.id, "approved": True, "value": answer.value}
        return {"id": request.id, "approved": False, "message": answer.message}

    decision = recorded("interrupt", effect, {"message": message, "data": data}, decide)
    if decision["approved"]:
        return decision["value"]
    reason = decision["message"] or f'The "{effect}" request was rejected.'
    raise Rejected(reason, Request(decision["id"], effect, message, data))


def _on_raw_thread() -> bool:
    if active() is not NOBODY:
        frame = current.get()
        return frame is None or frame.stray
    # In plain Python a thread may be a whole agent, as in a web server, unless it would escape a handler.
    if threading.current_thread() is threading.main_thread():
        return False
    around = _open_on_main_thread.copy()
    return bool(around) and around.isdisjoint(_blocks.get()) and not _handling.get()


_handling: ContextVar[bool] = ContextVar("handling", default=False)


def _ask(request: Request) -> Answer | None:
    blocks = _blocks.get()
    answers: list[Answer] = []
    for depth in reversed(range(len(blocks))):
        if blocks[depth].handler is approve:
            answers.append(approve())
        elif answer := recorded("handler", "handler", None, partial(_consult, blocks, depth, request)):
            answers.append(answer)
    if refusals := [answer.message for answer in answers if not answer.approve]:
        return reject(" ".join(dict.fromkeys(filter(None, refusals))))
    # The outermost handler has the last word on the value too.
    values = [answer.value for answer in answers if answer.value is not None]
    return Answer(True, values[-1] if values else None) if answers else None


def _consult(blocks: tuple[_Block, ...], depth: int, request: Request) -> Answer | None:
    """What a handler itself asks goes only to the handlers around it."""
    block, token = blocks[depth], _handling.set(True)
    try:
        with block.turn, _under(blocks[:depth]):
            answer = wait_for(block.handler(request))
    finally:
        _handling.reset(token)
    if answer is not None and not isinstance(answer, Answer):
        name = getattr(block.handler, "__name__", repr(block.handler))
        raise UsageError(
            f"{users_line()}: the handler {name} returned {answer!r}. "
            "Return approve(), reject(message), or None to pass."
        )
    return answer
