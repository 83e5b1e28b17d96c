"""What an optimization will do with its tasks and its budget, worked out before it is stored."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from optimizer.core.values import Values
from optimizer.engine.journal.events import Planned, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import is_embedded
from optimizer.engine.models.meter import Meter
from optimizer.engine.runs import live
from optimizer.engine.runs.history import read_history
from optimizer.engine.runs.loading import read_columns
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.scoring import agreement, baseline
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Case, Evaluator
from optimizer.engine.search import controls, restoring
from optimizer.engine.verdict import power
from optimizer.engine.verdict.groups import find_groups
from optimizer.engine.verdict.harms import Harms
from optimizer.engine.verdict.sequential import ALPHA
from optimizer.engine.verdict.slices import find_slices
from optimizer.engine.verdict.splits import Aim, Splits, plan, remarks

MOST_SAMPLES = 3


@dataclass(frozen=True)
class Plan:
    splits: Splits
    cap: int
    notices: Sequence[str] = ()
    sampled: Sequence[RolledOut] = ()
    """The rollouts that it took to make it."""


def make_plan(setup: Setup, cap: int | None) -> Plan:
    loaded, options = setup.loaded, setup.options
    find_slices(loaded.tasks, options.slice_columns)  # A column that is not there is refused first.
    columns = read_columns(loaded.source)
    grouping = find_groups(loaded.tasks, columns)
    history = read_history(setup.caller.home, loaded.source.program, loaded.tasks, columns)
    local = is_embedded(setup.roles["agent"])

    def splits_for(aim: Aim) -> Splits:
        splits, _ = plan(
            grouping,
            cap,
            seed=options.seed,
            repeats=options.repeats,
            local=local,
            aim=aim,
            earlier=history.splits,
        )
        return replace(splits, served=dict(history.served))

    aim = Aim.of(options)
    splits = splits_for(aim)
    sampled = []
    if options.seeks_saving and all(task.expected is None for task in loaded.tasks):
        if loaded.stand_in == "exact":
            splits = splits_for(replace(aim, agreement=True))
            sampled = sample(setup, [Case(task) for task in splits.train[:MOST_SAMPLES]])
            splits = replace(splits, preference=agreement.is_free_text(sampled))
        else:
            # A library's metric shows that it needs expected answers by failing.
            sampled = [] if loaded.lacks_expected or loaded.stand_in else _until_graded(setup, splits.train)
            if loaded.lacks_expected or any(record.outcome.fault == "metric" for record in sampled):
                splits = splits_for(replace(aim, agreement=True))
    notices = [*setup.notices, *grouping.notices, *history.notices, *remarks(splits, aim, len(loaded.tasks))]
    if splits.agreement:
        notices.append(agreement.PREFERENCE if splits.preference else agreement.NOTICE)
    elif loaded.lacks_expected:
        notices.append(baseline.NO_EXPECTED)
    return Plan(splits, splits.budget, notices, sampled)


def announce(setup: Setup, splits: Splits, cap: int, alpha: float = ALPHA) -> Planned:
    slices = find_slices(setup.loaded.tasks, setup.options.slice_columns)
    kept = Harms(splits, slices, ()).reserve(cap)
    for_controls = controls.reserve(setup.loaded.tasks, splits, setup.options, cap - kept)
    kept += for_controls
    kept += restoring.reserve(splits, len(setup.loaded.source.targets), cap - splits.reserved - kept)
    return Planned(
        train=len(splits.train),
        val=len(splits.val),
        test=len(splits.test),
        repeats=splits.repeats,
        evidence=splits.evidence,
        max_rollouts=cap,
        reserved=splits.reserved,
        proposals=max(0, splits.proposals(cap - kept)),
        max_cost=setup.options.max_cost,
        max_time=setup.options.max_time,
        detectable=power.detectable(splits.weight, alpha),
        spare=len(splits.spare),
        controls=for_controls,
    )


def sample(
    setup: Setup, cases: Sequence[Case], spent: float = 0.0, changes: Values | None = None
) -> list[RolledOut]:
    """Rollouts of the baseline, or of that with `changes`. They are stored nowhere."""
    loaded, options, stop = setup.loaded, setup.options, setup.caller.stop
    meter = Meter(options.max_cost, spent + setup.spent.least_cost)
    budget = Budget(len(cases), 0, meter, options.max_cost, options.max_time, setup.began, setup.workers)
    with (
        tempfile.TemporaryDirectory() as folder,
        Journal(Path(folder)) as journal,
        live.connect(loaded, setup.models, options, meter, lambda used: None) as world,
        closing(Evaluator(world, journal, loaded.tasks, budget, options.seed, stop)) as evaluator,
    ):
        candidate = evaluator.add(loaded.source.baseline | (changes or {}), [], "baseline")
        evaluator.run([candidate], cases, "train")
        return evaluator.records(candidate, cases)


def _until_graded(setup: Setup, tasks: Sequence[str]) -> list[RolledOut]:
    """One rollout, or a few if it fails before its metric runs."""
    records: list[RolledOut] = []
    for task in tasks[:MOST_SAMPLES]:
        records += sample(setup, [Case(task)], sum(record.usage.cost or 0 for record in records))
        if records[-1].outcome.fault in (None, "metric"):
            break
    return records
