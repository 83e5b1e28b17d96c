"""Has the reflector write new texts, and reminds it of what came of its earlier ones."""

from collections import defaultdict
from collections.abc import Sequence

from optimizer.core.values import Target, Values
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.scoring.evaluator import Candidate
from optimizer.engine.search.epochs import EpochEvaluator
from optimizer.engine.search.problem import Problem
from optimizer.engine.search.proposers.reflection.evidence import one_line
from optimizer.engine.search.proposers.reflection.guards import Checked, check_text
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput
from optimizer.engine.search.proposers.reflection.reflector import Reflector
from optimizer.engine.search.training import Training

SETBACKS_SHOWN = 3
QUOTED_LENGTH = 240
USUAL_LENGTH = 2000
GROWTH = 2
"""Without --max-length, a text may reach the usual length, or this many times its first."""


class Writer:
    def __init__(self, problem: Problem, training: Training, evaluator: EpochEvaluator) -> None:
        self.problem = problem
        self.training = training
        self.evaluator = evaluator
        self.reflector = Reflector(evaluator, problem.reflector, training.tasks, evaluator.epoch.reflections)
        self._setbacks: dict[str, list[str]] = defaultdict(list)

    def input(self, parent: Candidate, target: Target, rollouts: Sequence[RolledOut]) -> ReflectionInput:
        return ReflectionInput(
            goal=self.problem.goal,
            target=target,
            current=parent.values[target.name],
            others={name: value for name, value in parent.values.items() if name != target.name},
            rollouts=rollouts,
            earlier=rollouts,
            setbacks=self._setbacks[target.name][-SETBACKS_SHOWN:],
            max_length=self._max_length(target),
        )

    def children(
        self, parent: Candidate, inputs: Sequence[ReflectionInput], count: int = 1
    ) -> list[Candidate]:
        """Up to `count` new candidates, each with its own answers to the inputs. All are asked at once."""
        answers = self.reflector.propose(parent, list(inputs) * count)
        children = []
        for start in range(0, len(answers), len(inputs)):
            changes = {}
            for answer in answers[start : start + len(inputs)]:
                if answer.value is None:
                    self._setbacks[answer.target].append(f"A proposal was refused: {answer.refusal}")
                else:
                    changes[answer.target] = answer.value
            if self.evaluator.find(parent.values | changes):
                self._note(changes, "was already tried")
            else:
                children.append(self.evaluator.add(parent.values | changes, [parent], "reflection"))
        return children

    def learn(self, child: Candidate, parent: Candidate, setback: str | None) -> None:
        """A child without a setback has won, and the earlier ones no longer matter."""
        changes = {name: text for name, text in child.values.items() if text != parent.values[name]}
        if setback:
            self._note(changes, setback)
            return
        for name in changes:
            self._setbacks[name].clear()

    def check(self, parent: Candidate, target: Target, text: str) -> Checked:
        """The guards, for a text that no reflector wrote."""
        current = parent.values[target.name]
        return check_text(
            target, current, text, max_length=self._max_length(target), answers=self.training.tasks
        )

    def _max_length(self, target: Target) -> int:
        return self.problem.options.max_length or max(USUAL_LENGTH, GROWTH * len(target.value))

    def _note(self, changes: Values, fate: str) -> None:
        for name, text in changes.items():
            self._setbacks[name].append(f'"{one_line(text, QUOTED_LENGTH)}" {fate}.')
