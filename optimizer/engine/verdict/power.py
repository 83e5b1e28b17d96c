"""How many pairs a final test needs, and what a given number of them can confirm."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from statistics import NormalDist

from optimizer.engine.verdict.interval import gain, quantile
from optimizer.engine.verdict.sequential import ALPHA, SMALLEST_LOOK, look_sizes, tails

FEWEST_PAIRS = 5
"""Four wins out of four confirm nothing."""
MOST_PAIRS = 10**8
LIKELY = NormalDist().inv_cdf(0.8)
"""The standard errors by which a true gain must clear the bound, to be confirmed four times in five."""
NOISIEST = 0.5
"""The variance of a pair's difference where both sides toss fair coins of their own."""
USUAL_DISAGREEMENT = 0.13
"""The share of tasks on which a cheaper candidate of equal score is expected to differ from the baseline."""


def detectable(pairs: int, alpha: float = ALPHA) -> float | None:
    """The smallest gain that is likely to be confirmed, even in noisy scores. None if no gain can be."""
    return min(1.0, _reach(pairs, NOISIEST, alpha)) if pairs >= FEWEST_PAIRS else None


@cache
def pairs_to_detect(gain: float) -> int:
    return _least(lambda pairs: _reach(pairs, NOISIEST) <= gain)


@cache
def pairs_for_margin(margin: float) -> int:
    """To make it likely that a candidate of equal score is confirmed."""
    likely = _least(lambda pairs: _reach(pairs, USUAL_DISAGREEMENT) <= margin)
    return max(likely, 2 * fewest_for_margin(margin))


@cache
def fewest_for_margin(margin: float) -> int:
    """To confirm the margin if no pair disagrees."""

    def confirms(pairs: int) -> bool:
        return gain({"": [(1.0, 1.0)] * pairs}, "repeats", rare_losses=True).low > -margin

    return _least(confirms)


def smallest_look(margin: float | None) -> int:
    return SMALLEST_LOOK if margin is None else max(SMALLEST_LOOK, fewest_for_margin(margin))


def more_pairs(done: int, lead: float, error: float, alpha: float) -> int:
    """How many more would likely confirm a lead, if it is as large as `done` pairs of that error show."""
    deviation = error * math.sqrt(done)

    def settles(more: int) -> bool:
        total = done + more
        bound = quantile(total, tails(look_sizes(more), alpha)[-1])
        return lead * math.sqrt(total) / deviation >= bound + LIKELY * math.sqrt(more / total)

    return _least(settles)


def _reach(pairs: int, variance: float, alpha: float = ALPHA) -> float:
    bound = quantile(pairs + 1, tails(look_sizes(pairs), alpha)[-1])
    return (bound + LIKELY) * math.sqrt(variance / pairs)


def _least(enough: Callable[[int], bool]) -> int:
    most = FEWEST_PAIRS
    while most < MOST_PAIRS and not enough(most):
        most *= 2
    return bisect_left(range(most), True, lo=max(FEWEST_PAIRS, most // 2), key=enough)
