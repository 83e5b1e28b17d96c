"""Scores a program as it stands, on all its tasks."""

from optimizer.engine.journal.events import Decided
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports import summary
from optimizer.engine.runs import sweep
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.verdict.splits import Splits


def run(setup: Setup, resumed: Journal | None) -> None:
    splits = Splits.all_test([task.id for task in setup.loaded.tasks], setup.options.repeats or 1)
    with sweep.swept(setup, resumed, splits, []) as evaluator:
        evaluator.journal.append(Decided(summary.EVALUATED, True))
