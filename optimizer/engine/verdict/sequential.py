"""A group-sequential design: a test may look at its pairs several times, and err no more often for it.

This is Lan and DeMets's method with a linear spending function: the chance of a false verdict is spent in
proportion to the pairs that have been run. Each look's bound is found by Armitage's recursive integration.
The intervals that they give are Jennison and Turnbull's repeated confidence intervals.
"""

import math
from functools import cache
from itertools import pairwise
from statistics import NormalDist

ALPHA = 0.025
"""The chance that a first test confirms what is not so: one tail of a 95% interval."""
MOST_LOOKS = 5
SMALLEST_LOOK = 16
LEAST_PLANNED_SHARE = 0.5
"""Of the chance of a false verdict, however much longer than planned a test may go on."""

_GRID = 400
_FAR = 8.0
"""Standard deviations beyond which nothing happens."""
_BISECTIONS = 30


def alpha_after(failed_tests: int) -> float:
    """The tests that follow a failed one share a second ALPHA, so that any number of them stay within 5%."""
    return ALPHA / (failed_tests * (failed_tests + 1)) if failed_tests else ALPHA


def look_sizes(total: int, smallest: int = SMALLEST_LOOK) -> tuple[int, ...]:
    """How many of the total have been run at each look."""
    looks = max(1, min(MOST_LOOKS, total // smallest))
    return tuple(round(total * look / looks) for look in range(1, looks + 1))


def later_sizes(planned: int, total: int) -> tuple[int, ...]:
    """The looks of a test that goes on past its planned size. Each about doubles the pairs."""
    looks = max(1, round(math.log2(total / planned))) if total > planned else 0
    return tuple(round(planned * (total / planned) ** (look / looks)) for look in range(1, looks + 1))


def spending(planned: tuple[int, ...], later: tuple[int, ...] = ()) -> tuple[float, ...]:
    """Each look's share of the chance of a false verdict."""
    share = max(LEAST_PLANNED_SHARE, planned[-1] / later[-1]) if later else 1.0
    shares = [share * (size - before) / planned[-1] for before, size in pairwise((0, *planned))]
    return (*shares, *((1 - share) / len(later) for _ in later))


@cache
def tails(
    sizes: tuple[int, ...], alpha: float = ALPHA, earlier: int = 0, shares: tuple[float, ...] = ()
) -> tuple[float, ...]:
    """The tail probability of each look's interval. `earlier` pairs count at every look, beside `sizes`."""
    if len(sizes) == 1:
        return (alpha,)
    import numpy as np
    from scipy.special import ndtr

    # The chance of each value of the running sum, among the paths that have crossed no bound yet.
    sums, chances = np.zeros(1), np.ones(1)
    found = []
    for look, (size, share) in enumerate(zip(sizes, shares or spending(sizes), strict=True)):
        added = size - (sizes[look - 1] if look else 0)
        step = math.sqrt(added if look else added + earlier)
        scale = math.sqrt(earlier + size)
        low, high = 0.0, _FAR * scale
        for _ in range(_BISECTIONS):
            bound = (low + high) / 2
            crossing = chances @ ndtr((sums - bound) / step)
            low, high = (bound, high) if crossing > alpha * share else (low, bound)
        found.append(NormalDist().cdf(-bound / scale))
        edges = np.linspace(-_FAR * scale, bound, _GRID + 1)
        chances = np.diff(ndtr((edges[:, None] - sums) / step) @ chances)
        sums = (edges[1:] + edges[:-1]) / 2
    return tuple(found)
