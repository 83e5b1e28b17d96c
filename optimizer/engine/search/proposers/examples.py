"""Chooses worked examples from the training tasks."""

import random
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from optimizer.engine.scoring.evaluator import Candidate, Case, derive_seed
from optimizer.engine.search.training import Training

Example = dict[str, Any]

DRAWS = 16
"""How many different selections there are to choose from."""
SPARE = 2
"""Successes are gathered until there are this many for each example."""
GATHERINGS = 3
SMALLEST_GATHERING = 4
CONSIDERED = 10
"""Successes that are read for each example, in search of different outputs."""


class Examples:
    def __init__(self, training: Training) -> None:
        self.training = training
        self.evaluator = training.evaluator

    def gather(self, parent: Candidate, wanted: int) -> None:
        """Try the parent on more training tasks, if there is too little to choose from."""
        for _ in range(GATHERINGS):
            enough = self._answers_are_labels() or len(self._successes()) >= SPARE * wanted
            if enough or not self.training.draw(parent, max(wanted, SMALLEST_GATHERING)):
                break

    def choose(self, count: int, draw: int) -> list[Example]:
        """With as many different outputs among them as there are."""
        groups = self._labelled(count, draw) if self._answers_are_labels() else self._succeeded(count, draw)
        in_turn = [example for row in zip_longest(*groups) for example in row if example]
        chosen = in_turn[:count]
        random.Random(draw).shuffle(chosen)
        return chosen

    def _answers_are_labels(self) -> bool:
        """If a bare label has scored full marks, every training task is an example, tried or not."""
        if not self.training.labels:
            return False
        records = (self.evaluator.record(candidate, case) for candidate, case in self._successes().values())
        return any(record and record.outcome.output == record.expected for record in records)

    def _labelled(self, count: int, draw: int) -> Iterable[Sequence[Example]]:
        """The first draw has the most typical tasks of each label, and later ones stray further from them."""
        rng = random.Random(draw)
        groups = []
        for label, tasks in self.training.labels.items():
            typical = tasks[: count + draw]
            ranks = {task.id: rank + rng.uniform(0, draw) for rank, task in enumerate(typical)}
            ranked = sorted(typical, key=lambda task: ranks[task.id])
            groups.append([{"input": task.input, "output": label} for task in ranked])
        rng.shuffle(groups)
        return groups

    def _succeeded(self, count: int, draw: int) -> Iterable[Sequence[Example]]:
        successes = self._successes()
        shuffled = sorted(successes, key=lambda task: derive_seed(draw, task))
        by_output: dict[str, list[Example]] = {}
        for task in shuffled[: CONSIDERED * count]:
            candidate, case = successes[task]
            for record in self.evaluator.records(candidate, [case]):
                example = {"input": record.input, "output": record.outcome.output}
                by_output.setdefault(repr(record.outcome.output), []).append(example)
        return by_output.values()

    def _successes(self) -> dict[str, tuple[Candidate, Case]]:
        return {
            case.task: (candidate, case)
            for candidate in reversed(self.evaluator.candidates)
            for case in self.training.seen(candidate)
            if candidate.scores[case] == 1
        }
