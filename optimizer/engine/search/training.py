"""The training cases, dealt out in a seeded order. Only their rollouts may shape a proposal."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from statistics import fmean

from optimizer.engine.scoring.evaluator import Candidate, Case
from optimizer.engine.search.epochs import EpochEvaluator
from optimizer.engine.search.leads import Lead, beats
from optimizer.engine.search.proposers.labels import find_labels
from optimizer.engine.verdict.splits import Splits

BATCH = 16
"""The most training cases on which a child must beat its parent, to be the best before it is validated."""
FAR = 1.5
"""The lead, in standard errors, with which a minibatch is enough."""
ENOUGH_FAILURES = 3
NEW_FAILURES = 2
"""Of those, how many are of tasks that the reflector has never been shown."""
MOST_LESSONS = 2
"""How often a task's failure is studied, over all candidates, before other tasks are looked for."""
DRAWS = 3
"""How many minibatches of new tasks a parent is tried on, at most, to find failures."""
SUCCESSES = 2
"""Places in a minibatch for what already works, so that a rewrite that breaks it is noticed."""
FEWEST_FAILURES = 2
SEARCHED = 200
"""Tasks that a candidate must pass to be called perfect. They miss a failure rate of 3% once in 400 runs."""
SEARCHED_OF_EACH_LABEL = 2


class Training:
    def __init__(self, evaluator: EpochEvaluator, splits: Splits) -> None:
        self.evaluator = evaluator
        self.splits = splits
        self.tasks = [evaluator.tasks[task] for task in splits.train]
        self.held_out = splits.evidence == "held_out"
        self.labels = find_labels(self.tasks if self.held_out else [])
        self.trusted = splits.trusted
        self.batch = min(2 * splits.minibatch, BATCH)
        self._ids = set(splits.train)
        self._deck = cycle(Case(task) for task in splits.train)
        self._taught: Counter[Case] = Counter()
        self._studied: set[tuple[Candidate, Case]] = set()

    @property
    def first_batch(self) -> list[Case]:
        return [Case(task) for task in self.splits.train[: self.batch]]

    def run(self, candidates: Sequence[Candidate], cases: Sequence[Case]) -> None:
        """With too few tasks to split, the training cases are the validation cases."""
        self.evaluator.run(candidates, cases, "train" if self.held_out else "val")

    def seen(self, candidate: Candidate) -> list[Case]:
        return [case for case in candidate.scores if case.task in self._ids]

    def latest(self, candidate: Candidate) -> list[Case]:
        """Its last batch of cases, the newest first. It is tried on more if it has met too few."""
        wanted = self.batch if self.trusted else self.splits.minibatch
        self.draw(candidate, max(wanted - len(self.seen(candidate)), 0))
        return self.seen(candidate)[::-1][:wanted]

    def draw(self, candidate: Candidate, count: int) -> bool:
        """Try the candidate on more training tasks. False if it has met them all."""
        if not self.held_out:
            return False
        unseen = (case for case in islice(self._deck, len(self._ids)) if case not in candidate.scores)
        cases = list(islice(unseen, count))
        if cases:
            self.run([candidate], cases)
        return bool(cases)

    def failures(self, candidate: Candidate, most: int) -> list[Case]:
        """Failures to learn from, which are then counted as studied.

        Rollouts that the candidate has already had are used first, since they cost nothing.
        """
        self.latest(candidate)
        enough = min(ENOUGH_FAILURES, self.splits.minibatch - 1)
        for _ in range(DRAWS):
            missing = self._missing(candidate, enough)
            if missing <= 0 or not self.draw(candidate, self._tasks_to_find(candidate, missing)):
                break
        unstudied = self._unstudied(candidate)
        cases = unstudied if self.held_out and len(unstudied) >= enough else self._failed(candidate)
        chosen = sorted(cases, key=lambda case: (self._taught[case], candidate.scores[case]))[:most]
        self._taught.update(chosen)
        self._studied.update((candidate, case) for case in chosen)
        return chosen

    def successes(self, candidate: Candidate) -> list[Case]:
        return [case for case in reversed(self.seen(candidate)) if candidate.scores[case] == 1][:SUCCESSES]

    def minibatch(self, parent: Candidate, failures: Sequence[Case]) -> list[Case]:
        """The cases that best tell a child from its parent: the failures, and a success or two to keep."""
        if not self.held_out:
            return self.seen(parent)
        size = self.splits.minibatch
        places = max(size - SUCCESSES, FEWEST_FAILURES)
        return [*failures[:places], *self.successes(parent), *failures[places:]][:size]

    def screen(
        self, children: Sequence[Candidate], rival: Candidate, cases: Sequence[Case]
    ) -> tuple[Candidate, bool]:
        """The child that does best on the cases, and whether it beats the rival there and on a whole batch.

        These rollouts serve twice: they judge the child, and their failures shape the next proposal.
        """
        self.run(children, cases)
        child = max(children, key=lambda child: sum(child.scores[case] for case in cases))
        # The best of several is ahead by luck too often.
        clear = len(children) == 1 and self._far_ahead(child, rival, cases)
        if self.trusted and beats(child, rival, cases) and not clear:
            cases = list(dict.fromkeys([*cases, *self.latest(rival)]))[: self.batch]
            self.run([child], cases)
        return child, beats(child, rival, cases)

    def unsearched(self, candidate: Candidate) -> Iterator[list[Case]]:
        """Batches in which to look for a failure. A rare label is in them however many tasks there are."""
        of_labels = [task.id for tasks in self.labels.values() for task in tasks[:SEARCHED_OF_EACH_LABEL]]
        tasks = list(dict.fromkeys([*of_labels, *self.splits.train]))[: max(SEARCHED, len(of_labels))]
        cases = [Case(task) for task in tasks if Case(task) not in candidate.scores]
        return (cases[start : start + BATCH] for start in range(0, len(cases), BATCH))

    def _missing(self, candidate: Candidate, enough: int) -> int:
        """How many more failures it takes to have enough to learn from."""
        lessons = [self._taught[case] for case in self._unstudied(candidate)]
        fresh = sum(count < MOST_LESSONS for count in lessons)
        return max(enough - fresh, min(enough, NEW_FAILURES) - lessons.count(0) if self.trusted else 0)

    def _tasks_to_find(self, candidate: Candidate, failures: int) -> int:
        """At the rate at which it has failed so far, and at most a minibatch."""
        failed = len(self._failed(candidate))
        expected = math.ceil(failures * len(self.seen(candidate)) / failed) if failed else math.inf
        return int(min(expected, self.splits.minibatch))

    def _far_ahead(self, child: Candidate, rival: Candidate, cases: Sequence[Case]) -> bool:
        """Of the rival's usual score: on cases chosen for its failures, luck alone would beat it."""
        usual = fmean(rival.scores[case] for case in self.seen(rival))
        ahead = Lead.of([child.scores[case] - usual for case in cases])
        return ahead.mean > FAR * ahead.error

    def _failed(self, candidate: Candidate) -> list[Case]:
        return [case for case in self.seen(candidate) if candidate.scores[case] < 1]

    def _unstudied(self, candidate: Candidate) -> list[Case]:
        return [case for case in self._failed(candidate) if (candidate, case) not in self._studied]
