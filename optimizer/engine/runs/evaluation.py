"""Scores a program as it stands, on all its tasks."""

from optimizer.engine.journal.events import Decided
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports import summary
from optimizer.engine.runs import sweep
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.slices import find_slices


def run(setup: Setup, resumed: Journal | None) -> None:
    recorded = resumed and rounds.recorded_splits(resumed)
    splits, notices = (recorded, []) if recorded else sweep.plan(setup)
    if splits.learnt:
        notices.append(
            f"Stored runs have learnt from {len(splits.learnt):,} of the {len(splits.test):,} tasks. "
            "The score counts them too, so it flatters a prompt from those runs."
        )
    slices = find_slices(setup.loaded.tasks, setup.options.slice_columns)
    with sweep.swept(setup, resumed, splits, notices) as evaluator:
        evaluator.journal.append(Decided(summary.SLICES, slices))
        evaluator.journal.append(Decided(summary.EVALUATED, True))
