"""What a user's own optimizer works with."""

import copy
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from optimizer.core.values import Outcome, Target, Task
from optimizer.engine.scoring import evaluator
from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.search.proposers.reflection.prompts import OwnPrompt
from optimizer.engine.search.search import Search


@dataclass(frozen=True)
class Candidate:
    """A value for each of the program's targets."""

    id: int
    values: Mapping[str, Any] = field(compare=False)


class SearchContext:
    """An optimizer is a function that takes this, and offers candidates until the search is `over`.

    It sees only training tasks. Any call may end the search by raising, which it must let pass.
    """

    def __init__(self, search: Search) -> None:
        self._search = search
        self._evaluator = search.evaluator
        self.goal: str = search.problem.goal
        self.targets: Sequence[Target] = tuple(search.problem.targets)
        self.tasks: Sequence[Task] = tuple(search.training.tasks)
        self.random = random.Random(search.evaluator.seed)
        """With no other source of chance, a resume repeats the optimizer's choices."""

    @property
    def best(self) -> Candidate:
        """The candidate that would go to the final test now."""
        return _public(self._search.race.best)

    def over(self) -> bool:
        """Whether to stop: the budget is spent, the best is perfect, or nothing new is being tried."""
        return self._search.over()

    def run(self, candidate: Candidate, tasks: Sequence[Task]) -> list[Outcome]:
        """A rollout of each training task, side by side. One that the candidate has had before is free."""
        known = {task.id for task in self.tasks}
        for task in tasks:
            if task.id not in known:
                raise ValueError(f'"{task.id}" is not one of the training tasks, which are in `tasks`.')
        cases = [Case(task.id) for task in tasks]
        self._search.training.run([self._own(candidate)], cases)
        return [record.outcome for record in self._evaluator.records(self._own(candidate), cases)]

    def change(self, parent: Candidate, values: Mapping[str, Any]) -> Candidate | None:
        """The parent with these values, or None if the guards refuse a text."""
        own = self._own(parent)
        changed = dict(own.values)
        for name, value in values.items():
            target = self._target(name)
            if not _allows(target, value):
                raise ValueError(f'The {target.kind} target "{name}" cannot be {value!r}.')
            if target.kind == "text" and value != own.values[name]:
                value = self._search.writer.check(own, target, value).value
                if value is None:
                    return None
            changed[name] = copy.deepcopy(value)
        return _public(self._evaluator.find(changed) or self._evaluator.add(changed, [own], "custom"))

    def rewrite(self, parent: Candidate, name: str, prompt: str) -> Candidate | None:
        """The parent with the reflection model's whole reply as its text `name`.

        None if the guards refuse the reply, or it has been tried.
        """
        own, target, writer = self._own(parent), self._target(name), self._search.writer
        if target.kind != "text":
            raise ValueError(f'"{name}" is no text. Set it with `change`.')
        given = replace(writer.input(own, target, []), own=OwnPrompt(prompt, str.strip))
        return next(map(_public, writer.children(own, [given])), None)

    def offer(self, candidate: Candidate) -> bool:
        """Race the candidate against the best on validation tasks. True if it is now the best."""
        self._search.race.enter(self._own(candidate))
        return self.best == candidate

    def _own(self, candidate: Candidate) -> evaluator.Candidate:
        return self._evaluator.candidates[candidate.id]

    def _target(self, name: str) -> Target:
        targets = {target.name: target for target in self.targets}
        if name not in targets:
            raise ValueError(f'No target "{name}". There are: {", ".join(targets)}.')
        return targets[name]


def _public(candidate: evaluator.Candidate) -> Candidate:
    return Candidate(candidate.id, copy.deepcopy(candidate.values))


def _allows(target: Target, value: Any) -> bool:
    if target.choices:
        return value in target.choices
    if target.kind == "examples":
        if not isinstance(value, list) or len(value) > max(target.high or 0, len(target.value)):
            return False
        return all(isinstance(example, dict) and {"input", "output"} <= set(example) for example in value)
    if target.kind in ("text", "bool"):
        return isinstance(value, str if target.kind == "text" else bool)
    types = (int,) if target.kind == "int" else (int, float)
    return type(value) in types and bool(target.low <= value <= target.high)
