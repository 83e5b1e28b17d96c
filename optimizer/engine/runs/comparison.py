"""Compares two programs, or one program on two models, in pairs on the same tasks."""

import math
import sys
from collections import Counter
from dataclasses import replace

from optimizer.engine.journal.events import Compared, Comparison, Gate, Noted, RolledOut, Side
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import Options
from optimizer.engine.program.revisions.metric import metric_of
from optimizer.engine.reports import summary
from optimizer.engine.reports.numbers import percent
from optimizer.engine.runs import sweep
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.scoring.caching import CacheDiscounts
from optimizer.engine.scoring.evaluator import Case, Evaluator
from optimizer.engine.verdict import gate, power, rounds
from optimizer.engine.verdict.final import comparison_verdict
from optimizer.engine.verdict.harms import Harms
from optimizer.engine.verdict.pairs import Pairs
from optimizer.engine.verdict.slices import find_slices
from optimizer.engine.verdict.splits import REPEATED_PAIRS, Splits

_OWN_CACHE = (
    "The two sides shared the provider's prompt cache. Each side's cost is what it would pay with a warm "
    "cache to itself, so the two do not add up to the bill."
)


def run(setup: Setup, resumed: Journal | None) -> None:
    recorded = resumed and rounds.recorded_splits(resumed)
    splits, notices = (recorded, []) if recorded else _plan(setup)
    options = setup.options
    harms = Harms(splits, find_slices(setup.loaded.tasks, options.slice_columns), options.protected)
    with sweep.swept(setup, resumed, splits, notices) as evaluator:
        evaluator.journal.append(Compared(conclude(evaluator, splits, harms, options)))


def _plan(setup: Setup) -> tuple[Splits, list[str]]:
    loaded, other = setup.programs[0], setup.programs[-1]
    splits, notices = sweep.plan(setup)
    if splits.held_out.weight < power.FEWEST_PAIRS:
        repeats = setup.options.repeats or math.ceil(REPEATED_PAIRS / len(splits.test))
        splits = replace(splits, evidence="repeats", repeats=repeats)
    if loaded.source.revision:
        notices += loaded.source.revision.notices
    elif metric_of(loaded.source) != metric_of(other.source):
        notices.append(
            f"{loaded.source.entry} and {other.source.entry} define their metrics differently, and each is "
            "scored by its own. The gain may be the metric's."
        )
    return splits, notices


def _with_fair_costs(journal: Journal) -> Comparison:
    cache = CacheDiscounts()
    for record in journal.all(RolledOut):
        cache.add(record)
    unearned = cache.unearned()
    if any(round(dollars, 9) for dollars in unearned.values()):
        journal.append(Noted(_OWN_CACHE))

    def charged(side: Side, dollars: float) -> Side:
        cost = side.usage.cost
        return side if cost is None else replace(side, usage=replace(side.usage, cost=cost + dollars))

    found = summary.comparison(journal)
    return replace(found, a=charged(found.a, unearned[0]), b=charged(found.b, unearned[1]))


def conclude(evaluator: Evaluator, splits: Splits, harms: Harms, options: Options) -> Comparison:
    """Once both sides have run on every task."""
    pairs = _pairs(evaluator, splits)
    held = _pairs(evaluator, splits.held_out) if splits.learnt and splits.evidence == "held_out" else pairs
    for notice in [*held.notices, *_learnt_notice(splits, pairs)]:
        evaluator.journal.append(Noted(notice))
    # Tasks that were learnt from are no evidence of a gain, but they do show that the metric works.
    unmeasured = pairs.unmeasured if held.graded else held.unmeasured
    gain = held.gain() if held.graded else None
    parts, slices = (harms.parts(held.all), harms.slices(held.all)) if gain else ((), ())
    is_harmed = any(row.harmed for row in parts + slices)
    verdict = comparison_verdict(gain, is_harmed) if gain and not unmeasured else None
    decided = None
    if options.fail_if_worse and verdict:
        is_worse = verdict == "worse" or is_harmed
        if is_worse or pairs.gain().low > 0:
            decided = Gate(passed=not is_worse)
        else:
            # No plan can foresee the repeats, so only the user's own cap holds them.
            evaluator.budget.rollouts = options.max_rollouts or sys.maxsize
            decided = _repeat_differences(evaluator, splits)
            verdict = verdict if decided.passed else "worse"
    found = replace(
        _with_fair_costs(evaluator.journal),
        status="finished",
        evidence=splits.evidence,
        faults=pairs.faults,
        commonest_fault=pairs.commonest_fault,
        verdict=verdict,
        unmeasured=unmeasured,
        gate=decided,
    )
    if gain is None:
        return found
    score_a, score_b = held.scores
    return replace(
        found,
        parts=parts,
        slices=slices,
        a=replace(found.a, score=score_a),
        b=replace(found.b, score=score_b),
        gain=gain,
        judged=summary.judged(evaluator.journal, gain),
        fixed=pairs.fixed,
        broken=pairs.broken,
        served=splits.served_before(held.tasks),
    )


def _repeat_differences(evaluator: Evaluator, splits: Splits) -> Gate:
    """On all tasks, learnt or not. A rollout that the judge gave no score counts as 0, on either side."""

    def scores(cases: list[Case]) -> gate.Scores:
        by_task: dict[str, list[tuple[float, float]]] = {}
        for case, a, b in zip(cases, *evaluator.run(evaluator.candidates, cases, "test"), strict=True):
            by_task.setdefault(case.task, []).append((a, b))
        return by_task

    def repeat(tasks: list[str], number: int) -> gate.Scores:
        return scores([Case(task, splits.repeats + number) for task in tasks])

    group_sizes = Counter(splits.leaders.values())
    weights = {task: 1 / group_sizes.get(splits.leaders.get(task, task), 1) for task in splits.test}
    return gate.decide(scores(sweep.cases(splits)), repeat, weights)


def _pairs(evaluator: Evaluator, splits: Splits) -> Pairs:
    pairs = Pairs(splits.evidence, splits.leaders)
    pairs.collect(evaluator, evaluator.candidates[0], evaluator.candidates[1], sweep.cases(splits))
    return pairs


def _learnt_notice(splits: Splits, pairs: Pairs) -> list[str]:
    if not splits.learnt or not pairs.graded:
        return []
    learnt = f"Stored runs have learnt from {len(splits.learnt):,} of the {len(splits.test):,} tasks"
    if splits.evidence == "repeats":
        return [
            f"{learnt}, which flatters a prompt from those runs. Only new tasks can show that it generalizes."
        ]
    score_a, score_b = map(percent, pairs.scores)
    return [
        f"{learnt}, so the scores, the gain and the verdict rest on the others. "
        f"On all tasks, as `eval` weighs them, A scores {score_a} and B {score_b}."
    ]
