"""A comparison in words, and what it shares with an optimization's verdict."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from optimizer.engine.cli.terminal import styled
from optimizer.engine.journal.events import Comparison, Faults, Gain, Side
from optimizer.engine.reports.numbers import counted, dollars, percent
from optimizer.engine.runs.pace import duration

MOST_NAMED = 10
_VERDICTS = {
    "better": ("Better: B scores higher than A.", "bold green"),
    "worse": ("Worse: B scores lower than A.", "bold red"),
    "unclear": ("Unclear: chance could explain the difference between A and B.", "bold yellow"),
}


def comparison_lines(found: Comparison) -> Iterator[Text]:
    yield Text()
    if found.status != "finished":
        yield styled(f"Run {found.run_id} is {found.status}, and has no verdict yet.", "bold")
        return
    yield styled(*_VERDICTS[found.verdict])
    same_name = Path(found.a.program).name == Path(found.b.program).name
    for letter, side in (("A", found.a), ("B", found.b)):
        name = side.program if same_name and found.a.program != found.b.program else Path(side.program).name
        yield styled(f"  {letter}  {name} on {side.model}: {_figures(side)}")
    if gain := found.gain:
        yield gain_line(gain)
        if found.evidence == "held_out":
            yield styled(f"  Measured on {counted(gain.tasks, 'task')}, in pairs.")
        else:
            yield styled(
                f"  Measured on {counted(gain.repeats, 'repeat')} of {counted(gain.tasks, 'task')}: "
                "this shows repeatability, not generalization."
            )
        for verb, tasks in (("fixed", found.fixed), ("broke", found.broken)):
            yield styled(f"  B {verb} {counted(len(tasks), 'task')}{': ' * bool(tasks)}{named(tasks)}")
    yield from fault_lines(found.faults, found.commonest_fault, "A", "B")


def gain_line(gain: Gain) -> Text:
    interval = f"95% interval {_signed(gain.low)} to {_signed(gain.high)}"
    return styled(f"  Gain {_signed(gain.mean)} points ({interval})")


def fault_lines(faults: Faults | None, commonest: str | None, first: str, second: str) -> Iterator[Text]:
    if faults and (faults.baseline or faults.challenger):
        yield styled(
            f"  Faults: {counted(faults.baseline, 'rollout')} of {first} and {faults.challenger} of {second} "
            f"crashed, timed out, were refused or were cut off. The commonest: {commonest}",
            "yellow",
        )


def named(tasks: Sequence[str]) -> str:
    return ", ".join(tasks[:MOST_NAMED]) + (", …" if len(tasks) > MOST_NAMED else "")


def _signed(gain: float) -> str:
    """To a tenth of a point, or finer where that would pass for 0 or 100."""
    rounded = f"{gain * 100:+.1f}"
    return rounded if gain in (-1, 0, 1) or abs(float(rounded)) not in (0, 100) else f"{gain * 100:+.4f}"


def _figures(side: Side) -> str:
    usage = side.usage
    figures = [percent(side.score), counted(usage.input_tokens + usage.output_tokens, "token")]
    figures += [] if usage.cost is None else [dollars(usage.cost)]
    figures += [] if side.seconds is None else [f"{duration(side.seconds)} a rollout"]
    return ", ".join(figures)
