"""What `eval` and `compare` share: each side runs once, or `--repeats` times, on every task."""

import random
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from optimizer.core.errors import BudgetSpent, Stopped, UsageError
from optimizer.core.values import Values
from optimizer.engine.journal.events import Noted, Planned
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import Options
from optimizer.engine.runs import pace
from optimizer.engine.runs.execution import Caller, Setup
from optimizer.engine.scoring import baseline
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Case, Evaluator, World
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.splits import FIRST_HEAT, Splits

SEARCH_OPTIONS = ("detect", "minimize", "move_to")


def cases(splits: Splits) -> list[Case]:
    return [Case(task, repeat) for task in splits.test for repeat in range(splits.repeats)]


def check_budget(splits: Splits, sides: int, options: Options) -> int:
    """Returns the rollouts that it takes."""
    rollouts = sides * len(splits.test) * splits.repeats
    if rollouts > (options.max_rollouts or rollouts):
        raise UsageError(f"Scoring every task needs --max-rollouts {rollouts}.")
    return rollouts


@contextmanager
def swept(
    world: World,
    sides: Sequence[Values],
    setup: Setup,
    splits: Splits,
    notices: Sequence[str],
    journal: Journal,
    budget: Budget,
    caller: Caller,
) -> Iterator[Evaluator]:
    """Yields the evaluator once every side has run on every case."""
    options = setup.options
    planned = Planned(
        train=0,
        val=0,
        test=len(splits.test),
        repeats=splits.repeats,
        evidence=splits.evidence,
        max_rollouts=budget.rollouts,
        reserved=budget.rollouts,
        proposals=0,
        max_cost=options.max_cost,
        max_time=options.max_time,
    )
    rounds.record_splits(journal, splits)
    journal.append(planned)
    for notice in notices:
        journal.append(Noted(notice))
    every = cases(splits)
    # From all over the file, since a program that cannot work should be found out on a fair sample.
    first = random.Random(options.seed).sample(every, min(FIRST_HEAT, len(every)))
    evaluator = Evaluator(world, journal, setup.loaded.tasks, budget, options.seed, caller.stop)
    with closing(evaluator), pace.telling(journal, setup, planned, caller.listener):
        candidates = [evaluator.add(values, [], "baseline") for values in sides]
        try:
            evaluator.run(candidates, first, "test")
            records = evaluator.records(candidates[0], first)
            baseline.check(records)
            if baseline.lacks_expected(records):
                journal.append(Noted(baseline.NO_EXPECTED))
            evaluator.run(candidates, every, "test")
        except BudgetSpent as spent:
            raise Stopped(
                f"{spent} To go on: optimize resume {journal.folder.name} with a larger --max-{spent.cap}."
            ) from spent
        yield evaluator
