"""Starts and resumes optimizations."""

import json
import os
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import cast

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.engine import tracking
from optimizer.engine.journal.events import Noted, Planned, Result, Spent
from optimizer.engine.journal.home import claim
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import Options
from optimizer.engine.runs import execution, live, pace, planning
from optimizer.engine.runs.execution import Caller, Setup
from optimizer.engine.runs.loading import LoadedProgram, read, read_unchanged
from optimizer.engine.runs.planning import Plan
from optimizer.engine.runs.shipping import show
from optimizer.engine.search.engine import Problem, check_optimizer, optimize
from optimizer.engine.verdict import power, rounds


def run(program: Path, options: Options, caller: Caller) -> Result:
    run_id = execution.free_run_id(options, caller.home)
    with ExitStack() as outer, prepare_new(program, options, caller) as setup:
        plan = planning.make_plan(setup, options.max_rollouts, caller)
        journal = outer.enter_context(execution.create(run_id, "optimization", setup, caller))
        _execute(setup, journal, plan, caller, outer)
    return cast(Result, show(run_id, caller.home))


def prepare_new(program: Path, options: Options, caller: Caller) -> AbstractContextManager[Setup]:
    options = live.settled(options)
    execution.refuse_options(options, "run", "against_model")
    if options.margin != Options.margin and not options.seeks_saving:
        raise UsageError("--margin is the score that a saving may cost. Add --minimize or --move-to.")
    source = read(program, options, need_targets=True)
    check_optimizer(options.optimizer, source.targets)
    return execution.prepare(source, options, live.roles(source, options, rewrites=True), caller)


def resume(journal: Journal, options: Options, caller: Caller) -> None:
    source = read_unchanged(journal)
    check_optimizer(options.optimizer, source.targets)
    roles = live.roles(source, options, rewrites=True)
    with ExitStack() as outer, execution.prepare(source, options, roles, caller, journal) as setup:
        planned = journal.last(Planned)
        cap = options.max_rollouts or (planned.max_rollouts if planned else None)
        splits = rounds.recorded_splits(journal)
        plan = Plan(splits, cap) if splits and cap else planning.make_plan(setup, cap, caller)
        _execute(setup, journal, replace(plan, splits=splits or plan.splits), caller, outer)


def _execute(setup: Setup, journal: Journal, plan: Plan, caller: Caller, outer: ExitStack) -> None:
    """Tracking is left on `outer`, so that the model is unloaded before MLflow is waited for."""
    loaded, options = setup.loaded, setup.options
    splits = rounds.next_round(journal, plan.splits, plan.cap)
    alpha = rounds.alpha(journal)
    planned = planning.announce(setup, splits, plan.cap, alpha)
    if (unsettled := rounds.to_settle(journal, splits)) and (gain := unsettled.gain):
        earlier = gain.tasks if splits.evidence == "held_out" else gain.tasks * gain.repeats
        planned = replace(planned, proposals=0, detectable=power.detectable(earlier + splits.weight, alpha))
    for record in plan.sampled:
        journal.append(Spent(record.usage))
    with (
        claim(journal),
        execution.reporting(journal),
        execution.running(journal, setup, caller, plan.cap, splits.reserved) as budget,
    ):
        outer.enter_context(tracking.follow(caller.home, journal.folder.name))
        rounds.record_splits(journal, plan.splits)
        journal.append(planned)
        for notice in plan.notices:
            journal.append(Noted(notice))
        problem = Problem(
            loaded.source.targets,
            loaded.tasks,
            loaded.goal,
            splits,
            options,
            setup.models.describe(setup.roles["reflector"]),
            our_metrics=loaded.our_metrics,
        )
        with (
            execution.connect(loaded, setup, journal, budget) as world,
            pace.telling(journal, setup, planned, caller.listener),
        ):
            result = optimize(problem, world.with_move(), journal, budget, caller.stop)
        _save_dspy(loaded, result, journal)


def _save_dspy(loaded: LoadedProgram, result: Result, journal: Journal) -> None:
    """Write each marked module's winning state in the form that `dspy.Module.load` reads."""
    if not loaded.source.has_dspy:
        return
    patch = loaded.source.patch(result.winner.values)
    modules = [vars(module) for module in loaded.source.dspy_modules]
    try:
        states = loaded.runner.call(patch, "optimizer.worker.dspy_state:saved", modules)
    except OptimizerError as error:
        journal.append(Noted(f"The DSPy state could not be saved: {error}"))
        return
    (journal.folder / "dspy").mkdir(exist_ok=True)
    for name, state in states.items():
        (journal.folder / "dspy" / f"{os.path.basename(name)}.json").write_text(json.dumps(state, indent=2))
