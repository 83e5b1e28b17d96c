"""The `check` of `best_of` and of `llm(until=...)`: how it is called, and what it may give."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Score
from optimizer.harness.calls.recorder import arecorded, recorded, users_line
from optimizer.harness.calls.recording import wait_for
from optimizer.harness.dispatch import awaited, off_loop


@dataclass(frozen=True)
class Check:
    """One check of an answer. It is a step, since what it looks at may have changed by a resume."""

    check: Callable[..., Any]
    answer: Any

    def run(self) -> Score:
        return recorded("step", "until", None, lambda: score_of(wait_for(offer(self.check, self.answer))))

    async def arun(self) -> Score:
        async def run() -> Score:
            return score_of(await awaited(await off_loop(partial(offer, self.check, self.answer))))

        return await arecorded("step", "until", None, run)


def offer(fn: Callable[..., Any], argument: object) -> Any:
    """Call `fn`, with `argument` only if it needs one, so that a default such as `dir="."` is kept."""
    try:
        inspect.signature(fn).bind()
    except (TypeError, ValueError):
        return fn(argument)
    return fn()


def score_of(verdict: Any) -> Score:
    value, feedback = (verdict.value, verdict.feedback) if isinstance(verdict, Score) else (verdict, "")
    if hasattr(value, "__float__") and not math.isnan(value):
        return Score(float(value), feedback)
    from optimizer.sandbox import TestRun

    if isinstance(verdict, TestRun):
        passing = sum(test.outcome == "passed" for test in verdict.tests)
        return Score(1.0 if verdict.passed else passing / (len(verdict.tests) + 1), verdict.summary)
    raise UsageError(
        f"{users_line()}: the check returned {repr(verdict)[:80]}. "
        "Return a bool, a number from 0 to 1, a Score, or what run_pytest gives."
    )
