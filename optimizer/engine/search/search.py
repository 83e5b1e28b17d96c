"""What every optimizer works with: the moves that make children, the race, and when to stop."""

from collections.abc import Sequence
from itertools import cycle
from typing import Protocol

from optimizer.core.values import Target
from optimizer.engine.search.problem import Problem
from optimizer.engine.search.proposers.bisect import Bisect
from optimizer.engine.search.proposers.examples import Examples, is_pool
from optimizer.engine.search.proposers.reflection.reflector import PATIENCE
from optimizer.engine.search.proposers.reformat import Reformat
from optimizer.engine.search.proposers.rewrite import Rewrite
from optimizer.engine.search.proposers.shorten import Shorten
from optimizer.engine.search.proposers.trim import Trim
from optimizer.engine.search.proposers.tune import Tune
from optimizer.engine.search.proposers.writer import Writer
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt, Turns

IDLE_TURNS = 2 * PATIENCE
"""For each move. It is twice the reflector's patience, so that one that only fails is reported as failing."""


class Move(Protocol):
    """A way to make a child."""

    targets: Sequence[Target]

    def turn(self) -> Attempt:
        """Change the best candidate, and let the race know of a child that may be better."""


class Opening(Protocol):
    """A move that is cheap and often strong, and so comes before any other."""

    def opening(self) -> Attempt | None:
        """As a move's turn, or None if it has nothing to try on the best candidate."""


class Search:
    def __init__(self, problem: Problem, race: Race, for_restoring: int = 0) -> None:
        """That many rollouts are left for putting changes back, once there are any."""
        self.problem = problem
        self.race = race
        self.training = race.training
        self.evaluator = race.evaluator
        self.stop_reason: str | None = None
        self.writer = Writer(problem, self.training, self.evaluator)
        texts = [target for target in problem.targets if target.kind == "text"]
        lists = [target for target in problem.targets if target.kind == "examples"]
        settings = [target for target in problem.targets if target.kind not in ("text", "examples")]
        teacher = race.baseline if problem.options.move_to else None
        rewrites = texts and problem.options.optimizer != "tpe"
        self.rewrite = Rewrite(texts, self.writer, race, teacher) if rewrites else None
        tune = Tune(settings, race) if settings else None
        examples = Examples(lists, race, teacher) if lists else None
        self.moves: dict[str, Move] = {_name(move): move for move in (self.rewrite, tune, examples) if move}
        self.openings: list[Opening] = [examples] if examples else []
        if rewrites and self.writer.format:
            self.openings.append(Reformat(texts, self.writer.format, self.writer, race))
        self._turns = Turns(self.evaluator, list(self.moves))
        self._savers = cycle(self._saving_moves(texts if rewrites else [], settings, lists))
        self._idle_turns = 0
        self._used_before = -1
        self._for_test = self.evaluator.budget.reserved
        self._for_restoring = for_restoring

    def turn(self) -> Attempt:
        """Give the move that is due a turn."""
        if self.race.minimizing():
            return next(self._savers).turn()
        for move in self.openings:
            if attempt := move.opening():
                return attempt
        due = self._turns.due
        name = min(due, key=due.__getitem__)
        attempt = self.moves[name].turn()
        self._turns.record([name], attempt)
        return attempt

    def over(self) -> bool:
        """Asked before each proposal."""
        budget = self.evaluator.budget
        spent_nothing = budget.used == self._used_before
        self._idle_turns = self._idle_turns + 1 if spent_nothing else 0
        self._used_before = budget.used
        has_changes = self.race.best is not self.race.origin
        budget.reserved = self._for_test + (self._for_restoring if has_changes else 0)
        if self.race.perfect():
            self.stop_reason = "perfect"
        elif not budget.affords(self.race.least_step()):
            self.stop_reason = "budget"
        elif self._idle_turns >= IDLE_TURNS * len(self.moves):
            self.race.settle()
            self.stop_reason = "no_new_proposals"
        return self.stop_reason is not None

    def _saving_moves(
        self, texts: Sequence[Target], settings: Sequence[Target], lists: Sequence[Target]
    ) -> list[Move]:
        race = self.race
        if race.costs is None or not self.problem.options.minimize:
            return []
        examples = [target for target in lists if not is_pool(target)]  # A smaller pool saves nothing.
        moves: list[Move] = [Bisect(settings, race, race.costs)] if settings else []
        moves += [Trim([*examples, *texts], self.writer, race), Shorten(texts, self.writer, race, race.costs)]
        return [move for move in moves if move.targets]


def _name(move: Move) -> str:
    return '", "'.join(target.name for target in move.targets)
