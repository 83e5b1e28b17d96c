"""`--fail-if-worse`: whether B is worse on these very tasks, which is told by repeating those that differ.

The interval asks about other tasks like them, and so takes four sure breaks among twenty for bad luck in the
choice of tasks. Here only the rollouts are luck. If nothing has changed, each new pair that differs is as
likely to go to A as to B, whichever tasks were chosen for it. So the odds against that are a martingale, and
by Ville's inequality they ever reach 1 / ALPHA with a chance of at most ALPHA, however often we look.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from optimizer.engine.journal.events import Gate, Repeated
from optimizer.engine.verdict.interval import means
from optimizer.engine.verdict.sequential import ALPHA

Scores = Mapping[str, Sequence[tuple[float, float]]]
"""For each task, A's and B's score in each of its pairs."""

MOST_ROUNDS = 20
FEWEST_ROUNDS = 3
"""After these, a B that has won more pairs than it has lost passes."""
LOSING_SHARES = (0.6, 0.75, 0.9, 1.0)
"""Of the pairs that differ, for the worse programs that an unchanged one is weighed against."""


def decide(first: Scores, repeat: Callable[[list[str], int], Scores], weights: Mapping[str, float]) -> Gate:
    """`repeat` runs one more pair of some tasks, and is told the round's number."""
    new: dict[str, list[tuple[float, float]]] = {task: [] for task in first if _differences(first[task])}
    lost = won = 0
    passed = True
    for number in range(MOST_ROUNDS):
        seen = {task: _differences([*first[task], *new[task]]) for task in new}
        # A task that has gone both ways is noise, which would cost rollouts and hide the rest.
        one_way = [task for task in new if max(seen[task]) < 0 or min(seen[task]) > 0]
        if not any(seen[task][0] < 0 for task in one_way) or (number >= FEWEST_ROUNDS and won > lost):
            break
        for task, pairs in repeat(one_way, number).items():
            new[task] += pairs
            lost += sum(difference < 0 for difference in _differences(pairs))
            won += sum(difference > 0 for difference in _differences(pairs))
        if _is_beyond_chance(lost, won) and _net_gain(first, new, weights) < 0:
            passed = False
            break
    repeated = [Repeated(task, *means(pairs), len(pairs)) for task, pairs in new.items() if pairs]
    return Gate(passed, lost, won, tuple(sorted(repeated, key=lambda task: task.b - task.a)))


def _differences(pairs: Sequence[tuple[float, float]]) -> list[float]:
    return [b - a for a, b in pairs if round(b - a, 9)]


def _is_beyond_chance(lost: int, won: int) -> bool:
    def log_odds(share: float) -> float:
        if share == 1:
            return -math.inf if won else lost * math.log(2)
        return lost * math.log(2 * share) + won * math.log(2 * (1 - share))

    return fmean(math.exp(min(log_odds(share), 100)) for share in LOSING_SHARES) >= 1 / ALPHA


def _net_gain(first: Scores, new: Scores, weights: Mapping[str, float]) -> float:
    """A sure break is always repeated, and a task that B gets right now and then only when it did.

    Counting the pairs that differ alone makes up for that, so many small gains still outweigh one break.
    """
    total = 0.0
    for task, pairs in new.items():
        differing = len(_differences(first[task])) / len(first[task])
        total += weights[task] * differing * fmean(_differences([*first[task], *pairs]))
    return total
