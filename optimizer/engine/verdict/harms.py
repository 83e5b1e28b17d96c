"""What a mean hides: both sides on each part of the score and each slice of the tasks.

The slices share one chance of a false harm, and the guarded parts another, so each interval is widened for
their number (Bonferroni's rule).
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import filterfalse, islice

from optimizer.engine.journal.events import Breakdown
from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.verdict import interval
from optimizer.engine.verdict.pairs import Pair, Pairs
from optimizer.engine.verdict.power import FEWEST_PAIRS
from optimizer.engine.verdict.sequential import ALPHA
from optimizer.engine.verdict.splits import Splits

PARTS = ""
"""What pairs are picked for, if it is no slice."""
STEP = 8
"""Pairs that are run between two looks, unless one suspicion needs more."""
FEWEST_SEEN = 2
FEWEST_SEEN_IF_FAILING = 4
"""Tasks of each slice that a test runs before it vouches for a winner, and while that has scored on none."""
RESERVED_PAIRS = 16
LARGEST_RESERVE = 1 / 8
"""Of the search's budget."""

Scores = list[tuple[str, float, float]]
"""For each pair: its task, the baseline's score and the challenger's."""


class Harms:
    def __init__(
        self, splits: Splits, slices: Mapping[str, Sequence[str]], protected: Collection[str]
    ) -> None:
        self.splits = splits
        self.protected = protected
        self._slices = {name: set(tasks) for name, tasks in slices.items()}
        self.picked: dict[str, Pairs] = defaultdict(lambda: Pairs(splits.evidence, splits.leaders))
        """The pairs that were run to look for a harm. They count there alone, or they would skew the rest."""
        self._asked: dict[str, set[Case]] = defaultdict(set)
        # A slice of fewer tasks can confirm nothing, so it takes no share of the chance.
        fewest = FEWEST_PAIRS if splits.evidence == "held_out" else 1
        self._slice_tail = ALPHA / max(1, sum(len(tasks) >= fewest for tasks in slices.values()))

    def reserve(self, cap: int) -> int:
        """The rollouts that are kept for more tasks of a slice, in case the test needs all of its own."""
        splits = self.splits
        affordable = min(int(LARGEST_RESERVE * (cap - splits.reserved)), cap - splits.least)
        wanted = RESERVED_PAIRS * (2 + splits.agreement)
        return max(0, min(wanted, affordable)) if self._slices and splits.evidence == "held_out" else 0

    def parts(self, pairs: Sequence[Pair]) -> tuple[Breakdown, ...]:
        scores: dict[str, Scores] = {}
        guarded = set(self.protected)
        for task, before, after in [*pairs, *self.picked[PARTS].all]:
            guarded.update(before.gates, after.gates)
            for name in filter(after.parts.__contains__, before.parts):
                scores.setdefault(name, []).append((task, before.parts[name], after.parts[name]))
        tail = ALPHA / max(1, len(guarded))
        return tuple(self._breakdown(name, own, tail, name in guarded) for name, own in scores.items())

    def slices(self, pairs: Sequence[Pair]) -> tuple[Breakdown, ...]:
        """Those that have a pair, the greatest loss first."""
        by_task: dict[str, list[Pair]] = defaultdict(list)
        for pair in pairs:
            by_task[pair.task].append(pair)
        found = []
        for name, tasks in self._slices.items():
            own = [pair for task in sorted(by_task.keys() & tasks) for pair in by_task[task]]
            graded = [pair for pair in own + self.picked[name].all if pair.is_graded]
            if scores := [(pair.task, pair.before.score, pair.after.score) for pair in graded]:
                found.append(self._breakdown(name, scores, self._slice_tail, guarded=True))
        return tuple(sorted(found, key=lambda row: (not row.harmed, row.gain.mean, row.name)))

    def any_confirmed(self, pairs: Sequence[Pair]) -> bool:
        return any(row.harmed for row in self.parts(pairs) + self.slices(pairs))

    def untested(self, slices: Sequence[Breakdown]) -> list[str]:
        tested = {row.name for row in slices}
        return [name for name in self._slices if name not in tested]

    def pick(self, pairs: Sequence[Pair], unused: Sequence[Case], most: int) -> dict[str, list[Case]]:
        """For the parts or a slice, more cases that could show a harm. None once one is confirmed."""
        parts, slices = self.parts(pairs), self.slices(pairs)
        chosen: dict[str, list[Case]] = {}
        for name, count in () if any(row.harmed for row in parts + slices) else self._needs(parts, slices):
            so_far = sum(map(len, chosen.values()))
            if so_far >= min(STEP, most):
                break
            fitting = (case for case in unused if name == PARTS or case.task in self._slices[name])
            new = filterfalse(self._asked[name].__contains__, fitting)
            if name not in chosen and (cases := list(islice(new, min(count, most - so_far)))):
                chosen[name] = cases
                self._asked[name].update(cases)
        return chosen

    def _needs(self, parts: Sequence[Breakdown], slices: Sequence[Breakdown]) -> Iterator[tuple[str, int]]:
        """How many more pairs each wants, the likeliest harm first. What is behind gets as many again."""
        for row in sorted([*parts, *slices], key=_lead):
            if row.guarded and row.gain.mean < 0:
                yield PARTS if row in parts else row.name, max(FEWEST_SEEN, row.tasks * row.gain.repeats)
        for name in self.untested(slices):
            yield name, FEWEST_SEEN
        for row in slices:
            fewest = FEWEST_SEEN if row.challenger else FEWEST_SEEN_IF_FAILING
            if self.splits.evidence == "held_out" and row.tasks < fewest:
                yield row.name, fewest - row.tasks

    def _breakdown(self, name: str, scores: Scores, tail: float, guarded: bool) -> Breakdown:
        by_group: dict[str, list[tuple[float, float]]] = {}
        for task, before, after in scores:
            by_group.setdefault(self.splits.group_of(task), []).append((before, after))
        before, after = interval.means([interval.means(own) for own in by_group.values()])
        gain = interval.gain(by_group, self.splits.evidence, tail)
        harmed = guarded and gain.high < 0
        return Breakdown(name, round(before, 9), round(after, 9), gain.tasks, gain, guarded, harmed)


def _lead(row: Breakdown) -> float:
    """Roughly, in standard errors."""
    return row.gain.mean * math.sqrt(row.gain.tasks * row.gain.repeats)
