"""The move that finds how far a number can be turned towards its cheaper end. It asks no model.

A cost mostly rises or falls with a number, so a value that is dearer rules out all beyond it.
"""

from collections.abc import Sequence

from optimizer.core.values import Target
from optimizer.engine.search.leads import Costs
from optimizer.engine.search.proposers.tune import Tune, rounded
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt

STEPS = 4


class Bisect:
    """Each number has one turn. The later turns go to TPE, for choices and for settings that act together."""

    def __init__(self, targets: Sequence[Target], race: Race, costs: Costs) -> None:
        self.targets = targets
        self.race = race
        self.costs = costs
        self.evaluator = race.evaluator
        self._numbers = [each for each in targets if each.kind in ("int", "float") and not each.choices]
        self._tune = Tune(targets, race)

    def turn(self) -> Attempt:
        if not self._numbers:
            return self._tune.turn()
        target, parent = self._numbers.pop(0), self.race.best
        beyond = target.kind == "int"  # Or halving would never reach the range's own ends.
        if not self._saves_towards(target, (target.low or 0) - beyond):
            self._saves_towards(target, (target.high or 0) + beyond)
        best = self.race.best
        return Attempt(parent) if best is parent else Attempt(parent, best, won=True)

    def _saves_towards(self, target: Target, limit: float) -> bool:
        """Try the value halfway to the limit. One that saves, but scores worse, is the new limit."""
        has_saved = False
        for _ in range(STEPS):
            parent = self.race.best
            value = rounded(target, (parent.values[target.name] + limit) / 2)
            values = parent.values | {target.name: value}
            if value == limit or self.evaluator.find(values):
                break
            child = self.evaluator.add(values, [parent], "bisected")
            self.race.enter(child)
            if child is not self.race.best:
                saving = self.costs.saving(child, parent)
                if saving.mean <= saving.error:
                    break
                limit = value
            has_saved = True
        return has_saved
