"""The move that chooses worked examples: which, how many, and in what order. It asks no model.

They come from training tasks alone: with their expected answers, which cost no rollout, or with good outputs.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import count, cycle, islice
from typing import Any

from optimizer.core.values import Target, Values
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.program.targets.examples import fitted
from optimizer.engine.scoring.evaluator import Candidate, Case
from optimizer.engine.scoring.withholding import question
from optimizer.engine.search.proposers.coverage import cover
from optimizer.engine.search.proposers.reflection.media import with_stand_ins
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt
from optimizer.harness.calls.plain import as_text, plain
from optimizer.harness.examples import Example, nearest

Supply = Callable[[], list[Example]]

MOST_SHOWN = 64
"""A list or file that may hold more is a pool: the program picks from it, and no model reads it all."""
CONSIDERED = 2000
"""Labelled tasks to choose from, beyond those that there is room for."""
NEARLY_RIGHT = 0.8
"""The score of a good output, where none has full marks."""
SPARE = 2
"""Good outputs are gathered until there are this many for each example."""
GATHERING = 4
PATIENCE = 3 * GATHERING
"""Rollouts that are spent on finding the first good output."""
SWAPPED = 0.25
GROWTH = 1.25
"""A pool that has grown less is not worth a race."""


def is_pool(target: Target) -> bool:
    return not target.inside and (target.high or 0) > MOST_SHOWN


class Examples:
    def __init__(self, targets: Sequence[Target], race: Race, teacher: Candidate | None) -> None:
        """The `teacher` is the baseline, in a run that moves to another model."""
        self.targets = targets
        self.race = race
        self.training = race.training
        self.evaluator = race.evaluator
        self._teacher = teacher
        self._most = max(int(target.high or 0) for target in targets)
        self._tried: list[Supply] = []
        """Those that have filled the targets. The first serves the later changes."""
        edits = (self._swapped, self._redrawn, self._swapped, self._reordered, self._halved)
        self._edits = [(edit, target) for edit in edits for target in targets if not is_pool(target)]
        self._edits += [(self._grown, target) for target in targets if is_pool(target)]
        self._next_edits = cycle(self._edits)
        self._seeds = count(1 + 1000 * self.evaluator.epoch.number)
        self._taught: set[str] = set()
        """The failed tasks for which an example has been swapped in."""
        self._added: list[Example] = []
        self._opened = False

    def opening(self) -> Attempt | None:
        """Fill every target at once."""
        if self._opened:
            return None
        self._opened = True
        return self.turn()

    def turn(self) -> Attempt:
        self.race.settle()
        parent = self.race.best
        for supply in self._supplies():
            if supply not in self._tried and (examples := supply()):
                attempt = self._race(parent, {t.name: self._filled(t, examples) for t in self.targets})
                self._tried.insert(0 if attempt.won else len(self._tried), supply)
                if attempt.child:
                    return attempt
        for edit, target in islice(self._next_edits, len(self._edits) if self._tried else 0):
            attempt = self._race(parent, {target.name: edit(target, parent.values[target.name])})
            if attempt.child:
                return attempt
        return Attempt(parent)

    def _race(self, parent: Candidate, changes: Values) -> Attempt:
        """On validation tasks only: an example that was chosen for a failure is withheld from that task."""
        values = parent.values | {name: examples for name, examples in changes.items() if examples}
        if self.evaluator.find(values):
            return Attempt(parent)
        child = self.evaluator.add(values, [parent], "examples")
        self.race.enter(child)
        return Attempt(parent, child, won=child is self.race.best)

    def _filled(self, target: Target, supplied: Sequence[Example], seed: int = 0) -> list[Example]:
        most = int(target.high or 0)
        own, new = self._usable(target, target.value), self._usable(target, supplied)
        known = {question(example["input"]) for example in own}
        new = [example for example in new if question(example["input"]) not in known]
        if not is_pool(target):
            # The most useful stands last, where a model heeds it most.
            return cover([*own, *new], most, seed)[::-1]
        room = max(most - len(own), 0)
        return own + (new if len(new) <= room else cover(new, room, besides=own))

    def _grown(self, target: Target, current: list[Example]) -> list[Example]:
        filled = self._filled(target, self._tried[0]())
        return filled if len(filled) >= GROWTH * len(current) else current

    def _swapped(self, target: Target, current: list[Example]) -> list[Example]:
        """Some that are like what still fails take free places, or those of the least useful."""
        best, most = self.race.best, int(target.high or 0)
        current = self._usable(target, current)
        others = self._usable(target, self._tried[0]())
        others = [example for example in others if example not in current]
        self.training.latest(best)
        failed = [case for case in self.training.seen(best) if best.scores[case] < 1]
        failed = [case for case in failed if case.task not in self._taught]
        swaps = max(1, int(SWAPPED * most))
        worst = sorted(failed, key=best.scores.__getitem__)[: SPARE * swaps]
        self._taught.update(case.task for case in worst)
        alike = [
            found for case in worst for found in nearest(others, self.evaluator.tasks[case.task].input, 1)
        ]
        added = cover(self._usable(target, alike), swaps)
        # Those of earlier swaps have won a race, which the cover knows nothing of.
        kept = [example for example in reversed(current) if example in self._added][: most - len(added)]
        rest = [example for example in current if example not in kept]
        kept += cover(rest, most - len(added) - len(kept), besides=[*kept, *added])
        self._added += added
        return [example for example in current if example in kept] + added[::-1]

    def _redrawn(self, target: Target, current: list[Example]) -> list[Example]:
        return self._filled(target, self._tried[0](), next(self._seeds))[-len(current) :]

    def _reordered(self, target: Target, current: list[Example]) -> list[Example]:
        return self._usable(target, current)[::-1]

    def _halved(self, target: Target, current: list[Example]) -> list[Example]:
        examples = self._usable(target, current) or self._filled(target, self._tried[0]())
        return cover(examples, len(examples) // 2)[::-1]

    def _usable(self, target: Target, examples: Sequence[Example]) -> list[Example]:
        """As the target holds them, one of each input. A held-out task may be there from an earlier run."""
        found: dict[str, Example] = {}
        for example in examples:
            shown = fitted(target, example) if target.inside else example
            if shown and (asked := question(shown["input"])) not in self._held_out:
                found.setdefault(asked, shown)
        return list(found.values())

    @cached_property
    def _held_out(self) -> set[str]:
        training = set(self.training.splits.train)
        return {question(task.input) for task in self.evaluator.tasks.values() if task.id not in training}

    def _supplies(self) -> list[Supply]:
        """The likelier first. An expected answer is no model for an output that has to show its working."""
        if not self._answers():
            return [self._gathered]
        teacher = self._teacher or self.race.best
        self.training.draw(teacher, max(GATHERING - len(self.training.seen(teacher)), 0))
        good = self._good()
        return [self._gathered, self._answers] if good and not any(map(_is_bare, good)) else [self._answers]

    def _answers(self) -> list[Example]:
        answered = (task for task in self.training.tasks if task.expected is not None)
        return _examples((task.input, task.expected) for task in islice(answered, CONSIDERED + self._most))

    def _gathered(self) -> list[Example]:
        """Good outputs. If there are too few, up to a validation's worth of rollouts is spent on more."""
        for spent in range(0, max(len(self.training.splits.val), PATIENCE), GATHERING):
            found = len(self._successes())
            if found >= SPARE * self._most or (spent >= PATIENCE and not found):
                break
            if not self.training.draw(self._teacher or self.race.best, GATHERING):
                break
        return _examples((record.input, record.outcome.output) for record in self._good())

    def _good(self) -> list[RolledOut]:
        return [record for one, case in self._successes() for record in self.evaluator.records(one, [case])]

    def _successes(self) -> list[tuple[Candidate, Case]]:
        """Each training task's best rollout, if it is good. Of equals, the earliest candidate's."""
        best: dict[str, tuple[float, Candidate, Case]] = {}
        for candidate in self.evaluator.candidates:
            for case in self.training.seen(candidate):
                if case.task not in best or candidate.scores[case] > best[case.task][0]:
                    best[case.task] = candidate.scores[case], candidate, case
        enough = 1 if any(score == 1 for score, *_ in best.values()) else NEARLY_RIGHT
        return [(candidate, case) for score, candidate, case in best.values() if score >= enough]


def _examples(pairs: Iterable[tuple[Any, Any]]) -> list[Example]:
    examples = ({"input": plain(given), "output": plain(answer)} for given, answer in pairs)
    return [example for example in examples if question(example["input"]) and not _holds_a_file(example)]


def _holds_a_file(example: Example) -> bool:
    """Written out as text, an image would fill the prompt and show nothing."""
    return with_stand_ins(as_text(example)) != as_text(example)


def _is_bare(record: RolledOut) -> bool:
    """Whether the output is the expected answer, with hardly a word more."""
    said, wanted = (
        Counter(re.findall(r"\w+", as_text(value).casefold()))
        for value in (record.outcome.output, record.expected)
    )
    return wanted <= said and said.total() <= 1.5 * wanted.total()
