"""What `eval` and `compare` share: each side runs once, or `--repeats` times, on every task."""

import random
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from optimizer.core.errors import BudgetSpent, Stopped, UsageError
from optimizer.engine.journal.events import Noted, Planned
from optimizer.engine.journal.store import Journal
from optimizer.engine.runs import execution
from optimizer.engine.runs.history import read_history
from optimizer.engine.runs.loading import read_columns
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.scoring import baseline
from optimizer.engine.scoring.evaluator import Case, Evaluator
from optimizer.engine.verdict.groups import find_groups
from optimizer.engine.verdict.splits import FIRST_HEAT, Splits


def plan(setup: Setup) -> tuple[Splits, list[str]]:
    """Both commands find the same groups, and so weigh the tasks alike."""
    loaded = setup.loaded
    ours, theirs = read_columns(loaded.source), read_columns(setup.programs[-1].source)
    columns = None if ours is None or theirs is None else ours | theirs
    grouping = find_groups(loaded.tasks, columns)
    program = loaded.source.working_root / loaded.source.entry
    history = read_history(setup.caller.home, program, loaded.tasks, columns)
    splits = replace(
        Splits.all_test([task.id for task in loaded.tasks], setup.options.repeats or 1),
        leaders=grouping.leaders,
        learnt=history.learnt(grouping),
        served=dict(history.served),
    )
    notices = [*grouping.notices, *history.notices]
    if grouping.leaders:
        notices.append(f"A score weighs each of the {len(grouping.groups):,} groups alike, not each row.")
    return splits, notices


def cases(splits: Splits) -> list[Case]:
    return [Case(task, repeat) for task in splits.test for repeat in range(splits.repeats)]


@contextmanager
def swept(
    setup: Setup, resumed: Journal | None, splits: Splits, notices: Sequence[str]
) -> Iterator[Evaluator]:
    """Yields the evaluator once every side has run on every case."""
    options, tasks, every = setup.options, setup.loaded.tasks, cases(splits)
    sides = [setup.programs[0], setup.programs[-1]] if setup.kind == "comparison" else [setup.loaded]
    rollouts = len(sides) * len(every)
    if rollouts > (options.max_rollouts or rollouts):
        raise UsageError(f"Scoring every task needs --max-rollouts {rollouts}.")
    plan = Planned(
        train=0,
        val=0,
        test=len(splits.test),
        repeats=splits.repeats,
        evidence=splits.evidence,
        max_rollouts=rollouts,
        reserved=rollouts,
        proposals=0,
        max_cost=options.max_cost,
        max_time=options.max_time,
    )
    # From all over the file, since a program that cannot work should be found out on a fair sample.
    first = random.Random(options.seed).sample(every, min(FIRST_HEAT, len(every)))
    journal, stop = resumed or execution.create(setup), setup.caller.stop
    with (
        execution.running(journal, setup, splits, plan, [*setup.notices, *notices]) as (world, budget),
        closing(Evaluator(world, journal, tasks, budget, options.seed, stop, splits.leaders)) as evaluator,
    ):
        candidates = [evaluator.add(side.source.baseline, [], "baseline") for side in sides]
        try:
            evaluator.run(candidates, first, "test")
            records = evaluator.records(candidates[0], first)
            baseline.check(records, setup.loaded.lacks_expected)
            baseline.check_parts(records, options.protected)
            if setup.loaded.lacks_expected:
                journal.append(Noted(baseline.NO_EXPECTED))
            evaluator.run(candidates, every, "test")
            evaluator.model_watch.require_calls()
            yield evaluator
        except BudgetSpent as spent:
            cap = "rollouts" if spent.cap == "rollout" else spent.cap
            raise Stopped(
                f"{spent} To go on: optimize resume {journal.folder.name} with a larger --max-{cap}."
            ) from spent
