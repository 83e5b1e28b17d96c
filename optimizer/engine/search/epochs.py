"""Epochs let the search change between a stop and a resume.

Within an epoch, a resume replays the search move for move, and the journal answers for what was paid. If
the search has another revision, or strays from its record, a new epoch opens. That one inherits what was
recorded as facts, and has nothing to replay.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from threading import Event
from typing import Any

from optimizer.core.values import Values
from optimizer.engine.journal.events import Decided, Noted, Proposed, Reflected, RolledOut, Validated
from optimizer.engine.journal.store import Journal
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator, Phase, World
from optimizer.engine.search.problem import Problem

SEARCH_REVISION = 5
"""Raise it when the search would choose otherwise. Forgetting to is safe: the replay then diverges."""
METRICS_REVISION = 3
"""Raise it when `optimizer_metrics` or the judge would score a rollout otherwise."""
OCCURRENCES = 10_000
"""How far a change of metrics moves every occurrence, so that no old rollout answers for a new one."""
AFTER_SEARCH = OCCURRENCES // 2
"""The first occurrence of the rollouts that follow a search, and so are no part of its replay."""

SEARCH_CHANGED = (
    "The search has changed since this run stopped. It keeps its {candidates} candidates and their scores, "
    "and goes on from the best, #{best}."
)
METRICS_CHANGED = (
    "Our metrics have changed since this run stopped, so its {rollouts} rollouts no longer count as "
    "evidence. They still count against the budget. The baseline and the best candidate are scored again."
)


class Diverged(Exception):
    """The replay asked for something other than what the journal recorded."""


@dataclass(frozen=True)
class Epoch:
    number: int
    revision: str
    metrics_revision: int
    first_occurrence: int = 0
    candidates: int = 0
    """How many it inherits; likewise `rollouts` and `reflections`."""
    rollouts: int = 0
    reflections: int = 0
    best: int = 0
    """The candidate that it starts from."""


def revision() -> str:
    """The libraries' random draws are replayed too, so their versions are part of it."""
    return f"{SEARCH_REVISION}, gepa {version('gepa')}, optuna {version('optuna')}"


def current_epoch(journal: Journal, our_metrics: bool) -> Epoch:
    """The epoch to replay, which is a new one if the search or a metric in use has changed."""
    metrics_revision = METRICS_REVISION if our_metrics else 0
    recorded = [event.value for event in journal.all(Decided) if event.name.startswith("epoch/")]
    if not recorded:
        return _record(journal, Epoch(0, revision(), metrics_revision))
    last = Epoch(**recorded[-1])
    if (last.revision, last.metrics_revision) == (revision(), metrics_revision):
        return last
    return next_epoch(journal, last, metrics_revision)


def next_epoch(journal: Journal, last: Epoch, metrics_revision: int) -> Epoch:
    metrics_changed = metrics_revision != last.metrics_revision
    bests = [event.candidate for event in journal.all(Validated) if event.best]
    epoch = Epoch(
        number=last.number + 1,
        revision=revision(),
        metrics_revision=metrics_revision,
        first_occurrence=last.first_occurrence + (OCCURRENCES if metrics_changed else 0),
        candidates=journal.count(Proposed),
        rollouts=journal.count(RolledOut),
        reflections=max((event.number + 1 for event in journal.all(Reflected)), default=0),
        best=bests[-1] if bests else 0,
    )
    message = METRICS_CHANGED if metrics_changed else SEARCH_CHANGED
    journal.append(Noted(message.format(**asdict(epoch))))
    return _record(journal, epoch)


def _record(journal: Journal, epoch: Epoch) -> Epoch:
    journal.append(Decided(f"epoch/{epoch.number}", asdict(epoch)))
    return epoch


class EpochEvaluator(Evaluator):
    """Starts with what the epoch inherits, and pays for nothing new until the rest has been replayed."""

    def __init__(
        self, epoch: Epoch, problem: Problem, world: World, journal: Journal, budget: Budget, stop: Event
    ) -> None:
        seed, leaders = problem.options.seed, problem.splits.leaders
        super().__init__(world, journal, problem.tasks, budget, seed, stop, leaders)
        self.first_occurrence = epoch.first_occurrence
        self.epoch = epoch
        self._unreplayed: set[tuple[int, Case]] = set()
        for event in journal.all(Proposed):
            if event.id < epoch.candidates:
                self.add(event.values, [self.candidates[parent] for parent in event.parents], event.origin)
        for position, record in enumerate(journal.all(RolledOut, steps=False)):
            case = Case(record.task, record.occurrence - epoch.first_occurrence)
            if record.phase == "test" or not 0 <= case.occurrence < AFTER_SEARCH:
                continue
            if position < epoch.rollouts:
                self.candidates[record.candidate].keep(case, record.outcome)
                budget.observe(record.usage.cost, record.ended - record.started)
            else:
                self._unreplayed.add((record.candidate, case))
        # The replay counts its own rollouts as it meets them.
        budget.used = journal.count(RolledOut) - len(self._unreplayed)

    def add(self, values: Values, parents: Sequence[Candidate], origin: Any) -> Candidate:
        while origin != "restored" and (taken := self.journal.get(Proposed, str(len(self.candidates)))):
            if taken.origin != "restored":
                break
            # It was made after the search had ended, before a resume let that go on.
            self.candidates.append(Candidate(taken.id, taken.values))
        event = Proposed(len(self.candidates), values, tuple(parent.id for parent in parents), origin)
        recorded = self.journal.get(Proposed, event.key)
        if recorded is None:
            self.check_replayed()
        elif recorded != event:
            raise Diverged
        return super().add(values, parents, origin)

    def run(self, candidates: Sequence[Candidate], cases: Sequence[Case], phase: Phase) -> list[list[float]]:
        wanted = {(one.id, case) for one in candidates for case in cases if case not in one.scores}
        pays = not wanted <= self._unreplayed
        self._unreplayed -= wanted
        if pays and phase != "test" and cases[0].occurrence < AFTER_SEARCH:
            self.check_replayed()
        return super().run(candidates, cases, phase)

    @property
    def is_replaying(self) -> bool:
        return bool(self._unreplayed)

    def check_replayed(self) -> None:
        if self.is_replaying:
            raise Diverged
