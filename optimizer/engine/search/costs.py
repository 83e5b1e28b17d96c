"""What each candidate's rollouts cost, in a run that seeks a saving."""

from statistics import fmean

from optimizer.engine.scoring.costs import Measure, cost_of
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator
from optimizer.engine.search.leads import Lead, shared


class Costs:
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
