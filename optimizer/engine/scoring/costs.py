"""What a rollout cost, in the measure that a run minimizes."""

from typing import Literal, cast

from optimizer.core.values import Usage
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.options import Options

Measure = Literal["cost", "tokens", "time"]


def measure(options: Options) -> Measure | None:
    if not options.seeks_saving:
        return None
    return cast(Measure, options.minimize or "cost")


def cost_of(record: RolledOut, measure: Measure) -> float:
    """In dollars, tokens or seconds. Dollars are without a cache's discount, which favours the later run."""
    if measure == "time":
        return record.ended - record.started - record.outcome.judging_seconds
    usage = agent_usage(record)
    if measure == "tokens":
        return usage.input_tokens + usage.output_tokens
    discount = sum(step.cache_discount for step in record.outcome.steps if step.kind == "model")
    return usage.least_cost + discount


def agent_usage(record: RolledOut) -> Usage:
    """Without a judge's calls, which production does not make, and embeddings, which only one side pays."""
    calls = [step.usage for step in record.outcome.steps if step.kind == "model" and step.usage]
    return sum(calls, Usage()) if calls else record.usage
