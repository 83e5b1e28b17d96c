"""An optimization: its plan, then its search and final test."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from optimizer.core.errors import OptimizerError
from optimizer.core.values import Task
from optimizer.engine.journal.events import Noted, Planned, Result, Spent
from optimizer.engine.journal.store import Journal
from optimizer.engine.runs import execution, planning, roles
from optimizer.engine.runs.loading import LoadedProgram
from optimizer.engine.runs.planning import Plan
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.search.engine import Problem, optimize
from optimizer.engine.verdict import power, rounds
from optimizer.worker.data import jsonable


def run(setup: Setup, resumed: Journal | None) -> None:
    loaded, options = setup.loaded, setup.options
    plan = _plan_again(setup, resumed) if resumed else planning.make_plan(setup, options.max_rollouts)
    journal = resumed or execution.create(setup)
    splits = rounds.next_round(journal, plan.splits, plan.cap)
    alpha = rounds.alpha(journal)
    planned = planning.announce(setup, splits, plan.cap, alpha)
    if (unsettled := rounds.to_settle(journal, splits)) and (gain := unsettled.gain):
        earlier = gain.tasks if splits.evidence == "held_out" else gain.tasks * gain.repeats
        planned = replace(planned, proposals=0, detectable=power.detectable(earlier + splits.weight, alpha))
    for record in plan.sampled:
        journal.append(Spent(record.usage))
    reflector = setup.models.describe(setup.roles["reflector"])
    problem = Problem(
        loaded.source.targets,
        loaded.tasks,
        loaded.goal,
        splits,
        options,
        reflector,
        our_metrics=loaded.our_metrics,
        lacks_expected=loaded.lacks_expected and not splits.agreement,
        root=loaded.source.root,
        grade=partial(_grade, loaded),
        agent=roles.agent_profile(setup.models, {"agent": options.move_to or setup.roles["agent"]}),
    )
    with execution.running(journal, setup, plan.splits, planned, plan.notices) as (world, budget):
        result = optimize(problem, world, journal, budget, setup.caller.stop)
        _save_dspy(loaded, result, journal)


def _plan_again(setup: Setup, journal: Journal) -> Plan:
    planned = journal.last(Planned)
    cap = setup.options.max_rollouts or (planned.max_rollouts if planned else None)
    splits = rounds.recorded_splits(journal)
    plan = Plan(splits, cap) if splits and cap else planning.make_plan(setup, cap)
    return replace(plan, splits=splits or plan.splits)


def _grade(loaded: LoadedProgram, graded: Sequence[tuple[Task, Any]]) -> list[float | None]:
    """In one sandbox, which leads to no model."""
    known = ("id", "input", "expected", "split", "group", "metadata")
    rows = [[{name: getattr(task, name) for name in known}, output] for task, output in graded]
    function = "optimizer.worker.rollout:score_outputs"
    return list(loaded.runner.call({}, function, loaded.stand_in, loaded.goal, jsonable(rows)))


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
