"""The gain by people's labels, from the judge's scores on all pairs and labels on a random sample of them.

This is prediction-powered inference with power tuning (PPI++, arXiv 2311.01453): the judge's gain, times a
weight, plus what the labelled pairs show that to be off by. The weight is the slope of the labels on the
judge's scores, so a judge that tells nothing counts for nothing, and no bias of the judge's can carry over.

For small samples, the imagined win and loss of `interval` join the labelled pairs, as ones that the judge
missed. With every pair labelled, this is that very interval on the labels.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from optimizer.engine.verdict.interval import imagined_pairs, quantile
from optimizer.engine.verdict.neighbours import design_effect
from optimizer.engine.verdict.sequential import ALPHA, tails

USUAL_SAMPLE = 50
"""Pairs: about half an hour of labelling."""
EARLY_LOOKS = {10: 0.01, 20: 0.03, 30: 0.06, USUAL_SAMPLE: 0.7}
"""The labelled pairs at each look, and its share of the chance of a false verdict. Later looks double the
pairs, and share the rest. All are fixed beforehand, so it does not matter when people stop or go on."""
MOST_SKIPPED = 0.2
"""Of a look's pairs."""


@dataclass(frozen=True)
class Draw:
    """One pair of the sample, as the challenger's lead on it."""

    group: Hashable
    judged: float
    least: float
    """By people's labels. It is below `most` while one is missing."""
    most: float
    words: frozenset[str] = frozenset()

    @property
    def is_labelled(self) -> bool:
        return self.least == self.most

    @property
    def likely(self) -> float:
        return min(self.most, max(self.least, self.judged))


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float
    sampled: int
    """The pairs of the look that it is from."""


def looks(pairs: int) -> dict[int, float]:
    """The last is at all the pairs."""
    early = {size: share for size, share in EARLY_LOOKS.items() if size < pairs}
    doublings = range(1, math.ceil(math.log2(pairs / USUAL_SAMPLE)))
    later = [*(USUAL_SAMPLE * 2**times for times in doublings), pairs]
    return early | dict.fromkeys(later, (1 - sum(early.values())) / len(later))


def correct(draws: Sequence[Draw], tail: float = ALPHA, *, rare_losses: bool = False) -> Estimate | None:
    """At the last look that the labels reach, or None before the first. `draws` are in the sample's order.

    A look takes the first so many pairs, whichever were labelled, and allows for the worst and the best that
    a skipped one could be. The looks' intervals hold all at once, so among those with gaps the narrowest is
    taken. `tail` is that of the test's own last look, since the judge's scores decided where it stopped.
    """
    shares = looks(len(draws))
    reached: list[tuple[int, float]] = []
    for size, its_tail in zip(shares, tails(tuple(shares), tail, 0, tuple(shares.values())), strict=True):
        skipped = sum(not draw.is_labelled for draw in draws[:size])
        if not skipped:
            reached.clear()
        if skipped <= MOST_SKIPPED * size:
            reached.append((size, its_tail))
    estimates = (_at_look(draws, size, its_tail, rare_losses) for size, its_tail in reached)
    return min(estimates, key=lambda estimate: estimate.high - estimate.low, default=None)


def _at_look(draws: Sequence[Draw], size: int, tail: float, rare_losses: bool) -> Estimate:
    words = {draw.group: draw.words for draw in draws}
    predicted = _by_group(draws, attrgetter("judged"))
    judged = _by_group(draws[:size], attrgetter("judged"))
    imagined = imagined_pairs(tail, rare_losses)

    def estimate(lead: str) -> tuple[float, float, float]:
        return _powered(predicted, judged, _by_group(draws[:size], attrgetter(lead)), words, imagined, tail)

    mean, low, high = estimate("likely")
    if not all(draw.is_labelled for draw in draws[:size]):
        low, high = min(low, estimate("least")[1]), max(high, estimate("most")[2])
    mean = min(1.0, max(-1.0, mean))
    return Estimate(round(mean, 9), max(-1.0, min(low, mean)), min(1.0, max(high, mean)), size)


ByGroup = dict[Hashable, float]
Words = dict[Hashable, frozenset[str]]


def _powered(
    predicted: ByGroup, judged: ByGroup, labelled: ByGroup, words: Words, imagined: float, tail: float
) -> tuple[float, float, float]:
    """The mean and its interval. `predicted` is the judge's lead on all pairs, `judged` on the labelled."""
    whole = [*(predicted[group] for group in labelled), 0.0, 0.0]
    by_judge = [*(judged[group] for group in labelled), 0.0, 0.0]
    by_people = [*labelled.values(), 1.0, -1.0]
    weights = [1.0] * len(labelled) + [imagined] * 2
    everywhere = [*predicted.values(), 0.0, 0.0]
    all_weights = [1.0] * len(predicted) + [imagined] * 2

    spread = _covariance(by_judge, by_judge, weights)
    power = min(1.0, max(0.0, _covariance(by_judge, by_people, weights) / spread)) if spread else 0.0
    errors = [people - power * judge for people, judge in zip(by_people, by_judge, strict=True)]
    mean = power * fmean(predicted.values()) + fmean(errors[:-2])
    centre = power * fmean(everywhere, all_weights) + fmean(errors, weights)

    of_judge = power**2 * _covariance(everywhere, everywhere, all_weights)
    of_errors = _covariance(errors, errors, weights)
    # The labelled pairs are among those that the judge scored, so the two terms vary together.
    together = 2 * power * _covariance(whole, errors, weights)
    variance = of_errors / sum(weights) + max(0.0, of_judge + together) / sum(all_weights)
    variance += of_judge * _alike(words, predicted)
    variance += of_errors * _alike(words, dict(zip(labelled, errors[:-2], strict=True)))
    reach = quantile(sum(weights) - 1, tail) * math.sqrt(variance)
    return mean, centre - reach, centre + reach


def _covariance(ones: Sequence[float], others: Sequence[float], weights: Sequence[float]) -> float:
    products = [one * other for one, other in zip(ones, others, strict=True)]
    return fmean(products, weights) - fmean(ones, weights) * fmean(others, weights)


def _alike(words: Words, leads: ByGroup) -> float:
    """What tasks that read alike and fare alike add to a mean's variance, as a share of one task's."""
    return (design_effect([words[group] for group in leads], list(leads.values())) - 1) / len(leads)


def _by_group(draws: Iterable[Draw], lead: Callable[[Draw], float]) -> ByGroup:
    leads: dict[Hashable, list[float]] = {}
    for draw in draws:
        leads.setdefault(draw.group, []).append(lead(draw))
    return {group: fmean(own) for group, own in leads.items()}
