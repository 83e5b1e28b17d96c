"""The gain of one candidate over another, with an interval that holds for few tasks and 0/1 scores.

This is Bonett and Price's adjusted interval for paired proportions, extended to graded scores: one
imagined win and one imagined loss, each as large as the spread of the scores, join the observed
differences, and Student's t replaces the normal quantile. A streak of three wins therefore proves nothing.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist, fmean

from optimizer.engine.journal.events import Evidence, Gain, Saving
from optimizer.engine.scoring.costs import Measure
from optimizer.engine.verdict.neighbours import design_effect
from optimizer.engine.verdict.sequential import ALPHA

Pairs = Mapping[str, Sequence[tuple[float, float]]]
"""For each task or group, the baseline's and the challenger's score, or cost, in each of its pairs."""

LEAST_SPREAD = 0.25
_FURTHEST = 10.0
"""In the logarithm of a ratio. Two pairs at an early look may reach further than a float does."""


def gain(
    pairs: Pairs, evidence: Evidence, tail: float = ALPHA, *, rare_losses: bool = False, effect: float = 1.0
) -> Gain:
    """With `rare_losses`, the interval must rule out a small loss that few pairs or none would show.

    It then imagines as many wins and losses as Agresti and Coull's does: about two of each, not one.
    `effect` is the design effect: how many of the tasks count as one.
    """
    imagined = imagined_pairs(tail, rare_losses)
    scores = [score for own in pairs.values() for pair in own for score in pair]
    spread = 1.0 if rare_losses else max(max(scores) - min(scores) or 1.0, LEAST_SPREAD)
    by_task = [[after - before for before, after in own] for own in pairs.values()]
    if evidence == "held_out" or min(map(len, by_task)) < 2:
        # The tasks stand for others like them, so a task counts once however often it was repeated.
        strata = [[fmean(differences) for differences in by_task]]
    else:
        # The claim is about these very tasks, so only the variation between repeats is noise.
        # A group weighs as much as any other, however many rows it has.
        usual = fmean(map(len, by_task))
        strata = [[difference * (usual / len(own)) for difference in own] for own in by_task]
    observed = sum(map(len, strata)) / effect
    count = observed + 2 * imagined
    mean = fmean(map(fmean, by_task))
    centre = mean * observed / count
    squares = sum(map(_squares, strata)) / effect + observed * (mean - centre) ** 2
    squares += imagined * ((spread - centre) ** 2 + (spread + centre) ** 2)
    reach = quantile(count - len(strata), tail) * math.sqrt(squares) / count
    low = max(-1.0, min(centre - reach, mean))
    high = min(1.0, max(centre + reach, mean))
    return Gain(round(mean, 9), low, high, len(pairs), min(map(len, by_task)))


def imagined_pairs(tail: float, rare_losses: bool) -> float:
    """How many wins join the observed pairs, and as many losses."""
    return NormalDist().inv_cdf(tail) ** 2 / 2 if rare_losses else 1.0


def saving(
    costs: Pairs,
    evidence: Evidence,
    of: Measure,
    tail: float = ALPHA,
    words: Sequence[frozenset[str]] | None = None,
) -> Saving | None:
    """One less the ratio of the mean costs. None if the baseline cost nothing.

    The interval is the delta method's for the ratio's logarithm, which treats both sides alike. Costs are
    skewed, and a sample tends to lack their dearest cases, so two imagined pairs join the observed ones: each
    as far out as the furthest of those, one on either side. Given each task's `words`, those that read alike
    and saved alike count for less.
    """
    if evidence == "held_out":
        units = [means(own) for own in costs.values()]
    else:
        units = [pair for own in costs.values() for pair in own]
    before, after = means(units)
    if not before:
        return None
    ratio = after / before
    mean = round(1 - ratio, 9)
    if len(units) < 2:
        return Saving(mean, min(mean, -1.0), 1.0, of, before, after)
    shares = [ours / after - theirs / before for theirs, ours in units] if after else [0.0]
    squares = [share**2 for share in shares]
    effect = design_effect(words, shares) if words and after else 1.0
    error = math.sqrt((effect * sum(squares) + 2 * max(squares)) / (len(units) * (len(units) - 1)))
    reach = math.exp(min(quantile(len(units) - 1, tail) * error, _FURTHEST))
    return Saving(mean, round(1 - ratio * reach, 9), round(1 - ratio / reach, 9), of, before, after)


def means(pairs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return fmean(before for before, _ in pairs), fmean(after for _, after in pairs)


def quantile(freedom: float, tail: float) -> float:
    """Of Student's t, with `tail` above it."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - tail))


def _squares(values: Sequence[float]) -> float:
    middle = fmean(values)
    return sum((value - middle) ** 2 for value in values)
