"""The pairs of a test, and what they add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from optimizer.engine.journal.events import Evidence, Faults, Gain, RolledOut, Saving
from optimizer.engine.reports.faults import cause_of, commonest, is_ungraded
from optimizer.engine.scoring.baseline import NEARLY_ALL
from optimizer.engine.scoring.costs import Measure, cost_of
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator
from optimizer.engine.verdict import interval
from optimizer.engine.verdict.neighbours import design_effect
from optimizer.engine.verdict.sequential import ALPHA
from optimizer.engine.verdict.wordings import words_of

ByTask = dict[str, list[tuple[float, float]]]
NOTABLE_EFFECT = 2


@dataclass
class Pairs:
    evidence: Evidence
    leaders: Mapping[str, str]
    """The group of each task that has one."""
    measure: Measure | None = None

    def __post_init__(self) -> None:
        self.ran = 0
        self._scores: ByTask = {}
        self._costs: ByTask = {}
        self._words: dict[str, frozenset[str]] = {}
        self._causes: tuple[list[str], list[str]] = ([], [])
        self._failed_alike: list[str] = []

    def collect(
        self, evaluator: Evaluator, baseline: Candidate, challenger: Candidate, cases: Iterable[Case]
    ) -> None:
        """Add the cases that both sides have run."""
        for case in cases:
            before, after = evaluator.record(baseline, case), evaluator.record(challenger, case)
            if before and after:
                self._add(before, after)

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
        return design_effect([self._words[group] for group in means], differences)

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
        return Faults(*map(len, self._causes))

    @property
    def commonest_fault(self) -> str | None:
        return commonest([*self._causes[0], *self._causes[1]])

    @property
    def common_failure(self) -> str | None:
        """The one error for which both sides scored 0 in nearly every pair."""
        cause = commonest(self._failed_alike)
        return cause if cause and self._failed_alike.count(cause) >= NEARLY_ALL * self.ran else None

    @property
    def notices(self) -> list[str]:
        found = []
        if ungraded := self.ran - self.graded:
            found.append(
                f"{ungraded} of {self.ran} pairs are left out, because the judge gave one side no score."
            )
        if (effect := self.effect) >= NOTABLE_EFFECT:
            found.append(
                f"Tasks that read alike also fared alike, so the interval counts {self.weight:,} as "
                f"{self.weight / effect:,.0f}. More varied tasks would narrow it."
            )
        if cause := self.common_failure:
            found.append(
                f"Both sides failed with one error in {self._failed_alike.count(cause)} of {self.ran} pairs, "
                f"so this verdict says nothing about either. Mend it, and run again: {cause}"
            )
        return found

    def gain(self, tail: float = ALPHA, *, rare_losses: bool = False) -> Gain:
        scores = self._by_group(self._scores)
        found = interval.gain(scores, self.evidence, tail, rare_losses=rare_losses, effect=self.effect)
        return replace(found, repeats=min(map(len, self._scores.values())))

    def saving(self, tail: float = ALPHA) -> Saving | None:
        if self.measure is None:
            return None
        return interval.saving(self._by_group(self._costs), self.evidence, self.measure, tail)

    def _add(self, before: RolledOut, after: RolledOut) -> None:
        self.ran += 1
        first, second = cause_of(before.outcome), cause_of(after.outcome)
        for causes, cause in zip(self._causes, (first, second), strict=True):
            if cause:
                causes.append(cause)
        if first and first == second and before.outcome.score == after.outcome.score == 0:
            self._failed_alike.append(first)
        if is_ungraded(before) or is_ungraded(after):
            return
        self._scores.setdefault(before.task, []).append((before.outcome.score, after.outcome.score))
        self._words.setdefault(self.leaders.get(before.task, before.task), words_of(before.input))
        if self.measure:
            costs = cost_of(before, self.measure), cost_of(after, self.measure)
            self._costs.setdefault(before.task, []).append(costs)

    def _by_group(self, by_task: ByTask) -> ByTask:
        by_group: ByTask = {}
        for task, own in by_task.items():
            by_group.setdefault(self.leaders.get(task, task), []).extend(own)
        return by_group

    def _leads(self) -> dict[str, float]:
        means = {task: interval.means(own) for task, own in self._scores.items()}
        return {task: round(after - before, 9) for task, (before, after) in means.items()}
