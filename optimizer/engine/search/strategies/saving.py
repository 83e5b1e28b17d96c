"""The race under --minimize: the best is the cheapest candidate that is no worse than the baseline."""

from optimizer.engine.scoring.evaluator import Candidate
from optimizer.engine.search.leads import EQUAL, Costs, lead, shared
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.training import Training

TOLERATED = 0.5
"""The share of the margin that a candidate may lose. The final test needs the rest for its interval."""
SURE = 1.0
"""In standard errors."""
PROBE = 8
"""Cases on which a candidate must show a saving before more are spent on its score."""


class SavingRace(Race):
    """After a move to another model, it is an ordinary race until the best equals the baseline."""

    costs: Costs

    def __init__(
        self, training: Training, origin: Candidate, best: Candidate, costs: Costs, margin: float
    ) -> None:
        super().__init__(training, origin, best, costs, lazy=False)
        self.margin = margin
        self._no_worse = {self.baseline: True}

    def minimizing(self) -> bool:
        return self._is_no_worse(self.best)

    def perfect(self) -> bool:
        return not self.minimizing() and super().perfect()

    def enter(self, candidate: Candidate) -> None:
        if candidate in self.kept:
            return
        if not self.minimizing():
            super().enter(candidate)
            return
        self.evaluator.run([candidate, self.best], self.cases[:PROBE], "val")
        won = self._saves(candidate, sure=0) and self._is_no_worse(candidate) and self._saves(candidate, SURE)
        won = won and self._keeps_the_move(candidate) and self.keeps_gates(candidate, self.best)
        self.judge(candidate, best=won, kept=won)

    def gain(self, child: Candidate, parent: Candidate) -> float:
        """The share that it saves, less one for each margin of score that it loses."""
        if not self.minimizing():
            return super().gain(child, parent)
        saved = self.costs.saving(child, parent).mean / (self.costs.mean(parent) or 1)
        lost = 0 if child is self.best else max(-lead(child, parent, shared(child, parent)).mean, 0)
        return saved - lost / self.margin

    def _too_dear(self, candidate: Candidate) -> bool:
        """What catching up adds may be cut again afterwards."""
        return False

    def _saves(self, candidate: Candidate, sure: float) -> bool:
        saving = self.costs.saving(candidate, self.best)
        return saving.mean > sure * saving.error

    def _keeps_the_move(self, candidate: Candidate) -> bool:
        """A move that has caught up has a saving to lose, so a further cut gets no benefit of the doubt."""
        if self.origin is self.baseline:
            return True
        self.evaluator.run([candidate, self.best], self.cases, "val")
        ahead = lead(candidate, self.baseline, shared(candidate, self.baseline))
        is_safe = ahead.mean + TOLERATED * self.margin > SURE * ahead.error
        return is_safe or lead(candidate, self.best, self.cases).mean > -EQUAL

    def _is_no_worse(self, candidate: Candidate) -> bool:
        """Each candidate meets the baseline, not its parent, so that small losses cannot add up."""
        if candidate not in self._no_worse:
            for cases in self.heats():
                ahead, error = self.heat_lead(candidate, self.baseline, cases)
                slack = ahead + TOLERATED * self.margin
                if abs(slack) > SURE * error:
                    break
                # If the budget ends here, a doubtful saving is more worth testing than none.
                if self.best is self.baseline:
                    self.leader = candidate if slack > 0 else None
            self._no_worse[candidate] = slack > -EQUAL
        return self._no_worse[candidate]
