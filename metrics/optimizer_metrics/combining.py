"""Makes one metric of several."""

import math
from collections.abc import Callable, Sequence
from inspect import isawaitable
from typing import Any, NamedTuple

from optimizer import Rollout, Score, Task, UsageError
from optimizer_metrics.metric import Metric

Part = Callable[[Task, Rollout], Any]


class _Scored(NamedTuple):
    name: str
    weight: float
    score: Score


def combine(*parts: Part | tuple[Part, float], gates: Sequence[Part] = ()) -> Metric:
    """The weighted mean of `parts`, each a metric or `(metric, weight)`, or 0 unless every gate scores 1.

    Gates run first and in order, so a cheap one saves the cost of a judge.
    """
    weighted = [each if isinstance(each, tuple) else (each, 1.0) for each in parts]
    gates = [gates] if callable(gates) else list(gates)
    if not weighted and not gates:
        raise UsageError("combine() needs at least one metric or gate.")
    for pair in (*weighted, *((gate, 1) for gate in gates)):
        if len(pair) != 2 or not callable(pair[0]):
            raise UsageError(f"combine() takes metrics and (metric, weight) pairs, not {pair!r}.")
        if not (isinstance(pair[1], int | float) and 0 < pair[1] < math.inf):
            raise UsageError(f"combine(): the weight of {_name(pair[0])} must be above 0, not {pair[1]!r}.")

    def combined(task: Task, rollout: Rollout) -> Score:
        for gate in gates:
            if (score := _score(gate, task, rollout)).value < 1:
                return Score(0.0, f"Failed {_name(gate)}, which must pass. {score.feedback}".strip())
        if not weighted:
            return Score(1.0, "Passed every gate.")
        scored = [
            _Scored(_name(metric), weight, _score(metric, task, rollout)) for metric, weight in weighted
        ]
        total = math.fsum(part.weight * part.score.value for part in scored)
        # Feedback may be cut short for the reflector, so the greatest loss comes first.
        scored.sort(key=lambda part: part.weight * (1 - part.score.value), reverse=True)
        lines = [f"{part.name} {part.score.value:.2g}: {part.score.feedback}".strip(": ") for part in scored]
        return Score(total / math.fsum(part.weight for part in scored), "\n".join(lines))

    return combined


def _name(metric: Part) -> str:
    return getattr(getattr(metric, "func", metric), "__name__", type(metric).__name__)


def _score(metric: Part, task: Task, rollout: Rollout) -> Score:
    given = metric(task, rollout)
    if isawaitable(given):
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:  # This thread may be running an event loop already.
            given = pool.submit(asyncio.run, given).result()  # type: ignore[arg-type]
    score = given if isinstance(given, Score) else Score(given)
    if not (hasattr(score.value, "__float__") and 0 <= float(score.value) <= 1):
        raise UsageError(
            f"{_name(metric)} returned {score.value!r}. Return a number from 0 to 1, a bool or a Score."
        )
    return Score(float(score.value), score.feedback)
