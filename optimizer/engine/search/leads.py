"""How far one candidate is ahead of another, on cases that both have met."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from optimizer.engine.scoring.evaluator import Candidate, Case

EQUAL = 1e-9


class Lead(NamedTuple):
    mean: float
    error: float
    """The mean's standard error, which one imagined disagreement keeps above zero."""

    @classmethod
    def of(cls, differences: Sequence[float]) -> "Lead":
        mean = fmean(differences)
        imagined = max(map(abs, differences)) or 1.0
        squares = sum((difference - mean) ** 2 for difference in differences) + imagined**2
        return cls(mean, math.sqrt(squares) / len(differences))


def shared(candidate: Candidate, other: Candidate) -> list[Case]:
    return [case for case in candidate.scores if case in other.scores]


def lead(candidate: Candidate, other: Candidate, cases: Sequence[Case]) -> Lead:
    return Lead.of([candidate.scores[case] - other.scores[case] for case in cases])


def beats(candidate: Candidate, other: Candidate, cases: Sequence[Case]) -> bool:
    """Whether it scored more on the cases, or the same with a shorter text."""
    ahead = lead(candidate, other, cases).mean
    tied = abs(ahead) <= EQUAL
    return candidate.length < other.length if tied else ahead > 0
