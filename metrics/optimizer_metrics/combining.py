"""Makes one metric of several."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import isawaitable
from itertools import count
from typing import Any, NamedTuple

from optimizer import Rollout, Score, Task, UsageError
from optimizer_metrics.metric import Metric

AnyMetric = Callable[[Task, Rollout], Any]
Weighted = AnyMetric | tuple[AnyMetric, float]


class _Part(NamedTuple):
    name: str
    metric: AnyMetric
    weight: float


def combine(
    *parts: Weighted, gates: Sequence[AnyMetric] | Mapping[str, AnyMetric] = (), **named: Weighted
) -> Metric:
    """The weighted mean of `parts`, each a metric or `(metric, weight)`, or 0 unless every gate scores 1.

    Gates run first and in order, so a cheap one saves the cost of a judge. Each metric or gate that ran is a
    part of the score, under its keyword, its key in `gates`, or else its function's name.
    """
    named_gates = dict(gates) if isinstance(gates, Mapping) else {}
    other_gates = [] if isinstance(gates, Mapping) else [gates] if callable(gates) else gates
    if twice := named_gates.keys() & named.keys():
        raise UsageError(f'combine(): "{min(twice)}" names both a gate and a metric. Rename one.')
    taken = {*named_gates, *named}
    required = [_part(gate, name, taken) for name, gate in named_gates.items()]
    required += [_part(gate, "", taken) for gate in other_gates]
    weighted = [_part(part, "", taken) for part in parts]
    weighted += [_part(part, name, taken) for name, part in named.items()]
    if not weighted and not required:
        raise UsageError("combine() needs at least one metric or gate.")

    def combined(task: Task, rollout: Rollout) -> Score:
        scores: dict[str, Score] = {}

        def whole(value: float, feedback: str) -> Score:
            return _with_parts(Score(value, feedback), scores, [gate.name for gate in required])

        for gate in required:
            score = scores[gate.name] = _score(gate, task, rollout)
            if score.value < 1:
                return whole(0.0, f"Failed {gate.name}, which must pass. {score.feedback}".strip())
        if not weighted:
            return whole(1.0, "Passed every gate.")
        scores |= {part.name: _score(part, task, rollout) for part in weighted}
        total = math.fsum(part.weight * scores[part.name].value for part in weighted)
        # Feedback may be cut short for the reflector, so the greatest loss comes first.
        by_loss = sorted(weighted, key=lambda part: part.weight * (1 - scores[part.name].value), reverse=True)
        lines = [f"{name} {scores[name].value:.2g}: {scores[name].feedback}" for name, *_ in by_loss]
        feedback = "\n".join(line.strip(": ") for line in lines)
        return whole(total / math.fsum(part.weight for part in weighted), feedback)

    return combined


def _part(given: Weighted, name: str, taken: set[str]) -> _Part:
    """Without a name, it takes its function's: `judge`, then `judge_2`."""
    pair = given if isinstance(given, tuple) else (given, 1.0)
    if len(pair) != 2 or not callable(pair[0]):
        raise UsageError(f"combine() takes metrics and (metric, weight) pairs, not {given!r}.")
    metric, weight = pair
    if not name:
        name = stem = getattr(getattr(metric, "func", metric), "__name__", type(metric).__name__).strip("<>")
        numbers = count(2)
        while name in taken:
            name = f"{stem}_{next(numbers)}"
        taken.add(name)
    if not (isinstance(weight, int | float) and 0 < weight < math.inf):
        raise UsageError(f"combine(): the weight of {name} must be above 0, not {weight!r}.")
    return _Part(name, metric, weight)


def _score(part: _Part, task: Task, rollout: Rollout) -> Score:
    given = part.metric(task, rollout)
    if isawaitable(given):
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:  # This thread may be running an event loop already.
            given = pool.submit(asyncio.run, given).result()  # type: ignore[arg-type]
    score = given if isinstance(given, Score) else Score(given)
    if not (hasattr(score.value, "__float__") and 0 <= float(score.value) <= 1):
        raise UsageError(
            f"{part.name} returned {score.value!r}. Return a number from 0 to 1, a bool or a Score."
        )
    return replace(score, value=float(score.value))


def _with_parts(whole: Score, scores: Mapping[str, Score], gates: Sequence[str]) -> Score:
    """A metric's own parts follow it as `metric.part`, and its own gates stay gates."""
    parts = {}
    all_gates = [name for name in gates if name in scores]
    for name, score in scores.items():
        parts[name] = float(score.value == 1) if name in gates else score.value
        parts |= {f"{name}.{inner}": value for inner, value in score.parts.items()}
        all_gates += [f"{name}.{inner}" for inner in score.gates]
    return replace(whole, parts=parts, gates=tuple(all_gates))
