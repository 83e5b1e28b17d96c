"""`optimize run`, `resume` and `eval`."""

import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from optimizer.cli.agent import resume_agent
from optimizer.cli.flags import Json, RunId, with_options
from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.options import RESUMABLE, Options, flag

if TYPE_CHECKING:
    from optimizer.cli.progress import Progress
    from optimizer.journal.events import Event, Result

Program = Annotated[Path, typer.Argument(metavar="PROGRAM", help="A Python file with main(task).")]
BELOW_MIN_SCORE = 4


@with_options()
def run_command(
    program: Program,
    server: Annotated[str | None, typer.Option(help="Run on this `optimize serve` instead.")] = None,
    json: Json = False,
    **options: Any,
) -> int:
    """Search for better prompts, and test whether they are better."""
    from optimizer import api
    from optimizer.cli.progress import Progress
    from optimizer.journal.home import Home

    def remotely(show: "Callable[[Event], None]") -> "Result":
        from optimizer_server.client import run_remote

        return run_remote(program, Options(**options), str(server), home=Home(), show=show)

    return _watch(
        Progress(), remotely if server else lambda show: api.run(program, on_event=show, **options), json
    )


@with_options(only=RESUMABLE)
def resume_command(
    run_id: RunId,
    approve: Annotated[bool, typer.Option("--approve", help="Approve what a paused agent asked.")] = False,
    reject: Annotated[bool, typer.Option("--reject", help="Reject what a paused agent asked.")] = False,
    interrupt: Annotated[list[str] | None, typer.Option(help="Answer only this interrupt (repeats).")] = None,
    value: Annotated[str | None, typer.Option(help="The value that an approval carries.")] = None,
    message: Annotated[str | None, typer.Option(help="What a rejection tells the model.")] = None,
    interactive: Annotated[bool, typer.Option("--interactive", help="Answer at the terminal.")] = False,
    json: Json = False,
    **options: Any,
) -> int:
    """Continue a stopped run or a paused agent."""
    from optimizer import api
    from optimizer.cli.progress import Progress
    from optimizer.journal.events import Proposed, RolledOut
    from optimizer.journal.home import Home, started

    with Home().open(run_id) as journal:
        kind, progress = (
            started(journal).kind,
            Progress(tuple(journal.all(Proposed)), journal.count(RolledOut)),
        )
    given = {name: each for name, each in options.items() if each is not None}
    if kind == "agent":
        if extra := given.keys() - {"max_cost", "max_time"}:
            raise UsageError(f"Run {run_id} is an agent's, and {flag(min(extra))} is for optimizations.")
        answer: dict[str, Any] = {"approve": approve, "reject": reject, "value": value, "message": message}
        return resume_agent(
            run_id, interrupts=interrupt or (), interactive=interactive, json=json, **answer, **given
        )
    if approve or reject:
        raise UsageError(f"Run {run_id} is an optimization, which asks nothing. Resume it without an answer.")
    if (Home().folder(run_id) / "remote.json").exists():
        from optimizer_server.client import resume_remote

        return _watch(progress, lambda show: resume_remote(run_id, given, home=Home(), show=show), json)
    return _watch(progress, lambda show: api.resume(run_id, on_event=show, **options), json)


@with_options(without=("optimizer", "max_length", "run_id"))
def eval_command(
    program: Program,
    min_score: Annotated[float | None, typer.Option(help="Exit with status 4 below this score.")] = None,
    json: Json = False,
    **options: Any,
) -> int:
    """Score a program as it stands, on all its tasks."""
    from optimizer import api
    from optimizer.cli.progress import Progress
    from optimizer.cli.terminal import brief, console, counted, percent, styled
    from optimizer.journal.store import encode

    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"--min-score must be from 0 to 1, not {min_score:g}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Progress() as progress:
        found = api.evaluate(program, on_event=progress.show, **options)
    out = console(stderr=json)
    if json:
        print(encode(found))
    else:
        failed = [task for task in found.tasks if task.score < 1]
        for task in failed[:20]:
            out.print(
                styled(f"{percent(task.score):>4}  {task.id}  {brief(task.feedback or task.output, 160)}")
            )
        if len(failed) > 20:
            out.print(styled(f"… and {len(failed) - 20} more below 100%; --json lists all.", "dim"))
    out.print(styled(f"Score {found.score:.1%} on {counted(len(found.tasks), 'rollout')}", "bold"))
    if min_score is not None and found.score < min_score - 1e-9:
        console(stderr=True).print(styled(f"That is below --min-score {min_score:g}.", "red"))
        return BELOW_MIN_SCORE
    return 0


def _watch(progress: "Progress", work: "Callable[[Callable[[Event], None]], Result]", as_json: bool) -> int:
    from optimizer import api
    from optimizer.cli.verdict import print_result
    from optimizer.journal.events import Started

    begun: list[str] = []

    def show(event: "Event") -> None:
        if isinstance(event, Started):
            begun.append(event.run_id)
        progress.show(event)

    # SIGINT too, because a shell starts a background job with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with progress:
            result = work(show)
    except (OptimizerError, KeyboardInterrupt) as error:
        # Bad input needs its message and nothing else; any other end leaves a best so far.
        if begun and not isinstance(error, UsageError):
            with suppress(OptimizerError, OSError):
                print_result(api.show(begun[0]), as_json=as_json, notes=False)
        raise
    print_result(result, as_json=as_json, notes=result.status != "finished")
    return 0 if result.status == "finished" else 1
