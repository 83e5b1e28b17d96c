"""A run's plan in words, and a dry run's forecast."""

from collections.abc import Iterator

from optimizer.engine.cli.terminal import console, styled
from optimizer.engine.journal.events import Planned
from optimizer.engine.journal.store import encode
from optimizer.engine.reports.numbers import counted, dollars, points
from optimizer.engine.runs.forecast import Forecast
from optimizer.engine.runs.pace import duration
from optimizer.engine.verdict.splits import Aim


def plan_lines(plan: Planned, aim: Aim) -> Iterator[str]:
    if not plan.train:
        yield f"Plan      {counted(plan.max_rollouts, 'rollout')} on {counted(plan.test, 'task')}"
        return
    if plan.evidence == "held_out":
        spare = f", and {plan.spare} kept for a longer test" if plan.spare else ""
        yield f"Tasks     {plan.train} train, {plan.val} validation, {plan.test} test{spare}"
    else:
        yield f"Tasks     {plan.test}: too few to split, so the final test repeats with new seeds"
    caps = [counted(plan.max_rollouts, "rollout")]
    caps += [f"${plan.max_cost:g}"] if plan.max_cost is not None else []
    caps += [f"{plan.max_time:g} s"] if plan.max_time is not None else []
    search = f"about {counted(plan.proposals, 'proposal')}" if plan.proposals else "no more search"
    yield (
        f"Plan      at most {' and '.join(caps)}: {search}, with {plan.reserved} rollouts kept for the "
        f"final test{f' and {plan.controls} for a control' if plan.controls else ''}"
    )
    if aim.margin is not None:
        yield f"Test      a cheaper candidate must be shown to lose less than {points(aim.margin)} points"
    elif plan.detectable is not None:
        advice = "" if aim.detect else "; --detect sizes it for a smaller one"
        yield f"Test      likely to confirm a gain of {points(plan.detectable, 0)} points or more{advice}"


def print_forecast(forecast: Forecast, aim: Aim, *, as_json: bool) -> None:
    if as_json:
        print(encode(forecast))
    out = console(stderr=as_json)
    for line in plan_lines(forecast.plan, aim):
        out.print(styled(line))
    cost = "an unknown cost (pass --price)" if forecast.cost is None else f"about {dollars(forecast.cost)}"
    out.print(styled(f"Expect    {cost} and about {duration(forecast.seconds)}, if it uses it all", "bold"))
    for note in forecast.notes:
        out.print(styled(note, "yellow"))
    paid = "" if forecast.usage.cost is None else f", for {dollars(forecast.usage.cost)}"
    out.print(
        styled(
            f"From {counted(forecast.sampled, 'rollout')} of the baseline{paid}. Rewritten prompts are "
            "often longer, and cost more. No run was stored.",
            "dim",
        )
    )
