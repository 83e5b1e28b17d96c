"""A result in words, with the next command to type."""

from collections.abc import Collection, Iterator

from rich.text import Text

from optimizer.engine import tracking
from optimizer.engine.cli import terminal
from optimizer.engine.cli.terminal import brief, command, near, styled
from optimizer.engine.journal.events import (
    Breakdown,
    Comparison,
    Evidence,
    Gain,
    Planned,
    Result,
    RunUsage,
    Side,
)
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import encode
from optimizer.engine.reports import controls, markdown, wording
from optimizer.engine.reports.numbers import cost, counted, percent, signed
from optimizer.engine.reports.summary import Evaluation, Mean, Summary
from optimizer.engine.runs.pace import duration
from optimizer.engine.verdict import rounds

Step = tuple[str, str]
"""A command's arguments, and what it is for."""

MOST_LISTED = 20
MOST_SLICES = 6
LONGEST_NAME = 40
WIDTH = 160
_STYLES = {"good": "bold green", "doubtful": "bold yellow", "bad": "bold red", "plain": "bold"}
_STOPS = {
    "perfect": "a perfect score held on a repeat",
    "budget": "its share of the budget could not pay for another step",
    "no_new_proposals": "nothing new was being proposed",
}


def print_result(
    found: Summary, *, as_json: bool, as_markdown: bool = False, said: Collection[str] = ()
) -> None:
    """`said` are the notes that the user has seen already."""
    if as_json:
        print(encode(found))
    if as_markdown:
        print(markdown.render(found), end="")
    match found:
        case Evaluation():
            lines = _evaluation(found, listing=not as_json)
        case Comparison():
            lines = _comparison(found)
        case _:
            lines = _optimization(found)
    out = terminal.console(stderr=as_json or as_markdown)
    for line in (*lines, *_remarks(found, said), *_places(found), *_next(found)):
        out.print(line)


def _headline(found: Summary) -> Text:
    headline = wording.headline(found)
    return styled(f"\n{headline.title}. {headline.meaning}", _STYLES[headline.tone])


def _gain(gain: Gain, evidence: Evidence | None = None) -> Text:
    return styled(f"  Gain {signed(gain.mean)} points. {wording.evidence(gain, evidence)}")


def _optimization(result: Result) -> Iterator[Text]:
    yield _headline(result)
    best = result.challenger or result.winner
    if result.gain:
        before, after = (
            percent(side.score) + (f" on {side.model}" if side.model else "")
            for side in (result.baseline, best)
        )
        whose = ", by the judge" if result.judged and result.judged.corrected else ""
        yield styled(f"  Baseline {before}, candidate {best.candidate} {after}{whose}")
        yield _gain(result.gain, result.evidence)
    else:
        found = f"best {percent(best.score)}" if best.candidate else "and no candidate did better"
        yield styled(f"  In the search: baseline {percent(result.baseline.score)}, {found}")
    if result.saving:
        yield styled(f"  {wording.saved(result.saving)}")
    yield from _breakdown(result)
    for line in controls.scores(result):
        yield styled(f"  {line}")
    yield from terminal.changes(result.baseline.values, result.winner.values)


def _comparison(found: Comparison) -> Iterator[Text]:
    yield _headline(found)
    if found.status != "finished":
        return
    for letter, name, side in zip("AB", wording.programs(found), (found.a, found.b), strict=True):
        yield styled(f"  {letter}  {name} on {side.model}: {_figures(side)}")
    if found.gain:
        yield _gain(found.gain)
    if found.gate and found.gate.repeated:
        yield styled(f"  {wording.repeats(found.gate)}")
        for task in found.gate.repeated[:MOST_LISTED]:
            yield styled(
                f"    {task.id}: A {percent(task.a)}, B {percent(task.b)} in {counted(task.pairs, 'pair')}"
            )
    elif found.gain:
        for verb, tasks in (("broke", found.broken), ("fixed", found.fixed)):
            names = f": {wording.named(tasks)}" if tasks else ""
            yield styled(f"  B {verb} {counted(len(tasks), 'task')}{names}")
    yield from _breakdown(found)


def _breakdown(found: Summary) -> Iterator[Text]:
    """Every part, and the slices that did worst."""
    rows: list[Breakdown | Mean] = [*found.parts, *found.slices[:MOST_SLICES]]
    names = [brief(row.name, LONGEST_NAME) if len(row.name) > LONGEST_NAME else row.name for row in rows]
    for name, row in zip(names, rows, strict=True):
        start = f"    {name:<{max(map(len, names))}}  "
        if isinstance(row, Mean):
            yield styled(f"{start}{percent(row.score):>4} on {counted(row.tasks, 'task')}")
            continue
        scores = f"{percent(row.baseline):>4} to {percent(row.challenger):>4}"
        line = f"{start}{scores} on {counted(row.tasks, 'task')}: {wording.spread(row.gain)}"
        yield styled(f"{line}, harmed", "red") if row.harmed else styled(line)
    if len(found.slices) > MOST_SLICES:
        yield styled(f"    … and {len(found.slices) - MOST_SLICES} more slices; --json lists all.", "dim")


def _evaluation(found: Evaluation, *, listing: bool) -> Iterator[Text]:
    failed = [task for task in found.tasks if task.score is None or task.score < 1] if listing else []
    for task in failed[:MOST_LISTED]:
        yield styled(f"{percent(task.score):>4}  {task.id}  {brief(task.feedback or task.output, WIDTH)}")
    if len(failed) > MOST_LISTED:
        yield styled(f"… and {len(failed) - MOST_LISTED} more below 100%; --json lists all.", "dim")
    score = f"Score {percent(found.score, 1)} on {counted(len(found.tasks), 'rollout')}"
    unfinished = "" if found.status == "finished" else f" so far: run {found.run_id} is {found.status}"
    yield styled(score + unfinished, "bold")
    yield from _breakdown(found)
    if found.unmeasured:
        yield _headline(found)


def _remarks(found: Summary, said: Collection[str]) -> Iterator[Text]:
    if not isinstance(found, Comparison):
        reason = _STOPS.get(found.stop_reason or "") if isinstance(found, Result) else None
        why = f" The search ended because {reason}." if reason else ""
        if isinstance(found, Result) and found.stop_reason == "budget" and not found.challenger:
            why += " The rest was kept for a final test, and no candidate earned one."
        yield styled(f"\nUsed {_used(found.usage)}.{why}", "dim")
    for warning in wording.warnings(found):
        # What bears on the cost belongs beside it, even if it was said before.
        if warning not in said or "not in this cost" in warning:
            yield styled(warning, "yellow")


def _figures(side: Side) -> str:
    pace = "" if side.seconds is None else f", {duration(side.seconds)} a rollout"
    return f"{percent(side.score)}, {_spent(side.usage)}{pace}"


def _used(usage: RunUsage) -> str:
    return (
        f"{counted(usage.rollouts, 'rollout')}, {counted(usage.model_calls, 'model call')}, {_spent(usage)}"
    )


def _spent(usage: RunUsage) -> str:
    tokens = counted(usage.input_tokens + usage.output_tokens, "token")
    return tokens if usage.cost is None and not usage.priced_cost else f"{tokens}, {cost(usage)}"


def _places(found: Summary) -> Iterator[Text]:
    folder = Home().folder(found.run_id)
    for label, path in (("Report", "report.html"), ("DSPy state", "dspy")):
        if (folder / path).exists():
            yield styled(f"{label}: {near(folder / path)}")
    if url := tracking.run_url(Home(), found.run_id):
        yield styled(f"MLflow: {url}")


def _next(found: Summary) -> Iterator[Text]:
    steps: list[Step] = []
    if found.status in ("stopped", "failed", "cancelled"):
        steps.append((f"resume {found.run_id}", "carry on"))
    judged = found.judged if found.status == "finished" else None
    if judged and (judged.needed or not (judged.labels or judged.corrected)):
        steps.append((f"label {found.run_id}", "check the judge, and correct the result by your labels"))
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
        needs = f", which then needs {wording.needed(result.winner.model)}" if result.winner.model else ""
        yield f"apply {result.run_id}", f"write the winner into the program{needs}"
    elif result.verdict == "mixed":
        yield f"apply {result.run_id} --force", "take the winner, with its harms"
    elif result.status == "finished" and not result.unmeasured:
        yield from _more_budget(result)
    if result.verdict == "unconfirmed":
        yield f"apply {result.run_id} --force", "take the best candidate anyway"


def _more_budget(result: Result) -> Iterator[Step]:
    with Home().open(result.run_id) as journal:
        plan, splits = journal.last(Planned), rounds.recorded_splits(journal)
        can_settle = splits and rounds.to_settle(journal, splits)
    # From the cap, not from what was used: a run with no final test leaves much of its cap unspent.
    cap = plan.max_rollouts if plan else result.usage.rollouts
    if splits and can_settle:
        enough = max(cap + 1, rounds.cap_to_settle(result, splits))
        yield f"resume {result.run_id} --max-rollouts {enough}", "run those pairs"
    elif result.stop_reason == "budget":
        why = "too few unseen tasks are left for those pairs: add some, or " if result.more_pairs else ""
        yield f"resume {result.run_id} --max-rollouts {2 * cap}", f"{why}search longer"
