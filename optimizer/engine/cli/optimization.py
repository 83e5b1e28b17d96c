"""`optimize run`, `align`, `resume`, `eval` and `compare`."""

import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.engine.cli.agent import read_answer, report
from optimizer.engine.cli.flags import Json, Markdown, Program, RunId, check_one_form, with_options
from optimizer.engine.cli.terminal import say
from optimizer.engine.journal.events import Event, Proposed, RolledOut, RunKind
from optimizer.engine.journal.home import Home, started
from optimizer.engine.options import Options, flag

if TYPE_CHECKING:
    from optimizer.engine.cli.progress import Progress
    from optimizer.engine.reports.summary import Summary

Server = Annotated[str | None, typer.Option(help="Run on this `optimize serve` instead.")]
GATE_FAILED = 4
"""The exit status below --min-score, and for --fail-if-worse."""
ROUNDING = 1e-9

Show = Callable[[Event], None]


@with_options("run")
def run_command(
    program: Program,
    server: Server = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what it would cost, from three rollouts at most.")
    ] = False,
    json: Json = False,
    **options: Any,
) -> int:
    """Search for better prompts, and test whether they are better."""
    if dry_run:
        return _forecast(program, server, options, json)
    return _exit_status(_start("optimization", program, server, Options(**options), json))


@with_options(
    "align",
    goal="The rubric to start from, for a judge that goes by the goal.",
    model="As for `run`: without the next two flags, it is the judge's model too.",
    judge_model="The model that the judge is tuned for. Default: the reflector.",
    tasks="A log with ratings, which count as labels. Default: the program's tasks.",
    without=["embedding_model", "ray"],
)
def align_command(program: Program, json: Json = False, **options: Any) -> int:
    """Tune the program's judge to agree with people's labels, and test whether it does."""
    from optimizer import api

    return _exit_status(_watch(lambda show: api.align(program, on_event=show, **options), json))


@with_options("resume")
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
    from optimizer.engine.cli.progress import Progress
    from optimizer.engine.runs import agent
    from optimizer.engine.runs.resuming import AGENTS_CHANGES

    answer = read_answer(approve, reject, value, message)
    with Home().open(run_id) as journal:
        kind = started(journal).kind
        progress = Progress(tuple(journal.all(Proposed)), journal.count(RolledOut))
    given = {name: option for name, option in options.items() if option is not None}
    if kind == "agent":
        if extra := given.keys() - set(AGENTS_CHANGES):
            raise UsageError(f"Run {run_id} is an agent's, and {flag(min(extra))} is for optimizations.")
        if interrupt and not answer:
            raise UsageError("--interrupt goes with --approve or --reject.")
        answers = dict.fromkeys(interrupt, answer) if interrupt and answer else answer
        ended = agent.resume(
            run_id, home=Home(), answers=answers, interactive=interactive, quiet_stdout=json, **given
        )
        return report(ended, json=json)
    if answer:
        raise UsageError(f"Run {run_id} is no agent's, and asks nothing. Resume it without an answer.")
    if (Home().folder(run_id) / "remote.json").exists():
        from optimizer_server.client import resume_remote

        return _exit_status(
            _watch(lambda show: resume_remote(run_id, given, home=Home(), show=show), json, progress)
        )
    return _exit_status(_watch(lambda show: api.resume(run_id, on_event=show, **options), json, progress))


@with_options("eval")
def eval_command(
    program: Program,
    min_score: Annotated[float | None, typer.Option(help="Exit with status 4 below this score.")] = None,
    server: Server = None,
    json: Json = False,
    **options: Any,
) -> int:
    """Score a program as it stands, on all its tasks."""
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"--min-score must be from 0 to 1, not {min_score:g}.")
    found = _start("evaluation", program, server, Options(**options), json)
    if found.status == "finished" and min_score is not None and found.score < min_score - ROUNDING:
        return _fail_gate(f"That is below --min-score {min_score:g}.")
    return _exit_status(found)


@with_options("compare")
def compare_command(
    a: Annotated[Path, typer.Argument(metavar="A", help="The program as it is today.")],
    b: Annotated[
        Path | None, typer.Argument(metavar="[B]", help="Default: A, with --base or --against-model.")
    ] = None,
    markdown: Markdown = False,
    server: Server = None,
    json: Json = False,
    **options: Any,
) -> int:
    """Say whether B is better than A: two programs, or one at two revisions or on two models."""
    check_one_form(json=json, markdown=markdown)
    return _exit_status(_start("comparison", a, server, Options(**options), json, b, markdown))


def _start(
    kind: RunKind,
    program: Path,
    server: str | None,
    options: Options,
    as_json: bool,
    against: Path | None = None,
    as_markdown: bool = False,
) -> Any:
    def work(show: Show) -> Any:
        if server:
            from optimizer_server.client import run_remote

            return run_remote(program, options, server, home=Home(), show=show, kind=kind, against=against)
        from optimizer.engine.runs import lifecycle, preparation

        return lifecycle.start(kind, program, options, preparation.Caller(Home(), show), against)

    return _watch(work, as_json, as_markdown=as_markdown)


def _forecast(program: Path, server: str | None, options: dict[str, Any], as_json: bool) -> int:
    from optimizer import api
    from optimizer.engine.cli.plan import print_forecast
    from optimizer.engine.cli.progress import Progress
    from optimizer.engine.verdict.splits import Aim

    with Progress() as progress:
        if server:
            from optimizer_server.client import dry_run_remote

            forecast = dry_run_remote(program, Options(**options), server, home=Home(), show=progress.show)
        else:
            forecast = api.run(program, dry_run=True, on_event=progress.show, **options)
    print_forecast(forecast, Aim.of(Options(**options)), as_json=as_json)
    return 0


def _watch(
    work: Callable[[Show], Any],
    as_json: bool,
    progress: "Progress | None" = None,
    *,
    as_markdown: bool = False,
) -> Any:
    """Do the work with its progress shown, and print what it found."""
    from optimizer import api
    from optimizer.engine.cli.progress import Progress
    from optimizer.engine.cli.verdict import print_result

    progress = progress or Progress()
    tell = partial(print_result, as_json=as_json, as_markdown=as_markdown)
    # SIGINT too, because a shell starts a background job with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with progress:
            found = work(progress.show)
    except (OptimizerError, KeyboardInterrupt) as error:
        # Bad input needs its message and nothing else; any other end leaves a best so far.
        if progress.run_id and not isinstance(error, UsageError):
            with suppress(OptimizerError, OSError):
                found_so_far = api.show(progress.run_id)
                tell(found_so_far, said=found_so_far.notes)
        raise
    tell(found, said=progress.said)
    return found


def _exit_status(found: "Summary") -> int:
    if found.kind == "comparison" and found.gate and not found.gate.passed:
        return _fail_gate("B is worse, so --fail-if-worse fails.")
    return 0 if found.status == "finished" and not found.unmeasured else 1


def _fail_gate(message: str) -> int:
    say(message, "red", stderr=True)
    return GATE_FAILED
