"""A dry run: the plan, and the dollars and time to expect from a few rollouts of the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from optimizer.engine.journal.events import Planned, RolledOut, RunUsage
from optimizer.engine.models.routing import UNNAMED, replacement
from optimizer.engine.program.targets import Tracer
from optimizer.engine.runs import pace, planning
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.scoring import baseline
from optimizer.engine.scoring.costs import agent_usage
from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.verdict.splits import Splits

REFLECTION_PROMPT_TOKENS = 800
"""Beside the rollouts that it shows."""
REFLECTION_REPLY_TOKENS = 400


@dataclass(frozen=True)
class Forecast:
    """What `run --dry-run --json` prints. A run that ends early takes less than its `cost` and `seconds`."""

    plan: Planned
    sampled: int
    cost: float | None
    """In US dollars. None if a model has no price."""
    seconds: float
    usage: RunUsage
    """What the dry run itself used."""
    notes: tuple[str, ...] = ()
    kind: Literal["dry_run"] = "dry_run"


def dry_run(setup: Setup) -> Forecast:
    plan = planning.make_plan(setup, setup.options.max_rollouts)
    splits = plan.splits
    cases = [Case(task, repeat) for repeat in range(planning.MOST_SAMPLES) for task in splits.train]
    spent = sum(record.usage.cost or 0 for record in plan.sampled)
    more = planning.sample(setup, cases[len(plan.sampled) : planning.MOST_SAMPLES], spent)
    records = [*plan.sampled, *more]
    if splits.agreement:
        baseline.refuse_failures(records)
        remarks = []
    else:
        baseline.check(records, setup.loaded.lacks_expected)
        baseline.check_parts(records, setup.options.protected)
        source = setup.loaded.source
        remarks = baseline.warnings(Tracer(source.targets, source.root), records)
    remarks += [notice for record in records for notice in record.outcome.notices]

    planned = planning.announce(setup, splits, plan.cap)
    rollout_seconds = fmean(record.ended - record.started for record in records)
    seconds = pace.expected_seconds(planned, rollout_seconds, setup.workers)
    used = sum((record.usage for record in records), setup.spent)
    return Forecast(
        plan=planned,
        sampled=len(records),
        cost=_expected_cost(setup, splits, plan.cap, records),
        seconds=seconds,
        usage=RunUsage(len(records), **vars(used)),
        notes=tuple(dict.fromkeys([*plan.notices, *remarks, *pace.advice(setup, planned, seconds)])),
    )


def _expected_cost(setup: Setup, splits: Splits, cap: int, records: Sequence[RolledOut]) -> float | None:
    usages = list(map(agent_usage, records))
    read = fmean(usage.input_tokens for usage in usages)
    written = fmean(usage.output_tokens for usage in usages)
    shown = splits.minibatch * (read + written) + REFLECTION_PROMPT_TOKENS
    reflection = _cost_on(setup, setup.roles["reflector"], shown, REFLECTION_REPLY_TOKENS)
    moving = _cost_of_moving(setup, records)
    if (
        reflection is None
        or moving is None
        or any(record.usage.priced_cost is not None for record in records)
    ):
        return None
    # As it was billed, so with a judge's calls.
    rollout = fmean(record.usage.cost or 0 for record in records)
    # All but the baseline's: its half of the test, its validation, and the answers that are agreed with.
    references = len(splits.train) + len(splits.val) + len(splits.test) if splits.agreement else 0
    of_candidates = max(0, cap - len(splits.test) * splits.repeats - len(splits.val) - references)
    total = cap * rollout + of_candidates * moving + splits.proposals(cap) * reflection
    return min(total, math.inf if setup.options.max_cost is None else setup.options.max_cost)


def _cost_of_moving(setup: Setup, records: Sequence[RolledOut]) -> float | None:
    """What --move-to adds to the cost of a rollout."""
    move, added = replacement(setup.options.move_to), 0.0
    for step in (step for record in records for step in record.outcome.steps if step.kind == "model"):
        if step.usage and (new := move.of(step.input.get("model") or UNNAMED)):
            moved = _cost_on(setup, new, step.usage.input_tokens, step.usage.output_tokens)
            if moved is None:
                return None
            added += moved - step.usage.least_cost
    return added / len(records)


def _cost_on(setup: Setup, name: str, read: float, written: float) -> float | None:
    if price := setup.models[name].price:
        return price.cost(round(read), round(written))
    return 0.0 if setup.models.describe(name).free else None
