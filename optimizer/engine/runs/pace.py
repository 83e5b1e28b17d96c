"""Tells the user of a slow run, within its first minutes, how long it will take and what would be faster."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from optimizer.engine.journal.events import Event, Noted, Planned, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.runs.preparation import Setup

FIRST_WORD = 60.0
"""Seconds after which the user hears something, even if no rollout has ended."""
WORTH_TELLING = 60.0
WORTH_ADVICE = 300.0
"""The seconds that a run must take for its time to be told, and for advice to go with it."""
USEFUL_WORKERS = 8
"""A search's batches are small, so more workers than this speed up little but the final test."""


def expected_seconds(plan: Planned, rollout_seconds: float, workers: int) -> float:
    """If the whole budget is used. A reflection takes about as long as a rollout, and runs alone."""
    search = math.ceil((plan.max_rollouts - plan.reserved) / min(workers, USEFUL_WORKERS))
    test = math.ceil(plan.reserved / workers)
    return min((search + plan.proposals + test) * rollout_seconds, plan.max_time or math.inf)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def advice(setup: Setup, plan: Planned, seconds: float) -> list[str]:
    """What would be faster, for a run that is long enough to care."""
    if seconds < WORTH_ADVICE:
        return []
    if setup.agent.free:
        ways = ["a hosted model or a server with a GPU (--model openai/NAME), which runs many at a time"]
    else:
        ways = [f"more rollouts at a time (--workers {2 * setup.workers}), if the provider allows it"]
    if plan.proposals:
        ways.append(f"fewer than {plan.max_rollouts} rollouts (--max-rollouts), or a deadline (--max-time)")
    return [f"Faster: {'; '.join(ways)}. Ctrl-C loses nothing: the run can be resumed."]


@contextmanager
def telling(journal: Journal, setup: Setup, plan: Planned) -> Iterator[None]:
    """The words go to the listener alone: they are of no use once the run has ended."""
    workers, listener = setup.workers, setup.caller.listener
    first = threading.Lock()

    def tell(rollout_seconds: float, sentence: str) -> None:
        seconds = expected_seconds(plan, rollout_seconds, workers)
        if seconds >= WORTH_TELLING:
            listener(Noted(" ".join([sentence.format(duration(seconds)), *advice(setup, plan, seconds)])))

    def hear(event: Event) -> None:
        if isinstance(event, RolledOut) and first.acquire(blocking=False):
            timer.cancel()
            taken = event.ended - event.started
            tell(taken, f"The first rollout took {duration(taken)}, so the whole budget takes about {{}}.")

    waiting = f"No rollout has ended after {duration(FIRST_WORD)}, so the whole budget takes {{}} or more."
    timer = threading.Timer(FIRST_WORD, tell, (FIRST_WORD, waiting))
    if not journal.count(RolledOut):
        journal.listeners.append(hear)
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
