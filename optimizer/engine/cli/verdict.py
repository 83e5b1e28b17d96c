"""A result in words, with the next command to type."""

import shlex
import shutil
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from rich.text import Text

from optimizer.engine import tracking
from optimizer.engine.cli import terminal
from optimizer.engine.cli.comparison import comparison_lines, fault_lines, gain_line, named
from optimizer.engine.cli.evaluation import evaluation_lines
from optimizer.engine.cli.terminal import styled
from optimizer.engine.journal.events import Comparison, Planned, Result, RunUsage, Saving
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import encode
from optimizer.engine.reports.numbers import counted, dollars, percent, points
from optimizer.engine.reports.summary import Evaluation, Summary
from optimizer.engine.runs.pace import duration
from optimizer.engine.verdict import rounds

Step = tuple[str, str]
"""A command's arguments, and what it is for."""

_VERDICTS = {
    "improved": ("Improved: the winner is better than the baseline.", "bold green"),
    "cheaper": ("Cheaper: the winner costs less, and loses less than the margin.", "bold green"),
    "unconfirmed": ("Unconfirmed: the winner looks better, but the evidence is thin.", "bold yellow"),
    "no_gain": ("No gain: the baseline stays the winner.", "bold"),
}
_UNCONFIRMED_SAVING = "Unconfirmed: the winner looks cheaper and no worse, but the evidence is thin."
_STOPS = {
    "perfect": "a perfect score held on a repeat",
    "budget": "the budget was spent",
    "no_new_proposals": "nothing new was being proposed",
}


def print_result(found: Summary, *, as_json: bool, said: Collection[str] = ()) -> None:
    """`said` are the notes that the user has seen already."""
    if as_json:
        print(encode(found))
    match found:
        case Evaluation():
            lines = evaluation_lines(found, listing=not as_json)
        case Comparison():
            lines = comparison_lines(found)
        case _:
            lines = _verdict(found)
    out = terminal.console(stderr=as_json)
    for line in (*lines, *_remarks(found, said), *_places(found), *_next(found)):
        out.print(line)


def command() -> str:
    """How to type this command again, which takes a path when its environment is not activated."""
    script = Path(sys.argv[0])
    if shutil.which("optimize") or script.name != "optimize":
        return "optimize"
    return shlex.quote(str(_near(script.absolute())))


def _verdict(result: Result) -> Iterator[Text]:
    yield Text()
    if result.status != "finished":
        yield styled(
            f"Run {result.run_id} is {result.status}. Its best so far has had no final test.", "bold"
        )
    else:
        words, style = _VERDICTS[result.verdict]
        yield styled(
            _UNCONFIRMED_SAVING if result.verdict == "unconfirmed" and result.margin else words, style
        )
    if result.gain:
        yield from _final_test(result)
    else:
        best = result.challenger or result.winner
        found = f"best {percent(best.score)}" if best.candidate else "and no candidate did better"
        yield styled(f"  In the search: baseline {percent(result.baseline.score)}, {found}")
    if result.agreement:
        yield styled("  Scores are agreement with the baseline's answers, for want of expected ones.")
    yield from fault_lines(result.faults, result.commonest_fault, "the baseline", "the candidate")
    yield from terminal.changes(result.baseline.values, result.winner.values)


def _final_test(result: Result) -> Iterator[Text]:
    gain, best = result.gain, result.challenger or result.winner
    assert gain is not None
    before, after = (
        percent(side.score) + (f" on {side.model}" if side.model else "") for side in (result.baseline, best)
    )
    yield styled(f"  Baseline {before}, candidate {best.candidate} {after}")
    yield gain_line(gain)
    if result.saving and result.margin:
        yield styled(f"  {_saving(result.saving)}; the margin is {points(result.margin)} points")
    if result.evidence == "held_out":
        yield styled(f"  Measured on {counted(gain.tasks, 'test task')} that the search never saw.")
    else:
        yield styled(
            f"  Measured on {counted(gain.repeats, 'fresh repeat')} of the {counted(gain.tasks, 'task')} "
            "that the search used: this shows repeatability, not generalization."
        )
    if result.stopped_early:
        caveat = "" if result.verdict == "no_gain" else " A gain that stops its test tends to be overstated."
        yield styled(f"  The test stopped early, as the answer was clear.{caveat}")
    if result.more_pairs:
        yield styled(
            f"  About {result.more_pairs:,} more pairs would probably settle it, if this gain is true."
        )


def _saving(saving: Saving) -> str:
    def amount(value: float) -> str:
        if saving.of == "tokens":
            return counted(round(value), "token")
        return dollars(value) if saving.of == "cost" else duration(value)

    interval = f"95% interval {percent(saving.low)} to {percent(saving.high)}"
    amounts = f"{amount(saving.baseline)} a rollout becomes {amount(saving.challenger)}"
    return f"Saving {percent(saving.mean)} ({interval}): {amounts}"


def _remarks(found: Summary, said: Collection[str]) -> Iterator[Text]:
    if not isinstance(found, Comparison):
        reason = _STOPS.get(found.stop_reason or "") if isinstance(found, Result) else None
        why = f" The search ended because {reason}." if reason else ""
        yield styled(f"\nUsed {_used(found.usage)}.{why}", "dim")
    if errors := found.metric_errors:
        yield styled(
            f"The metric failed on {counted(sum(errors.values()), 'rollout')}. Tasks: {named(list(errors))}. "
            "They scored 0, but a judge's failures are left out of an evaluation or a final test.",
            "yellow",
        )
    for note in found.notes:
        # What bears on the cost belongs beside it, even if it was said before.
        if note not in said or "not in this cost" in note:
            yield styled(note, "yellow")


def _used(usage: RunUsage) -> str:
    spent = [counted(usage.rollouts, "rollout"), counted(usage.model_calls, "model call")]
    spent += [counted(usage.input_tokens + usage.output_tokens, "token")]
    spent += [] if usage.cost is None else [dollars(usage.cost)]
    return ", ".join(spent)


def _places(found: Summary) -> Iterator[Text]:
    folder = Home().folder(found.run_id)
    for label, path in (("Report", "report.html"), ("DSPy state", "dspy")):
        if (folder / path).exists():
            yield styled(f"{label}: {_near(folder / path)}")
    if url := tracking.run_url(Home(), found.run_id):
        yield styled(f"MLflow: {url}")


def _next(found: Summary) -> Iterator[Text]:
    steps: list[Step] = []
    if found.status in ("stopped", "failed", "cancelled"):
        steps.append((f"resume {found.run_id}", "carry on"))
    if isinstance(found, Result):
        steps += _after_search(found)
    if not isinstance(found, Evaluation):
        steps.append((f"ui {found.run_id}", "serve this run's page in MLflow, with every rollout"))
    if steps:
        yield styled("Next:")
    for step, purpose in steps:
        yield Text.assemble(styled(f"  {command()} {step}", "cyan"), styled(f"  # {purpose}", "dim"))


def _after_search(result: Result) -> Iterator[Step]:
    if result.verdict in ("improved", "cheaper"):
        needs = f", which then needs {result.winner.model}" if result.winner.model else ""
        yield f"apply {result.run_id}", f"write the winner into the program{needs}"
    elif result.status == "finished":
        yield from _more_budget(result)
    if result.verdict == "unconfirmed":
        yield f"apply {result.run_id} --force", "take the best candidate anyway"


def _more_budget(result: Result) -> Iterator[Step]:
    with Home().open(result.run_id) as journal:
        plan, splits = journal.last(Planned), rounds.recorded_splits(journal, ())
        can_settle = splits and rounds.to_settle(journal, splits)
    # From the cap, not from what was used: a run with no final test leaves much of its cap unspent.
    cap = plan.max_rollouts if plan else result.usage.rollouts
    if splits and can_settle:
        enough = max(cap + 1, rounds.cap_to_settle(result, splits))
        yield f"resume {result.run_id} --max-rollouts {enough}", "run those pairs"
    elif result.stop_reason == "budget":
        why = "too few unseen tasks are left for those pairs: add some, or " if result.more_pairs else ""
        yield f"resume {result.run_id} --max-rollouts {2 * cap}", f"{why}search longer"


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
