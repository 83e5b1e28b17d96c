"""Gathers from a journal what each kind of report shows beside its result."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from optimizer.core.values import Usage
from optimizer.engine.journal.events import (
    Comparison,
    Concluded,
    Proposed,
    Reflected,
    Result,
    RolledOut,
    RunUsage,
    Spent,
    Validated,
)
from optimizer.engine.journal.home import started
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports import charts, controls, wording
from optimizer.engine.reports.faults import is_reference
from optimizer.engine.reports.summary import Evaluation, Summary, spending

MOST_CANDIDATES = 60
MOST_TASKS = 50
_PURPOSES = {"test": "Final test", "control": "Controls"}
_COST_UNITS = {"cost": "dollars", "tokens": "tokens", "time": "seconds"}


@dataclass(frozen=True)
class MovedTask:
    """A test task whose score changed: its mean score and one rollout, from each side."""

    before: float
    after: float
    old: RolledOut
    new: RolledOut
    pairs: int


@dataclass(frozen=True)
class Moves:
    title: str
    count: int
    tasks: list[MovedTask]
    """The first of them."""


def of(journal: Journal, summary: Summary) -> dict[str, Any]:
    """The variables of the kind's template."""
    if isinstance(summary, Result):
        return _optimization(journal, summary)
    if isinstance(summary, Comparison):
        return _comparison(journal, summary)
    return _evaluation(journal, summary)


def _optimization(journal: Journal, result: Result) -> dict[str, Any]:
    scores = {score.candidate: score for score in journal.all(Validated)}
    proposed = {candidate.id: candidate for candidate in journal.all(Proposed)}
    leader = result.challenger or result.winner
    candidates = _worth_showing(proposed, scores, leader.candidate)
    concluded = journal.last(Concluded) if result.gain else None
    minimized = result.saving.of if result.saving else started(journal).options.get("minimize") or "cost"
    return {
        "leader": leader,
        "winner": result.winner.candidate if result.gain and result.winner.candidate else None,
        "scores": scores,
        "curve": charts.curve(list(journal.all(Validated))),
        "costs": charts.costs(list(scores.values()), _decimal),
        "cost_unit": _COST_UNITS[minimized],
        "tree": charts.tree(candidates),
        "candidates": candidates,
        "left_out": len(proposed) - len(candidates),
        "refusals": [reflection for reflection in journal.all(Reflected) if reflection.refusal],
        "moves": _moves(journal, concluded.fixed, concluded.broken, leader.candidate) if concluded else [],
        "spending": _spending(journal, lambda rollout: _PURPOSES.get(rollout.phase, "Search")),
        "controls": controls.scores(result),
    }


def _comparison(journal: Journal, result: Comparison) -> dict[str, Any]:
    return {
        "programs": wording.programs(result),
        "repeats": wording.repeats(result.gate) if result.gate and result.gate.repeated else "",
        "moves": _moves(journal, result.fixed, result.broken, challenger=1),
        "spending": _spending(journal, lambda rollout: "B" if rollout.candidate else "A"),
    }


def _evaluation(journal: Journal, result: Evaluation) -> dict[str, Any]:
    failures = [task for task in result.tasks if task.score is None or task.score < 1]
    return {
        "failures": sorted(failures, key=lambda task: task.score or 0),
        "most_tasks": MOST_TASKS,
        "spending": _spending(journal, lambda rollout: "Rollouts"),
    }


def _decimal(value: float) -> str:
    return f"{value:,.9f}".rstrip("0").removesuffix(".")


def _spending(journal: Journal, purpose: Callable[[RolledOut], str]) -> dict[str, Usage | RunUsage]:
    rows: dict[str, Usage] = defaultdict(Usage)
    for rollout in journal.all(RolledOut, steps=False):
        rows["Reference answers" if is_reference(rollout) else purpose(rollout)] += rollout.usage
    for reflection in journal.all(Reflected):
        rows["Reflection"] += reflection.usage
    for spent in journal.all(Spent):
        rows["Work cut short"] += spent.usage
    return {**dict(sorted(rows.items())), "Total": spending(journal)[0]}


def _worth_showing(
    proposed: Mapping[int, Proposed], scores: Mapping[int, Validated], leader: int
) -> dict[int, Proposed]:
    """Every candidate of a small run; of a large one the best, with all their ancestors."""
    ranked = sorted(proposed, key=lambda id: -scores[id].score if id in scores else 1)
    kept: set[int] = set()
    for id in (0, leader, *ranked):
        pending = [id] if len(kept) < MOST_CANDIDATES else []
        while pending:
            if (id := pending.pop()) in proposed and id not in kept:
                kept.add(id)
                pending += proposed[id].parents
    return {id: proposed[id] for id in sorted(kept)}


def _moves(journal: Journal, fixed: Sequence[str], broken: Sequence[str], challenger: int) -> list[Moves]:
    wanted = {*fixed[:MOST_TASKS], *broken[:MOST_TASKS]}
    tested: dict[tuple[str, int, int], RolledOut] = {}
    for rollout in journal.all(RolledOut, steps=False):
        if rollout.phase == "test" and rollout.task in wanted and not is_reference(rollout):
            tested[rollout.task, rollout.occurrence, rollout.candidate] = rollout
    # Only pairs: the baseline may also have met another challenger, before a resume.
    pairs: dict[str, list[tuple[RolledOut, RolledOut]]] = defaultdict(list)
    for (task, occurrence, candidate), new in tested.items():
        if candidate == challenger and (old := tested.get((task, occurrence, 0))):
            pairs[task].append((old, new))
    return [
        Moves(title, len(tasks), [_moved(pairs[task], pick) for task in tasks[:MOST_TASKS] if pairs[task]])
        for title, tasks, pick in (("broken", broken, min), ("fixed", fixed, max))
    ]


def _moved(pairs: Sequence[tuple[RolledOut, RolledOut]], pick: Callable[..., Any]) -> MovedTask:
    old, new = pick(pairs, key=lambda pair: pair[1].outcome.score - pair[0].outcome.score)
    before, after = (fmean(rollout.outcome.score for rollout in side) for side in zip(*pairs, strict=True))
    return MovedTask(before, after, old, new, len(pairs))
