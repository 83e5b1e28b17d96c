"""Gathers what the HTML report shows. The template escapes every value."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from typing import Any

from jinja2 import Environment, StrictUndefined

from optimizer.core.errors import UsageError
from optimizer.core.values import Usage
from optimizer.journal.events import Concluded, Proposed, Reflected, Result, RolledOut, Spent, Validated
from optimizer.journal.home import started
from optimizer.journal.store import Journal
from optimizer.reports import changes, charts
from optimizer.reports.summary import result

MOST_CANDIDATES = 60
MOST_TASKS = 50


@dataclass(frozen=True)
class _Moved:
    """A test task whose score changed: its mean score and one rollout, from each side."""

    before: float
    after: float
    old: RolledOut
    new: RolledOut


def render(journal: Journal) -> str:
    start = started(journal)
    if start.kind != "optimization":
        raise UsageError(
            f"Run {start.run_id} is an agent's run and has no report: optimize logs {start.run_id}"
        )
    summary, concluded = result(journal), journal.last(Concluded)
    if summary.gain is None:
        concluded = None
    scores = {each.candidate: each for each in journal.all(Validated)}
    proposed = {each.id: each for each in journal.all(Proposed)}
    leader = summary.challenger or summary.winner
    candidates = _worth_showing(proposed, scores, leader.candidate)
    reflections = list(journal.all(Reflected))
    fixed, broken = (concluded.fixed, concluded.broken) if concluded else ((), ())
    wanted = {*fixed[:MOST_TASKS], *broken[:MOST_TASKS]}
    spending: dict[str, Usage] = defaultdict(Usage)
    tested: dict[tuple[str, int], list[RolledOut]] = defaultdict(list)
    for rollout in journal.all(RolledOut):
        spending["Final test" if rollout.phase == "test" else "Search"] += rollout.usage
        if rollout.phase == "test" and rollout.task in wanted:
            tested[rollout.task, rollout.candidate].append(rollout)
    for reflection in reflections:
        spending["Reflection"] += reflection.usage
    for spent in journal.all(Spent):
        spending["Work cut short"] += spent.usage
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(points=_points, signed=_signed, clipped=_clipped, dollars=_dollars)
    environment.globals.update(changed=changes.changed, by_words=changes.by_words)
    page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        start=start,
        program=Path(start.program).name,
        result=summary,
        headline=headline(summary),
        leader=leader,
        interval=summary.gain and charts.interval(summary.gain),
        curve=charts.curve(list(scores.values())),
        tree=charts.tree(candidates),
        candidates=candidates,
        left_out=len(proposed) - len(candidates),
        scores=scores,
        refusals=[each for each in reflections if each.refusal],
        moves=[
            (title, len(tasks), _moves(tasks[:MOST_TASKS], tested, leader.candidate, title == "fixed"))
            for title, tasks in (("fixed", fixed), ("broken", broken))
        ],
        spending=spending,
    )
    return page.encode("utf-8", "replace").decode().replace("\0", "\ufffd")


def headline(result: Result) -> tuple[str, str]:
    """The verdict in a word or two, and what it means in a sentence."""
    if result.gain is None and result.status != "finished":
        return "Not tested yet", f"This run is {result.status}. Its scores so far come from the search alone."
    if result.verdict == "improved":
        return "Improved", "The winner beat the baseline on fresh rollouts, by more than chance explains."
    if result.verdict == "unconfirmed":
        return "Unconfirmed", "The winner looks better, but the evidence is too thin to rule out chance."
    if result.gain is None:
        return "No gain", "The search found nothing better than the baseline, which stays the winner."
    return "No gain", "The search's best did no better on fresh rollouts, so the baseline stays the winner."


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


def _moves(
    tasks: Sequence[str], tested: Mapping[tuple[str, int], list[RolledOut]], challenger: int, rose: bool
) -> list[_Moved]:
    moves = []
    for task in tasks:
        old, new = (sorted(tested[task, id], key=lambda each: each.outcome.score) for id in (0, challenger))
        if old and new:
            before, after = (fmean(each.outcome.score for each in side) for side in (old, new))
            moves.append(_Moved(before, after, old[0 if rose else -1], new[-1 if rose else 0]))
    return moves


def _points(score: float | None) -> str:
    return "–" if score is None else f"{100 * score:.1f}".removesuffix(".0")


def _signed(gain: float) -> str:
    return ("−" if gain < 0 else "+" if gain > 0 else "") + _points(abs(gain))


def _dollars(cost: float | None) -> str:
    return "no price" if cost is None else f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.4f}"


def _clipped(value: Any, limit: int = 400) -> str:
    text = "" if value is None else changes.shown(value)
    return text if len(text) <= limit else text[:limit] + "…"
