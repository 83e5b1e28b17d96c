"""Limits on what one prompt may cost, write and take in time, sub-agents included.

They are checked between calls, so a call or a tool may overshoot. The clock starts again on a resume.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from optimizer.core.errors import OptimizerError, UsageError


class LimitReached(OptimizerError):
    """A call passed its `max_cost`, `max_time` or `max_written`. What its tools did stays done."""


@dataclass
class Guard:
    max_cost: float | None
    max_time: float | None
    max_written: int | None
    written: int = 0
    spent: float = 0.0
    unpriced: bool = False
    started: float = field(default_factory=time.monotonic)

    def charge(self, cost: float | None, written: int) -> None:
        with _charging:
            self.written += written
            self.spent += cost or 0.0
            self.unpriced |= cost is None

    def check(self) -> None:
        """Called before each model call that is really made, so that a replay never trips a guard."""
        if self.max_cost is not None and self.unpriced:
            raise UsageError(
                "max_cost cannot be kept, because no price is known for this model. "
                "Give one with --price, or limit the call with max_steps or max_time."
            )
        if self.max_cost is not None and self.spent and self.spent >= self.max_cost:
            raise LimitReached(
                f"The agent spent ${self.spent:.4g} without finishing, and max_cost is ${self.max_cost:g}. "
                "Raise max_cost, or catch LimitReached."
            )
        if self.max_written is not None and self.written >= self.max_written:
            raise LimitReached(
                f"The agent wrote {self.written:,} tokens without finishing, and max_written is "
                f"{self.max_written:,}. Raise max_written, or catch LimitReached."
            )
        elapsed = time.monotonic() - self.started
        if self.max_time is not None and elapsed >= self.max_time:
            raise LimitReached(
                f"The agent ran for {elapsed:.1f} s without finishing, and max_time is {self.max_time:g} s. "
                "Raise max_time, or catch LimitReached."
            )


active: ContextVar[tuple[Guard, ...]] = ContextVar("guards", default=())
_charging = threading.Lock()


@contextmanager
def guarded(
    max_cost: float | None = None, max_time: float | None = None, max_written: int | None = None
) -> Iterator[None]:
    token = active.set((*active.get(), Guard(max_cost, max_time, max_written)))
    try:
        yield
    finally:
        active.reset(token)
