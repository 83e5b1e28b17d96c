"""Compares two programs, or one program on two models, in pairs on the same tasks."""

import ast
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from optimizer.core.errors import UsageError
from optimizer.engine import tracking
from optimizer.engine.journal.events import Compared, Comparison, Noted
from optimizer.engine.journal.home import claim, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import digest
from optimizer.engine.reports import summary
from optimizer.engine.runs import execution, live, loading, shipping, sweep
from optimizer.engine.runs.execution import Caller, Setup
from optimizer.engine.runs.loading import LoadedProgram
from optimizer.engine.scoring.evaluator import Evaluator, Sides
from optimizer.engine.verdict import power, rounds
from optimizer.engine.verdict.groups import find_groups
from optimizer.engine.verdict.pairs import Pairs
from optimizer.engine.verdict.splits import ON_ENDPOINT, Splits

COPY = "against"
"""The run's folder for B's files."""


def compare(program: Path, against: Path | None, options: Options, caller: Caller) -> Comparison:
    options = live.settled(options)
    execution.refuse_options(options, "compare", *sweep.SEARCH_OPTIONS)
    if against is None and not options.against_model:
        raise UsageError(f"Compare {program} with what? Name a second program, or pass --against-model NAME.")
    run_id = execution.free_run_id(options, caller.home)
    a = loading.read(program, options)
    b = loading.read(against, options) if against else None
    with ExitStack() as outer, _prepare(a, b, options, caller) as (setup, other):
        splits, notices = _plan(setup, other)
        sweep.check_budget(splits, 2, options)
        journal = outer.enter_context(execution.create(run_id, "comparison", setup, caller, b))
        for name, content in b.files.items() if b else ():
            (journal.folder / COPY / name).parent.mkdir(parents=True, exist_ok=True)
            (journal.folder / COPY / name).write_bytes(content)
        _execute(setup, other, splits, notices, journal, caller, outer)
    return cast(Comparison, shipping.show(run_id, caller.home))


def resume(journal: Journal, options: Options, caller: Caller) -> None:
    start = started(journal)
    a, b = loading.read_unchanged(journal), None
    if start.against:
        b = loading.read(Path(start.against), options)
        loading.check_unchanged(b, journal.folder / COPY)
    with ExitStack() as outer, _prepare(a, b, options, caller, journal) as (setup, other):
        splits, notices = _plan(setup, other)
        splits = rounds.recorded_splits(journal) or splits
        _execute(setup, other, splits, notices, journal, caller, outer)


@contextmanager
def _prepare(
    a: Source, b: Source | None, options: Options, caller: Caller, resumed: Journal | None = None
) -> Iterator[tuple[Setup, LoadedProgram]]:
    """A's setup, and B's program."""
    roles = live.roles(a, options)
    roles["against"] = options.against_model or live.agent_model(b or a, options)
    if b is None:
        with execution.prepare(a, options, roles, caller, resumed) as setup:
            yield setup, setup.loaded
        return
    with (
        loading.start_runner(b, options, caller.home) as runner,
        execution.prepare(a, options, roles, caller, resumed) as setup,
    ):
        other = loading.inspect(b, runner, options, resumed, caller.tasks)
        loading.require_metric(other, options)
        _check_same_tasks(setup.loaded, other)
        # The two may keep the same answers in different files.
        runner.hide_tasks(setup.loaded.tasks, setup.loaded.tasks_path)
        setup.loaded.runner.hide_tasks(other.tasks, other.tasks_path)
        yield setup, other


def _check_same_tasks(a: LoadedProgram, b: LoadedProgram) -> None:
    ours, theirs = ({task.id: task for task in side.tasks} for side in (a, b))
    if digest([ours[id] for id in sorted(ours)]) == digest([theirs[id] for id in sorted(theirs)]):
        return
    if alone := sorted(ours.keys() ^ theirs.keys()):
        how = f'they have {len(ours):,} and {len(theirs):,}, and only one has "{alone[0]}"'
    else:
        different = next(id for id in ours if digest([ours[id]]) != digest([theirs[id]]))
        how = f'"{different}" is not the same in both'
    raise UsageError(
        f"The tasks of {a.source.program} and {b.source.program} differ: {how}. A comparison needs the same "
        "tasks on both sides. Pass --tasks FILE."
    )


def _plan(setup: Setup, other: LoadedProgram) -> tuple[Splits, list[str]]:
    loaded = setup.loaded
    ours, theirs = loading.read_columns(loaded.source), loading.read_columns(other.source)
    grouping = find_groups(loaded.tasks, None if ours is None or theirs is None else ours | theirs)
    tasks = [task.id for task in loaded.tasks]
    splits = replace(Splits.all_test(tasks, setup.options.repeats or 1), leaders=grouping.leaders)
    if splits.weight < power.FEWEST_PAIRS:
        repeats = setup.options.repeats or math.ceil(ON_ENDPOINT.repeated_pairs / len(tasks))
        splits = replace(splits, evidence="repeats", repeats=repeats)
    notices = [*setup.notices, *replace(setup, loaded=other).notices, *grouping.notices]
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


def _execute(
    setup: Setup,
    other: LoadedProgram,
    splits: Splits,
    notices: list[str],
    journal: Journal,
    caller: Caller,
    outer: ExitStack,
) -> None:
    rollouts = sweep.check_budget(splits, 2, setup.options)
    sides = [setup.loaded.source.baseline, other.source.baseline]
    with (
        claim(journal),
        execution.reporting(journal),
        execution.running(journal, setup, caller, rollouts, 0) as budget,
        execution.connect(setup.loaded, setup, journal, budget) as a,
        execution.connect(other, setup, journal, budget) as b,
    ):
        outer.enter_context(tracking.follow(caller.home, journal.folder.name))
        world = Sides(a, replace(b, model=setup.options.against_model))
        with sweep.swept(world, sides, setup, splits, notices, journal, budget, caller) as evaluator:
            journal.append(Compared(_conclude(evaluator, splits)))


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
