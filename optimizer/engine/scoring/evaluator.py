"""Where candidates are tried: each rollout is answered from the journal, or paid for and recorded."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from optimizer.core.errors import BudgetSpent, LostRollout, Stopped
from optimizer.core.values import Outcome, Task, Usage, Values
from optimizer.engine.journal.events import Proposed, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.model_watch import ModelWatch
from optimizer.engine.scoring.watch import Watch
from optimizer.engine.scoring.withholding import Withholding

T = TypeVar("T")
Phase = Literal["train", "val", "test", "control"]
FEWEST_TURNS = 3
LONGEST_TURN = 12
ATTEMPTS = 5


class Reply(NamedTuple):
    text: str
    finish_reason: str | None
    usage: Usage


class World(Protocol):
    """What the search pays for: sandboxes and models in a run, arithmetic in a simulation."""

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]: ...

    def reflect(self, request: dict[str, Any]) -> Reply: ...

    def cancel(self) -> None:
        """End the work in flight."""


@dataclass(frozen=True)
class Sides:
    """A world in which the baseline runs on one model or program, and all other candidates on another."""

    baseline: World
    challenger: World

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        return self.challenger.rollout(values, task, seed)

    def reflect(self, request: dict[str, Any]) -> Reply:
        return self.challenger.reflect(request)

    def cancel(self) -> None:
        self.baseline.cancel()
        self.challenger.cancel()


class Case(NamedTuple):
    task: str
    occurrence: int = 0


@dataclass(eq=False)
class Candidate:
    id: int
    values: Values
    scores: dict[Case, float] = field(default_factory=dict)
    """In the order that they were asked for, which a replay repeats."""
    failed_gates: dict[str, set[Case]] = field(default_factory=dict)

    def keep(self, case: Case, outcome: Outcome) -> None:
        self.scores[case] = outcome.score
        for gate in outcome.gates:
            if outcome.parts[gate] < 1:
                self.failed_gates.setdefault(gate, set()).add(case)

    @property
    def length(self) -> int:
        return len(json.dumps([each for each in self.values.values() if isinstance(each, str | list)]))


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=4).digest()) >> 1


class Evaluator:
    def __init__(
        self,
        world: World,
        journal: Journal,
        tasks: Sequence[Task],
        budget: Budget,
        seed: int,
        stop: threading.Event,
        leaders: Mapping[str, str] | None = None,
    ) -> None:
        self.world = world
        self.journal = journal
        self.budget = budget
        self.seed = seed
        self.first_occurrence = 0
        """Added to each case's occurrence in the journal. Raising it sets all earlier scores aside."""
        self._stop = stop
        self.tasks = {task.id: task for task in tasks}
        self._withholding = Withholding(self.tasks, leaders or {})
        self.candidates: list[Candidate] = []
        self._by_values: dict[str, Candidate] = {}
        self._baselines: set[int] = set()
        self._went_last: Candidate | None = None
        self._watch = Watch(journal)
        self.model_watch = ModelWatch(journal)
        self._pool = ThreadPoolExecutor(budget.workers, "rollout")

    def find(self, values: Values) -> Candidate | None:
        return self._by_values.get(json.dumps(values, sort_keys=True))

    def add(self, values: Values, parents: Sequence[Candidate], origin: Any) -> Candidate:
        event = Proposed(len(self.candidates), values, tuple(parent.id for parent in parents), origin)
        self.journal.append(event)
        candidate = Candidate(event.id, values)
        self.candidates.append(candidate)
        if origin == "baseline":
            self._baselines.add(candidate.id)
        self._by_values[json.dumps(values, sort_keys=True)] = candidate
        return candidate

    def run(self, candidates: Sequence[Candidate], cases: Sequence[Case], phase: Phase) -> list[list[float]]:
        """Each candidate's scores on the cases. A batch that the budget cannot finish is not begun."""
        wanted = []
        for turn in self._turns(list(dict.fromkeys(cases))):
            # Whoever went last goes on, since its prompt is cached. So they also take turns at going first.
            for candidate in candidates[::-1] if self._went_last in candidates[-1:] else candidates:
                wanted += [(candidate, case) for case in turn if case not in candidate.scores]
                self._went_last = candidate
        self.budget.take(len(wanted))
        outcomes = self.together([partial(self._score, candidate, case, phase) for candidate, case in wanted])
        for (candidate, case), outcome in zip(wanted, outcomes, strict=True):
            candidate.keep(case, outcome)
        self._watch.check()
        self.model_watch.check()
        return [[candidate.scores[case] for case in cases] for candidate in candidates]

    def record(self, candidate: Candidate, case: Case) -> RolledOut | None:
        occurrence = self.first_occurrence + case.occurrence
        return self.journal.get(RolledOut, f"{candidate.id}/{occurrence}/{case.task}")

    def records(self, candidate: Candidate, cases: Sequence[Case]) -> list[RolledOut]:
        return [record for case in cases if (record := self.record(candidate, case))]

    def together(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Run jobs on the workers. After a failure no more begin, but those under way are let finish."""
        failures: list[BaseException] = []

        def guarded(job: Callable[[], T]) -> Any:
            try:
                return None if failures or self._stop.is_set() else job()
            except BaseException as error:
                failures.append(error)

        futures = [self._pool.submit(guarded, job) for job in jobs]
        try:
            while wait(futures, timeout=0.1).not_done:
                if self._stop.is_set():
                    raise Stopped("Stopped on request.")
                if self.budget.overdue:
                    raise BudgetSpent("time")
        except BaseException as error:
            failures.insert(0, error)
            self.world.cancel()
            wait(futures, timeout=10)
        if self._stop.is_set():
            raise Stopped("Stopped on request.")
        if failures:
            raise failures[0]
        return [future.result() for future in futures]

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _turns(self, cases: list[Case]) -> list[list[Case]]:
        """Candidates take short turns, so that a batch cut short leaves whole pairs.

        One worker mostly means a local model, which must read a prompt again after each change of candidate.
        There a turn is several cases long.
        """
        length = min(len(cases) // FEWEST_TURNS, LONGEST_TURN) if self.budget.workers == 1 else 1
        length = max(length, 1)
        return [cases[start : start + length] for start in range(0, len(cases), length)]

    def _score(self, candidate: Candidate, case: Case, phase: Phase) -> Outcome:
        record = self.record(candidate, case) or self._roll_out(candidate, case, phase)
        self.budget.observe(record.usage.cost, record.ended - record.started)
        self._watch.see(record, as_shipped=candidate.id in self._baselines)
        self.model_watch.see(record)
        return replace(record.outcome, steps=(), output=None)  # A whole batch of these is held at once.

    def _roll_out(self, candidate: Candidate, case: Case, phase: Phase, attempt: int = 1) -> RolledOut:
        self.budget.admit()
        task = self.tasks[case.task]
        occurrence = self.first_occurrence + case.occurrence
        # Every candidate meets a case with the same seed, which makes their scores pairs.
        seed = derive_seed(self.seed, task.id, occurrence)
        world = self.world.baseline if isinstance(self.world, Sides) and candidate.id == 0 else self.world
        values = self._withholding.values_for(task, candidate.values)
        started = time.time()
        try:
            outcome, usage = world.rollout(values, task, seed)
        except LostRollout:
            if attempt == ATTEMPTS or self._stop.wait(0.2 * attempt):
                raise
            return self._roll_out(candidate, case, phase, attempt + 1)
        record = RolledOut(
            candidate.id,
            task.id,
            occurrence,
            phase,
            outcome,
            usage,
            started,
            time.time(),
            task.input,
            task.expected,
        )
        self.journal.append(record)
        return record
