"""A run's result, read from its journal, whether or not the run has finished."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal, TypeVar

from optimizer.core.errors import UsageError
from optimizer.core.values import Usage
from optimizer.engine.journal.events import (
    Checked,
    Compared,
    Comparison,
    Concluded,
    Contender,
    Decided,
    Faults,
    Gain,
    Judged,
    Measured,
    Noted,
    Planned,
    Proposed,
    Reflected,
    Result,
    Resumed,
    RolledOut,
    RunUsage,
    Side,
    Spent,
    StatusChanged,
    Validated,
)
from optimizer.engine.journal.home import started, status
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports.faults import (
    IN_GRADING,
    cause_of,
    commonest,
    is_reference,
    is_ungraded,
    unmeasured,
)

SPLITS = "shape"
SLICES = "slices"
EVALUATED = "evaluated"
"""The names under which a journal keeps the splits, and an evaluation's slices and end."""
JUDGE = "judge"

_NO_WINNER = {
    "agent": "ran an agent, so it has no winner. See: optimize logs",
    "evaluation": "is an evaluation, so it has no winner. See: optimize show",
    "comparison": "is a comparison, so it has no winner to apply. See: optimize show",
}


@dataclass(frozen=True)
class TaskScore:
    id: str
    input: Any
    expected: Any
    output: Any
    score: float | None
    """None where a judge gave none."""
    feedback: str


@dataclass(frozen=True)
class Mean:
    """An evaluation's score on one part of the score, or on one slice of the tasks."""

    name: str
    score: float
    tasks: int


@dataclass(frozen=True)
class Evaluation(Measured):
    """What `eval --json` prints. With repeats, a task has an entry for each."""

    score: float | Any
    """The mean, in which a group counts once. None only while an unfinished evaluation has none."""
    tasks: list[TaskScore]
    usage: RunUsage
    faults: int = 0
    kind: Literal["evaluation"] = "evaluation"
    parts: tuple[Mean, ...] = ()
    slices: tuple[Mean, ...] = ()


Summary = Result | Evaluation | Comparison
S = TypeVar("S", bound=Summary)


def summarize(journal: Journal) -> Summary:
    return as_checked(unchecked(journal), last_check(journal))


def unchecked(journal: Journal) -> Summary:
    """As the run itself found it, before any labels."""
    kind = started(journal).kind
    if kind == "evaluation":
        return evaluation(journal)
    return comparison(journal) if kind == "comparison" else _optimization(journal)


def result(journal: Journal) -> Result:
    """The verdict of the last final test, which stands until the next. Before the first, the best so far."""
    return as_checked(_optimization(journal), last_check(journal))


def conclusions(journal: Journal) -> list[Result]:
    """The result of each final test, as people's labels left it."""
    found: list[tuple[Result, Checked | None]] = []
    for entry in journal.entries(kinds=(Concluded, Checked)):
        if isinstance(entry.event, Concluded):
            found.append((entry.event.result, None))
        elif isinstance(entry.event, Checked) and found:
            found[-1] = found[-1][0], entry.event
    return [as_checked(own, checked) for own, checked in found]


def last_check(journal: Journal) -> Checked | None:
    """None if there has been another final test since."""
    stands = journal.last_seq(Checked) > journal.last_seq(Concluded)
    return journal.last(Checked) if stands else None


def as_checked(found: S, checked: Checked | None) -> S:
    """Labels decide the gain, the verdict and the winner. The scores stay the judge's."""
    if checked is None:
        return found
    changes: dict[str, Any] = {"judged": checked.judged}
    if checked.verdict:
        changes |= {"verdict": checked.verdict, "gain": checked.judged.corrected}
        if isinstance(found, Result):
            winner = found.baseline if checked.verdict == "no_gain" else found.challenger
            changes |= {"winner": winner, "more_pairs": None}
        elif isinstance(found, Comparison) and found.gate:
            changes["gate"] = replace(found.gate, passed=checked.passed)
    return replace(found, **changes)


def judged(journal: Journal, gain: Gain | None = None) -> Judged | None:
    """Before any labels. None unless the metric has called a model."""
    judge = journal.get(Decided, JUDGE)
    return Judged(judge.value, gain) if judge else None


def _optimization(journal: Journal) -> Result:
    start = started(journal)
    if start.kind != "optimization":
        raise UsageError(f"Run {start.run_id} {_NO_WINNER[start.kind]} {start.run_id}")
    concluded = journal.last(Concluded)
    if concluded and is_concluded(journal):
        return concluded.result
    found = (
        replace(concluded.result, continued=True, usage=spending(journal)[0])
        if concluded
        else so_far(journal)
    )
    return replace(found, status=status(journal), notes=_notes_and_end(journal))


def evaluation(journal: Journal) -> Evaluation:
    splits = journal.get(Decided, SPLITS)
    order = {task: at for at, task in enumerate(splits.value["test"] if splits else ())}
    leaders = splits.value.get("leaders", {}) if splits else {}
    records = sorted(journal.all(RolledOut, steps=False), key=lambda one: (order[one.task], one.occurrence))
    outcomes = [record.outcome for record in records]
    causes = list(filter(None, map(cause_of, outcomes)))
    used, errors = spending(journal)
    finished = is_concluded(journal)
    remarks = notes(journal) if finished else _notes_and_end(journal)
    if ungraded := sum(map(is_ungraded, records)):
        remarks += (f"The judge gave {ungraded} of {len(records)} rollouts no score. They count as 0.",)
    return Evaluation(
        score=_mean("", [(r.task, r.outcome.score) for r in records], leaders).score if records else None,
        tasks=list(map(_scored, records)),
        usage=used,
        run_id=started(journal).run_id,
        status="finished" if finished else status(journal),
        faults=len(causes),
        commonest_fault=commonest(causes),
        metric_errors=errors,
        notes=remarks,
        parts=_parts(records, leaders),
        slices=_slices(records, leaders, journal.get(Decided, SLICES)),
        unmeasured=unmeasured([outcomes], len(order)) if finished else None,
        judged=judged(journal),
    )


def _scored(record: RolledOut) -> TaskScore:
    outcome = record.outcome
    score = None if is_ungraded(record) else outcome.score
    return TaskScore(record.task, record.input, record.expected, outcome.output, score, outcome.feedback)


def _parts(records: Iterable[RolledOut], leaders: Mapping[str, str]) -> tuple[Mean, ...]:
    scores: dict[str, list[tuple[str, float]]] = {}
    for record in records:
        for name, score in record.outcome.parts.items():
            scores.setdefault(name, []).append((record.task, score))
    return tuple(_mean(name, own, leaders) for name, own in scores.items())


def _slices(
    records: Iterable[RolledOut], leaders: Mapping[str, str], slices: Decided | None
) -> tuple[Mean, ...]:
    """The lowest first."""
    scores: dict[str, list[float]] = defaultdict(list)
    for record in records:
        scores[record.task].append(record.outcome.score)
    means = (
        _mean(name, [(task, score) for task in tasks for score in scores[task]], leaders)
        for name, tasks in (slices.value.items() if slices else ())
    )
    return tuple(sorted(means, key=lambda mean: (mean.score, mean.name)))


def _mean(name: str, scores: Iterable[tuple[str, float]], leaders: Mapping[str, str]) -> Mean:
    """Of some tasks' scores. A group counts once."""
    by_group: dict[str, list[float]] = {}
    for task, score in scores:
        by_group.setdefault(leaders.get(task, task), []).append(score)
    return Mean(name, fmean(map(fmean, by_group.values())), len(by_group))


def comparison(journal: Journal) -> Comparison:
    """Until it has finished, it has what each side has spent, and neither scores nor a verdict."""
    if compared := journal.last(Compared):
        return compared.result
    start = started(journal)
    a = _side(journal, 0, start.program, start.models["agent"])
    a = replace(a, commit=start.commit)
    b = _side(journal, 1, start.against or start.program, start.models["against"])
    return Comparison(
        start.run_id,
        status(journal),
        "unclear",
        a,
        b,
        gain=None,
        faults=Faults(),
        notes=_notes_and_end(journal),
        metric_errors=spending(journal)[1],
        judged=judged(journal),
    )


def is_concluded(journal: Journal) -> bool:
    """Whether the run has its result, and no resume has raised its budget since."""
    if journal.count(Compared) or journal.get(Decided, EVALUATED):
        return True
    return journal.last_seq(Concluded) > max(journal.last_seq(Planned), journal.last_seq(Resumed))


def so_far(journal: Journal) -> Result:
    """The best candidate by its score in the search, which no test has confirmed."""
    start, planned = started(journal), journal.last(Planned)
    moved_to = start.options.get("move_to")
    values = {target.name: target.value for target in start.targets}
    baseline = best = Contender(values, None, model=start.models.get("agent") if moved_to else None)
    for event in journal.all(Validated):
        if event.candidate == 0:
            baseline = replace(baseline, score=event.score)
            best = baseline if event.best or best.candidate == 0 else best
        elif event.best and (proposed := journal.get(Proposed, str(event.candidate))):
            best = Contender(proposed.values, event.score, event.candidate, moved_to)
    used, errors = spending(journal)
    return Result(
        run_id=start.run_id,
        status="running",
        stop_reason=None,
        verdict="unconfirmed" if best.candidate else "no_gain",
        evidence=planned.evidence if planned else None,
        baseline=baseline,
        winner=best,
        gain=None,
        usage=used,
        metric_errors=errors,
        notes=notes(journal),
        judged=judged(journal),
        faults=Faults(),
    )


def spending(journal: Journal) -> tuple[RunUsage, dict[str, int]]:
    """All that the run has used, and how often the metric failed on each task."""
    total, rollouts, errors = Usage(), 0, Counter[str]()
    for entry in journal.entries(kinds=(RolledOut, Reflected, Spent), steps=False):
        event = entry.event
        assert isinstance(event, RolledOut | Reflected | Spent)
        total += event.usage
        if isinstance(event, RolledOut):
            rollouts += 1
            if event.outcome.fault in IN_GRADING and not is_reference(event) and event.phase != "control":
                errors[event.task] += 1
    return RunUsage(rollouts, **vars(total)), dict(sorted(errors.items()))


def notes(journal: Journal) -> tuple[str, ...]:
    return tuple(note.message for note in journal.all(Noted))


def _notes_and_end(journal: Journal) -> tuple[str, ...]:
    """With the reason why an unfinished run is not running."""
    last = journal.last(StatusChanged)
    ended = last and last.message and status(journal) != "running"
    return (*notes(journal), last.message) if last and ended else notes(journal)


def _side(journal: Journal, candidate: int, program: str, model: str) -> Side:
    total, seconds = Usage(), []
    for record in journal.all(RolledOut, steps=False):
        if record.candidate == candidate:
            total += record.usage
            seconds.append(record.ended - record.started)
    usage = RunUsage(len(seconds), **vars(total))
    return Side(program, model, None, usage, fmean(seconds) if seconds else None)
