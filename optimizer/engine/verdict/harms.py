"""What a mean hides: both sides on each part of the score and each slice of the tasks.

The slices share one chance of a false harm, and the guarded parts another, so each interval is widened for
their number (Bonferroni's rule).
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from optimizer.engine.journal.events import Breakdown
from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.verdict import interval
from optimizer.engine.verdict.pairs import Pair
from optimizer.engine.verdict.power import FEWEST_PAIRS
from optimizer.engine.verdict.sequential import ALPHA
from optimizer.engine.verdict.splits import Splits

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
        for task, before, after in pairs:
            guarded.update(before.gates, after.gates)
            for name in filter(after.parts.__contains__, before.parts):
                scores.setdefault(name, []).append((task, before.parts[name], after.parts[name]))
        tail = ALPHA / max(1, len(guarded))
        return tuple(self._breakdown(name, own, tail, name in guarded) for name, own in scores.items())

    def slices(self, pairs: Sequence[Pair]) -> tuple[Breakdown, ...]:
        """Those that have a pair, the greatest loss first."""
        by_task: dict[str, Scores] = {}
        for pair in filter(lambda pair: pair.is_graded, pairs):
            by_task.setdefault(pair.task, []).append((pair.task, pair.before.score, pair.after.score))
        found = []
        for name, tasks in self._slices.items():
            if scores := [score for task in sorted(by_task.keys() & tasks) for score in by_task[task]]:
                found.append(self._breakdown(name, scores, self._slice_tail, guarded=True))
        return tuple(sorted(found, key=lambda row: (not row.harmed, row.gain.mean, row.name)))

    def rows(self, pairs: Sequence[Pair]) -> list[Breakdown]:
        return [*self.parts(pairs), *self.slices(pairs)]

    def untested(self, pairs: Sequence[Pair]) -> list[str]:
        tested = {pair.task for pair in pairs}
        return [name for name, tasks in self._slices.items() if tested.isdisjoint(tasks)]

    def next_cases(self, pairs: Sequence[Pair], unused: Sequence[Case]) -> list[Case]:
        """Those of `unused` that could show a harm, the likeliest first. None once one is confirmed."""
        parts, slices = self.parts(pairs), self.slices(pairs)
        if any(row.harmed for row in (*parts, *slices)):
            return []
        chosen: dict[Case, None] = {}
        for tasks, count in self._needs(parts, slices, self.untested(pairs)):
            if len(chosen) >= STEP:
                break
            fitting = (case for case in unused if tasks is None or case.task in tasks)
            chosen |= dict.fromkeys(islice(fitting, count))
        return list(chosen)

    def _needs(
        self, parts: Iterable[Breakdown], slices: Sequence[Breakdown], untested: Iterable[str]
    ) -> Iterator[tuple[Collection[str] | None, int]]:
        """From which tasks, or from any, how many more are wanted. What is behind gets as many again."""
        rows = [(row, None) for row in parts if row.guarded] + [(r, self._slices[r.name]) for r in slices]
        behind = sorted(((row, tasks) for row, tasks in rows if row.gain.mean < 0), key=lambda r: _lead(r[0]))
        for row, tasks in behind:
            yield tasks, max(FEWEST_SEEN, row.gain.tasks * row.gain.repeats)
        for name in untested:
            yield self._slices[name], FEWEST_SEEN
        for row in slices:
            fewest = FEWEST_SEEN if row.challenger else FEWEST_SEEN_IF_FAILING
            if self.splits.evidence == "held_out" and row.tasks < fewest:
                yield self._slices[row.name], fewest - row.tasks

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
