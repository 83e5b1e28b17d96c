"""The commands that work on stored runs: `show`, `apply`, `runs`, `ui` and `sync`."""

import os
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from optimizer.core.errors import Notice, OptimizerError, UsageError
from optimizer.engine.cli.flags import Json, Markdown, RunId, check_one_form
from optimizer.engine.cli.terminal import console, styled
from optimizer.engine.journal.home import Home, started, status
from optimizer.engine.journal.store import Damaged, encode
from optimizer.worker.agent.terminal import printable


def show_command(
    run_id: RunId,
    diff: Annotated[bool, typer.Option("--diff", help="Print the winner as a patch.")] = False,
    html: Annotated[bool, typer.Option("--html", help="Print the report as a web page.")] = False,
    markdown: Markdown = False,
    json: Json = False,
) -> None:
    """Show a run's verdict, or its best so far."""
    from optimizer import api
    from optimizer.engine.cli.verdict import print_result
    from optimizer.engine.runs.agent import result

    check_one_form(diff=diff, html=html, markdown=markdown)
    check_one_form(json=json, markdown=markdown)
    with Home().open(run_id) as journal:
        agent = result(journal) if started(journal).kind == "agent" else None
    if diff or html:
        text = api.diff(run_id) if diff else api.report(run_id)
        sys.stdout.buffer.write(
            (printable(text) if sys.stdout.isatty() else text).encode(errors="surrogateescape")
        )
    elif agent and json:
        print(encode(agent))
    elif agent and not markdown:
        print(f"Agent run {run_id} is {agent.status}. See what it did: optimize logs {run_id}")
    else:
        print_result(api.show(run_id), as_json=json, as_markdown=markdown)


def apply_command(
    run_id: RunId,
    force: Annotated[
        bool, typer.Option("--force", help="Apply the best candidate, whatever the verdict.")
    ] = False,
) -> None:
    """Write a run's winner into the program."""
    from optimizer import api

    with warnings.catch_warnings(record=True, action="always", category=Notice) as notices:
        changed = api.apply(run_id, force=force)
    print("\n".join(f"Rewrote {path}" for path in changed) or "The program has these values already.")
    for notice in notices:
        print(notice.message)


def runs_command(json: Json = False) -> None:
    """List the stored runs, newest first."""
    from rich.table import Table

    from optimizer.engine import reports

    home, rows = Home(), list[dict[str, Any]]()
    for run_id in home.run_ids():
        try:
            with home.open(run_id) as journal:
                start, state = started(journal), status(journal)
                verdict = reports.verdict(journal) if state == "finished" else None
                facts = {"run_id": run_id, "kind": start.kind, "status": state, "verdict": verdict}
                rows.append({**facts, "program": start.program, "started": journal.time_before(2)})
        except OptimizerError as error:
            print(error, file=sys.stderr)
    if json:
        return print(encode({"runs": rows}))
    table = Table("Run", "Started", "Program", "Status", "Verdict", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for row in rows:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(row["started"]))
        outcome = row["verdict"] or ("" if row["kind"] == "optimization" else f"({row['kind']})")
        table.add_row(row["run_id"], when, styled(Path(row["program"]).name), row["status"], outcome)
    console().print(table if rows else f"No runs in {home.path} yet.", soft_wrap=False)


def ui_command(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN_ID]", help="Default: the newest.")] = None,
    port: Annotated[int, typer.Option(help="The dashboard's port on this machine.")] = 5000,
) -> None:
    """Bring MLflow up to date, and serve its dashboard, which opens at a run's page."""
    from optimizer.engine import tracking

    home = Home()
    is_named = os.environ.get("OPTIMIZE_HOME") or os.environ.get("MLFLOW_TRACKING_URI")
    if not is_named and not home.path.is_dir():
        raise UsageError(
            f"There are no runs in {home.path.parent} or in the project above it. Go to the folder in which "
            "you ran `optimize run`, or set OPTIMIZE_HOME."
        )
    tracking.ui(home, port, run_id)


def sync_command(
    run_id: Annotated[str | None, typer.Argument(metavar="[RUN_ID]", help="Default: every run.")] = None,
) -> int:
    """Add to MLflow whatever it missed of a run."""
    from optimizer.engine import tracking

    home = Home()
    status = 0
    for id in [run_id] if run_id else reversed(home.run_ids()):
        try:
            tracking.sync(home, id)
            print(f"MLflow has all of run {id}.")
        except Damaged as error:
            print(error, file=sys.stderr)
            status = error.exit_status
    return status
