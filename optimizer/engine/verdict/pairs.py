"""The pairs of a test, and what they add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from optimizer.core.values import Outcome
from optimizer.engine.journal.events import Evidence, Faults, Gain, RolledOut, Saving
from optimizer.engine.reports.faults import cause_of, commonest, unmeasured
from optimizer.engine.scoring.caching import CacheDiscounts
from optimizer.engine.scoring.costs import Measure, cost_of
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator
from optimizer.engine.verdict import interval
from optimizer.engine.verdict.neighbours import design_effect, questions_by_answer
from optimizer.engine.verdict.sequential import ALPHA
from optimizer.engine.verdict.wordings import words_of

ByTask = dict[str, list[tuple[float, float]]]
NOTABLE_EFFECT = 2


class Pair(NamedTuple):
    task: str
    before: Outcome
    after: Outcome

    @property
    def is_graded(self) -> bool:
        return "ungraded" not in (self.before.fault, self.after.fault)


class _Cost(NamedTuple):
    rollout: str
    amount: float


@dataclass
class Pairs:
    evidence: Evidence
    leaders: Mapping[str, str]
    """The group of each task that has one."""
    measure: Measure | None = None

    def __post_init__(self) -> None:
        self.all: list[Pair] = []
        self._scores: ByTask = {}
        self._costs: dict[str, list[tuple[_Cost, _Cost]]] = {}
        self._cache = CacheDiscounts()
        self._words: dict[str, frozenset[str]] = {}
        self._questions: dict[str, int] | None = None

    def collect(
        self, evaluator: Evaluator, baseline: Candidate, challenger: Candidate, cases: Iterable[Case]
    ) -> None:
        """Add the cases that both sides have run."""
        if self._questions is None:
            leaders = [
                task for task in evaluator.tasks.values() if self.leaders.get(task.id, task.id) == task.id
            ]
            self._questions = questions_by_answer(leaders)
        for case in cases:
            before, after = evaluator.record(baseline, case), evaluator.record(challenger, case)
            if before and after:
                self._add(before, after)

    @property
    def ran(self) -> int:
        return len(self.all)

    @property
    def graded(self) -> int:
        return sum(map(len, self._scores.values()))

    @property
    def tasks(self) -> set[str]:
        return set(self._scores)

    @property
    def weight(self) -> int:
        """How many independent pieces of evidence they are."""
        return len(self._by_group(self._scores)) if self.evidence == "held_out" else self.graded

    @property
    def effect(self) -> float:
        """How many groups count as one, because those that read alike fared alike."""
        if self.evidence == "repeats" or not self._scores:
            return 1.0
        means = {group: interval.means(own) for group, own in self._by_group(self._scores).items()}
        differences = [after - before for before, after in means.values()]
        questions = [(self._questions or {}).get(group, 0) for group in means]
        return design_effect([self._words[group] for group in means], differences, questions)

    @property
    def scores(self) -> tuple[float, float]:
        """The baseline's and the challenger's."""
        before, after = interval.means([interval.means(own) for own in self._by_group(self._scores).values()])
        return round(before, 9), round(after, 9)

    @property
    def fixed(self) -> tuple[str, ...]:
        return tuple(task for task, lead in self._leads().items() if lead > 0)

    @property
    def broken(self) -> tuple[str, ...]:
        return tuple(task for task, lead in self._leads().items() if lead < 0)

    @property
    def faults(self) -> Faults:
        return Faults(*map(len, self._causes()))

    @property
    def commonest_fault(self) -> str | None:
        return commonest(list(chain(*self._causes())))

    @property
    def unmeasured(self) -> str | None:
        sides = [pair.before for pair in self.all], [pair.after for pair in self.all]
        return unmeasured(sides, len({pair.task for pair in self.all}))

    @property
    def notices(self) -> list[str]:
        found = []
        if ungraded := self.ran - self.graded:
            found.append(
                f"{ungraded} of {self.ran} pairs lack a score from the judge. The scores leave them out, "
                "and the gain's interval allows for the worst and the best that they could have been."
            )
        if (effect := self.effect) >= NOTABLE_EFFECT:
            found.append(
                f"Tasks that are alike also fared alike, so the interval counts {self.weight:,} as "
                f"{self.weight / effect:,.0f}. More varied tasks would narrow it."
            )
        return found

    def gain(self, tail: float = ALPHA, *, rare_losses: bool = False) -> Gain:
        """Its interval allows for any score that the judge did not give."""
        estimate = partial(
            interval.gain, evidence=self.evidence, tail=tail, rare_losses=rare_losses, effect=self.effect
        )
        found = estimate(self._by_group(self._scores))
        if self.graded < self.ran:
            worst, best = estimate(self._filled_in(1.0, 0.0)), estimate(self._filled_in(0.0, 1.0))
            found = replace(found, low=min(found.low, worst.low), high=max(found.high, best.high))
        return replace(found, repeats=min(map(len, self._scores.values())))

    def saving(self, tail: float = ALPHA) -> Saving | None:
        if self.measure is None:
            return None
        earned = self._cache.earned()
        costs = {
            task: [(a.amount - earned[a.rollout], b.amount - earned[b.rollout]) for a, b in own]
            for task, own in self._costs.items()
        }
        by_group = self._by_group(costs)
        words = [self._words[group] for group in by_group] if self.evidence == "held_out" else None
        return interval.saving(by_group, self.evidence, self.measure, tail, words)

    def _add(self, before: RolledOut, after: RolledOut) -> None:
        slim = (replace(record.outcome, output=None, steps=(), printed="") for record in (before, after))
        pair = Pair(before.task, *slim)
        self.all.append(pair)
        if not pair.is_graded:
            return
        self._scores.setdefault(before.task, []).append((before.outcome.score, after.outcome.score))
        self._words.setdefault(self.leaders.get(before.task, before.task), words_of(before.input))
        if self.measure:
            a, b = (_Cost(record.key, cost_of(record, self.measure)) for record in (before, after))
            self._costs.setdefault(before.task, []).append((a, b))
        if self.measure == "cost":
            self._cache.add(before)
            self._cache.add(after)

    def _causes(self) -> list[list[str]]:
        sides = (pair.before for pair in self.all), (pair.after for pair in self.all)
        return [list(filter(None, map(cause_of, side))) for side in sides]

    def _filled_in(self, before: float, after: float) -> ByTask:
        """Each group's scores, with these for the baseline's and the challenger's that are missing."""
        by_task: ByTask = {}
        for task, old, new in self.all:
            old_score = before if old.fault == "ungraded" else old.score
            new_score = after if new.fault == "ungraded" else new.score
            by_task.setdefault(task, []).append((old_score, new_score))
        return self._by_group(by_task)

    def _by_group(self, by_task: ByTask) -> ByTask:
        by_group: ByTask = {}
        for task, own in by_task.items():
            by_group.setdefault(self.leaders.get(task, task), []).extend(own)
        return by_group

    def _leads(self) -> dict[str, float]:
        means = {task: interval.means(own) for task, own in self._scores.items()}
        return {task: round(after - before, 9) for task, (before, after) in means.items()}
