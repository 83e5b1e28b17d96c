"""`optimize exec`, `optimize logs`, and `optimize resume` for an agent run."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from optimizer.core.errors import UsageError
from optimizer.engine.cli.flags import Json, Program, with_options
from optimizer.engine.journal.agent_events import AgentResult
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import encode
from optimizer.engine.options import Options
from optimizer.harness.calls.recorder import HOW_TO_ANSWER, Answer
from optimizer.worker.agent.terminal import as_text, details, printable, read_value

_EXIT_STATUS = {"finished": 0, "paused": 3}


def _effect(verb: str) -> Any:
    return typer.Option(metavar="EFFECT", help=f"{verb} every request with this effect. Repeats.")


@with_options(
    "exec",
    seed="Seeds the sampling.",
    max_cost="Cap in US dollars, over all resumes.",
    max_time="Cap in seconds, for each stretch of work.",
    no_sandbox="Run shell and run_tests with your own rights. Recorded.",
)
def exec_command(
    program: Program,
    input: Annotated[str | None, typer.Option(help="The task's input. Default: the first task's.")] = None,
    dir: Annotated[Path | None, typer.Option(help="Work in this folder, not in a copy of the files.")] = None,
    approve: Annotated[list[str] | None, _effect("Approve")] = None,
    reject: Annotated[list[str] | None, _effect("Reject")] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Ask about a request that no handler answers.")
    ] = False,
    sandboxed: Annotated[bool, typer.Option("--sandboxed", hidden=True)] = False,
    json: Json = False,
    **flags: Any,
) -> int:
    """Run a program's main once. A request that no handler answers pauses it, with exit status 3."""
    from optimizer.engine.runs.agent import execute

    watched = dir is not None and not (json or sandboxed) and os.isatty(0) and os.isatty(2)
    result = execute(
        program,
        home=Home(),
        options=Options(**flags),
        input=input,
        dir=dir,
        approve=approve or (),
        reject=reject or (),
        interactive=interactive or watched,
        sandboxed=sandboxed,
        quiet_stdout=json,
        notify=lambda text: print(printable(text), file=sys.stderr),
    )
    return report(result, json=json)


def read_answer(approve: bool, reject: bool, value: str | None, message: str | None) -> Answer | None:
    """What the flags of `resume` say. `value` is JSON, or else plain text."""
    if approve and reject:
        raise UsageError(
            "Pass --approve or --reject, not both. Answer one request at a time with --interrupt."
        )
    if value is not None and not approve:
        raise UsageError("--value goes with --approve.")
    if message is not None and not reject:
        raise UsageError("--message goes with --reject.")
    if not (approve or reject):
        return None
    return Answer(approve, None if value is None else read_value(value), message or "")


def report(result: AgentResult, *, json: bool) -> int:
    """Print how an agent run stands, and return the exit status for it."""
    if json:
        print(encode(result))
    elif result.output is not None:
        text = as_text(result.output)
        print(printable(text) if sys.stdout.isatty() else text.encode(errors="replace").decode())
    sys.stdout.flush()
    work = Home().folder(result.run_id) / "work"
    parts = [result.message, *_next_steps(result)]
    if result.status == "finished" and work.is_dir() and any(work.iterdir()):
        parts.append(f"Its copy of the files is in {work}")
    if result.status == "finished" and (work.parent / "project").is_dir():
        parts.append(f"Its copy of the project is under {work.parent / 'project'}")
    print(printable("\n".join(filter(None, parts))), file=sys.stderr)
    return _EXIT_STATUS.get(result.status, 1)


def _next_steps(result: AgentResult) -> list[str]:
    run_id = result.run_id
    if result.status == "stopped":
        return [f"Run {run_id} stopped. To go on: optimize resume {run_id}"]
    if result.status != "paused":
        return [f"Run {run_id} {result.status}. Its calls: optimize logs {run_id}"]
    parts = [
        f'{each.place}: no handler answered the "{each.effect}" request (id {each.id}): {each.message}\n'
        f"{details(each.data)}".rstrip()
        for each in result.interrupts
    ]
    one = " That answers them all; --interrupt ID picks one." if len(result.interrupts) > 1 else ""
    return [
        *parts,
        f"Run {run_id} is paused. To go on: optimize resume {run_id} --approve (or --reject).{one}",
        f"To answer in code: {HOW_TO_ANSWER[0].lower()}{HOW_TO_ANSWER[1:]}",
    ]


def logs_command(
    run_id: Annotated[str | None, typer.Argument(help="Default: the latest run.")] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Show every prompt, argument and result whole.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing while the run goes on.")
    ] = False,
) -> int:
    """Show a run's model calls, tool calls, interrupts and sub-agents as a tree."""
    from optimizer.engine.runs.agent.logs import lines

    home = Home()
    if (run_id := run_id or next(iter(home.run_ids()), None)) is None:
        raise UsageError(f"No runs in {home.path}. Start one with `optimize exec` or `optimize run`.")
    with home.open(run_id) as journal:
        for line in lines(journal, full=full, follow=follow):
            print(line, flush=follow)
    return 0
