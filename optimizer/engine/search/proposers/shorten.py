"""The move that has the reflector write a text which does as well for less."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from optimizer.core.values import Target
from optimizer.engine.search.leads import Costs
from optimizer.engine.search.proposers.writer import Writer
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt

AIMS = (0.5, None, 0.8)
"""A new text's length, as a share of the current one. Each setback moves on to the next aim.

None lets the text grow, since a sentence that asks for brief replies may save more than it costs.
"""
SHOWN = 4


class Shorten:
    def __init__(self, targets: Sequence[Target], writer: Writer, race: Race, costs: Costs) -> None:
        self.targets = targets
        self.writer = writer
        self.race = race
        self.costs = costs
        self._setbacks: Counter[str] = Counter()

    def turn(self) -> Attempt:
        parent = self.race.best
        hopeful = [target for target in self.targets if self._setbacks[target.name] < len(AIMS)]
        if not hopeful:
            return Attempt(parent)
        target = max(hopeful, key=lambda target: len(parent.values[target.name]))
        training = self.race.training
        training.draw(parent, max(SHOWN - len(training.seen(parent)), 0))
        dearest = sorted(training.seen(parent), key=lambda case: -self.costs.of(parent, case))[:SHOWN]
        given = self.writer.input(parent, target, self.race.evaluator.records(parent, dearest))
        aim = AIMS[self._setbacks[target.name]]
        max_length = min(int(aim * len(given.current)), given.max_length) if aim else given.max_length
        given = replace(given, minimize=self.costs.measure, max_length=max_length)
        attempt = Attempt(parent)
        for child in self.writer.children(parent, [given]):
            self.race.enter(child)
            attempt = Attempt(parent, child, won=child is self.race.best)
            self.writer.learn(child, parent, None if attempt.won else "did worse, or saved nothing")
        if not attempt.won:
            self._setbacks[target.name] += 1
        return attempt
