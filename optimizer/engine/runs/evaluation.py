"""Scores a program as it stands, on all its tasks."""

from pathlib import Path

from optimizer.engine.journal.events import Decided
from optimizer.engine.journal.home import claim
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import Options
from optimizer.engine.reports import summary
from optimizer.engine.reports.summary import Evaluation
from optimizer.engine.runs import execution, live, sweep
from optimizer.engine.runs.execution import Caller, Setup
from optimizer.engine.runs.loading import read, read_unchanged
from optimizer.engine.verdict.splits import Splits


def evaluate(program: Path, options: Options, caller: Caller) -> Evaluation:
    options = live.settled(options)
    execution.refuse_options(options, "eval", "against_model", *sweep.SEARCH_OPTIONS)
    run_id = execution.free_run_id(options, caller.home)
    source = read(program, options)
    with execution.prepare(source, options, live.roles(source, options), caller) as setup:
        sweep.check_budget(_splits(setup), 1, options)
        with execution.create(run_id, "evaluation", setup, caller) as journal:
            return _execute(setup, journal, caller)


def resume(journal: Journal, options: Options, caller: Caller) -> None:
    source = read_unchanged(journal)
    with execution.prepare(source, options, live.roles(source, options), caller, journal) as setup:
        _execute(setup, journal, caller)


def _splits(setup: Setup) -> Splits:
    return Splits.all_test([task.id for task in setup.loaded.tasks], setup.options.repeats or 1)


def _execute(setup: Setup, journal: Journal, caller: Caller) -> Evaluation:
    loaded, splits = setup.loaded, _splits(setup)
    rollouts = sweep.check_budget(splits, 1, setup.options)
    with (
        claim(journal),
        execution.running(journal, setup, caller, rollouts, 0) as budget,
        execution.connect(loaded, setup, journal, budget) as world,
        sweep.swept(world, [loaded.source.baseline], setup, splits, setup.notices, journal, budget, caller),
    ):
        journal.append(Decided(summary.EVALUATED, True))
    return summary.evaluation(journal)
