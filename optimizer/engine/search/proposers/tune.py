"""The move that changes numbers and choices: Optuna's TPE suggests them, and they are raced."""

import math
from collections.abc import Sequence
from typing import Any

from optimizer.core.values import Target, Values
from optimizer.engine.scoring.evaluator import Candidate, derive_seed
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt, differ

TRIES = 12
"""Suggestions that may turn out to have been tried, before a turn is given up."""
SPREAD = 5
"""Points of a number's range that are tried first, with both ends among them. Then TPE's model takes over."""


class Tune:
    """TPE is told each setting's score relative to its parent's, so that a rewrite of the text between
    two trials is not credited to the numbers."""

    def __init__(self, targets: Sequence[Target], race: Race) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.targets = targets
        self.race = race
        self.evaluator = race.evaluator
        # A later epoch would otherwise draw the settings that the first has tried.
        seed = derive_seed(self.evaluator.seed, "tpe") + self.evaluator.epoch.number
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=SPREAD)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._worth: dict[str, float] = {}
        start = {
            target.name: target.choices.index(target.value) if target.choices else target.value
            for target in targets
        }
        self._study.enqueue_trial(start)
        trial, _ = self._ask()
        self._study.tell(trial, 0.0)
        spreads = [_spread(target) or [start[target.name]] for target in targets]
        self._untried = max(map(len, spreads))
        for turn in range(self._untried):
            # Each starts at another place of its spread, so that their extremes do not come together.
            points = [spread[(turn + at) % len(spread)] for at, spread in enumerate(spreads)]
            self._study.enqueue_trial(dict(zip(start, points, strict=True)))

    def turn(self) -> Attempt:
        self.race.settle()
        parent = self.race.best
        for _ in range(TRIES):
            trial, settings = self._ask()
            self._untried -= 1
            if self.evaluator.find(parent.values | settings):
                self._study.tell(trial, self._worth.get(self._key(settings), 0.0))
                continue
            child = self.evaluator.add(parent.values | settings, [parent], "tpe")
            if self.race.minimizing() or self._has_effect(child, parent):
                self.race.enter(child)
            else:
                self.race.judge(child, best=False, kept=False)
            gain = self.race.gain(child, parent)
            worth = self._worth.get(self._key(parent.values), 0.0) + gain
            self._worth[self._key(child.values)] = worth
            self._study.tell(trial, worth)
            return Attempt(parent, child, won=child is self.race.best, partial=self._untried > 0)
        return Attempt(parent)

    def _has_effect(self, child: Candidate, parent: Candidate) -> bool:
        """In the first heat, or where the parent is known to fail. Equals would race to the last task."""
        heat = next(self.race.heats())
        failed = [case for case in self.race.cases[len(heat) :] if parent.scores.get(case, 1) < 1]
        self.evaluator.run([child, parent], heat, "val")
        if not differ(self.evaluator, child, parent):
            self.evaluator.run([child], failed[: self.race.training.splits.minibatch], "val")
        return differ(self.evaluator, child, parent)

    def _key(self, values: Values) -> str:
        return repr([values[target.name] for target in self.targets])

    def _ask(self) -> tuple[Any, Values]:
        trial = self._study.ask()
        return trial, {target.name: self._suggest(trial, target) for target in self.targets}

    def _suggest(self, trial: Any, target: Target) -> Any:
        name = target.name
        low = target.low or 0
        high = target.high or 0
        if target.choices:
            return target.choices[trial.suggest_categorical(name, range(len(target.choices)))]
        if target.kind == "bool":
            return trial.suggest_categorical(name, (False, True))
        if target.kind == "int":
            return trial.suggest_int(name, int(low), int(high))
        return rounded(target, trial.suggest_float(name, low, high))


def _spread(target: Target) -> list[Any]:
    """The other choices, or numbers over the whole range: each next one the farthest from those before."""
    if target.choices:
        return [at for at, choice in enumerate(target.choices) if choice != target.value]
    if target.kind == "bool":
        return [not target.value]
    low, high = target.low or 0, target.high or 0
    points = [low + (high - low) * at / (SPREAD - 1) for at in range(SPREAD)]
    left = {rounded(target, point) for point in points}
    chosen = [target.value]
    while left := left.difference(chosen):
        chosen.append(max(sorted(left), key=lambda point: min(abs(point - other) for other in chosen)))
    return chosen[1:]


def rounded(target: Target, value: float) -> float:
    """To a whole number, or about a hundredth of the range, since it is written into the user's source."""
    if target.kind == "int":
        return round(value)
    low, high = target.low or 0, target.high or 0
    if high > low:
        value = round(value, 2 - math.floor(math.log10(high - low)))
    return float(min(max(value, low), high))
