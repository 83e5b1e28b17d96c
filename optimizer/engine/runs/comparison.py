"""Compares two programs, or one program on two models, in pairs on the same tasks."""

import ast
import math
from dataclasses import replace

from optimizer.engine.journal.events import Compared, Comparison, Noted
from optimizer.engine.journal.store import Journal
from optimizer.engine.program.targets import Source
from optimizer.engine.reports import summary
from optimizer.engine.runs import loading, sweep
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.scoring.evaluator import Evaluator
from optimizer.engine.verdict import power, rounds
from optimizer.engine.verdict.groups import find_groups
from optimizer.engine.verdict.pairs import Pairs
from optimizer.engine.verdict.splits import ON_ENDPOINT, Splits


def run(setup: Setup, resumed: Journal | None) -> None:
    splits, notices = _plan(setup)
    splits = (resumed and rounds.recorded_splits(resumed)) or splits
    with sweep.swept(setup, resumed, splits, notices) as evaluator:
        evaluator.journal.append(Compared(_conclude(evaluator, splits)))


def _plan(setup: Setup) -> tuple[Splits, list[str]]:
    loaded, other = setup.programs[0], setup.programs[-1]
    ours, theirs = loading.read_columns(loaded.source), loading.read_columns(other.source)
    grouping = find_groups(loaded.tasks, None if ours is None or theirs is None else ours | theirs)
    tasks = [task.id for task in loaded.tasks]
    splits = replace(Splits.all_test(tasks, setup.options.repeats or 1), leaders=grouping.leaders)
    if splits.weight < power.FEWEST_PAIRS:
        repeats = setup.options.repeats or math.ceil(ON_ENDPOINT.repeated_pairs / len(tasks))
        splits = replace(splits, evidence="repeats", repeats=repeats)
    notices = list(grouping.notices)
    if _metric(loaded.source) != _metric(other.source):
        notices.append(
            f"{loaded.source.entry} and {other.source.entry} define their metrics differently, and each is "
            "scored by its own. The gain may be the metric's."
        )
    return splits, notices


def _metric(source: Source) -> list[str]:
    """The statements that give the program its metric."""
    found = []
    for statement in ast.parse(source.files[source.entry]).body:
        match statement:
            case (
                ast.FunctionDef(name="metric")
                | ast.AsyncFunctionDef(name="metric")
                | ast.Assign(targets=[ast.Name(id="metric")])
            ):
                found.append(ast.dump(statement))
    return found


def _conclude(evaluator: Evaluator, splits: Splits) -> Comparison:
    pairs = Pairs(splits.evidence, splits.leaders)
    pairs.collect(evaluator, evaluator.candidates[0], evaluator.candidates[1], sweep.cases(splits))
    for notice in pairs.notices:
        evaluator.journal.append(Noted(notice))
    found = replace(
        summary.comparison(evaluator.journal),
        status="finished",
        evidence=splits.evidence,
        faults=pairs.faults,
        commonest_fault=pairs.commonest_fault,
    )
    if not pairs.graded:
        return found
    gain = pairs.gain()
    score_a, score_b = pairs.scores
    return replace(
        found,
        verdict="better" if gain.low > 0 else "worse" if gain.high < 0 else "unclear",
        a=replace(found.a, score=score_a),
        b=replace(found.b, score=score_b),
        gain=gain,
        fixed=pairs.fixed,
        broken=pairs.broken,
    )
