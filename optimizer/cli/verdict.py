"""A result in words, with the next command to type."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from optimizer.cli import terminal
from optimizer.cli.terminal import counted, percent, styled
from optimizer.journal.events import Planned, Result
from optimizer.journal.home import Home
from optimizer.journal.store import encode

_VERDICTS = {
    "improved": ("Improved: the winner is better than the baseline.", "bold green"),
    "unconfirmed": ("Unconfirmed: the winner looks better, but the evidence is thin.", "bold yellow"),
    "no_gain": ("No gain: the baseline stays the winner.", "bold"),
}
_STOPS = {
    "perfect": "a perfect score held on a repeat",
    "budget": "the budget was spent",
    "no_new_proposals": "nothing new was being proposed",
}


def print_result(result: Result, *, as_json: bool, notes: bool = True) -> None:
    if as_json:
        print(encode(result))
    out = terminal.console(stderr=as_json)
    for line in (*_verdict(result), *_remarks(result, notes), *_next(result)):
        out.print(line)


def command() -> str:
    """How to type this command again, which takes a path when its environment is not activated."""
    script = Path(sys.argv[0])
    if shutil.which("optimize") or script.name != "optimize":
        return "optimize"
    return shlex.quote(str(_near(script.absolute())))


def _verdict(result: Result) -> Iterator[Text]:
    yield Text()
    if result.status == "finished":
        yield styled(*_VERDICTS[result.verdict])
    else:
        yield styled(
            f"Run {result.run_id} is {result.status}. Its best so far has had no final test.", "bold"
        )
    best = result.challenger or result.winner
    if gain := result.gain:
        yield styled(
            f"  Baseline {percent(result.baseline.score)}, candidate {best.candidate} {percent(best.score)}"
        )
        interval = f"95% interval {gain.low * 100:+.1f} to {gain.high * 100:+.1f}"
        yield styled(f"  Gain {gain.mean * 100:+.1f} points ({interval})")
        if result.evidence == "held_out":
            yield styled(f"  Measured on {counted(gain.tasks, 'test task')} that the search never saw.")
        else:
            yield styled(
                f"  Measured on {counted(gain.repeats, 'fresh repeat')} of the {counted(gain.tasks, 'task')} "
                "that the search used: this shows repeatability, not generalization."
            )
    else:
        found = f"best {percent(best.score)}" if best.candidate else "and no candidate did better"
        yield styled(f"  In validation: baseline {percent(result.baseline.score)}, {found}")
    yield from terminal.changes(result.baseline.values, result.winner.values)


def _remarks(result: Result, notes: bool) -> Iterator[Text]:
    usage = result.usage
    spent = [counted(usage.rollouts, "rollout"), counted(usage.model_calls, "model call")]
    spent += [counted(usage.input_tokens + usage.output_tokens, "token")]
    spent += [] if usage.cost is None else [f"${usage.cost:.4f}"]
    why = f" The search ended because {_STOPS[result.stop_reason]}." if result.stop_reason in _STOPS else ""
    yield styled(f"\nUsed {', '.join(spent)}.{why}", "dim")
    if errors := result.metric_errors:
        tasks = ", ".join(list(errors)[:10]) + (", …" if len(errors) > 10 else "")
        yield styled(
            f"The metric failed on {counted(sum(errors.values()), 'rollout')}, scored 0. Tasks: {tasks}",
            "yellow",
        )
    for note in result.notes if notes else ():
        yield styled(note, "yellow")


def _next(result: Result) -> Iterator[Text]:
    folder, run, optimize = Home().folder(result.run_id), result.run_id, command()
    for label, path in (("Report", "report.html"), ("DSPy state", "dspy")):
        if (folder / path).exists():
            yield styled(f"{label}: {_near(folder / path)}")
    steps = []
    if result.status in ("stopped", "failed", "cancelled"):
        steps.append((f"resume {run}", "carry on"))
    if result.verdict == "improved":
        steps.append((f"apply {run}", "write the winner into the program"))
    elif result.status == "finished" and result.stop_reason == "budget":
        with Home().open(run) as journal:
            plan = journal.last(Planned)
        # From the cap, not from what was used: a run with no final test leaves much of its cap unspent.
        more = 2 * (plan.max_rollouts if plan else result.usage.rollouts)
        steps.append((f"resume {run} --max-rollouts {more}", "search longer"))
    if result.verdict == "unconfirmed":
        steps.append((f"apply {run} --force", "take the best candidate anyway"))
    yield styled("Next:")
    for step, purpose in [*steps, ("ui", "see every rollout in MLflow")]:
        yield Text.assemble(styled(f"  {optimize} {step}", "cyan"), styled(f"  # {purpose}", "dim"))


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
