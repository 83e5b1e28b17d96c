"""How far one candidate is ahead of another, in score or in cost, on cases that both have met."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from optimizer.engine.scoring.costs import Measure, cost_of
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator

EQUAL = 1e-9
UNLIKELY = 0.05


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


def gate_failed_more(candidate: Candidate, other: Candidate) -> str | None:
    """A gate that it fails more often. Where the other fails it too, that must be by a standard error."""
    cases = shared(candidate, other)
    for gate, failed in candidate.failed_gates.items():
        theirs = other.failed_gates.get(gate, set())
        more = Lead.of([(case in failed) - (case in theirs) for case in cases] or [0])
        if more.mean > (0 if theirs.isdisjoint(cases) else more.error):
            return gate
        # Of many candidates, one passes the few cases that both have met. Its other cases tell too.
        chance_of_no_failure = (1 - len(failed) / len(candidate.scores)) ** len(other.scores)
        if not theirs and chance_of_no_failure < UNLIKELY:
            return gate
    return None


class Costs:
    """What each candidate's rollouts cost, in a run that seeks a saving."""

    def __init__(self, evaluator: Evaluator, measure: Measure) -> None:
        self._evaluator = evaluator
        self.measure = measure
        self._known: dict[tuple[Candidate, Case], float] = {}

    def mean(self, candidate: Candidate) -> float:
        return fmean(self.of(candidate, case) for case in candidate.scores)

    def saving(self, candidate: Candidate, other: Candidate) -> Lead:
        """How much less than the other it costs, on the cases that both have met."""
        return Lead.of([self.of(other, case) - self.of(candidate, case) for case in shared(candidate, other)])

    def of(self, candidate: Candidate, case: Case) -> float:
        if (candidate, case) not in self._known:
            (record,) = self._evaluator.records(candidate, [case])
            self._known[candidate, case] = cost_of(record, self.measure)
        return self._known[candidate, case]
