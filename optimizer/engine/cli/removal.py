"""`optimize rm`."""

import os
import re
import sys
import time
from typing import Annotated

import typer

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.engine.journal.home import Home, status
from optimizer.engine.journal.store import Damaged

SECONDS = {"h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600}


def rm_command(
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN_ID]...")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Every run that has been idle for 12h, 30d or 8w.")
    ] = None,
) -> int:
    """Delete stored runs. MLflow keeps its record of them."""
    if bool(run_ids) == (older_than is not None):
        raise UsageError("Name the runs to delete, or else an age: optimize rm --older-than 30d")
    home = Home()
    for run_id in run_ids or ():  # After a slip of the keyboard, nothing is deleted.
        if not home.is_job(run_id):
            home.check_exists(run_id)
    chosen = _idle_runs(home, _seconds(older_than)) if older_than is not None else run_ids or []
    if not chosen:
        print(f"There is nothing older than {older_than} to delete in {home.path}.")
    status = 0
    for run_id in dict.fromkeys(chosen):
        try:
            print(_remove(home, run_id))
        except OptimizerError as error:
            print(error, file=sys.stderr)
            status = error.exit_status
    return status


def _seconds(age: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([hdw])", age.strip().lower())):
        raise UsageError(f"--older-than takes hours, days or weeks, as in 12h, 30d or 8w, not {age!r}.")
    return float(match[1]) * SECONDS[match[2]]


def _idle_runs(home: Home, seconds: float) -> list[str]:

    cutoff = time.time() - seconds
    found = []
    for run_id in home.run_ids():
        try:
            with home.open(run_id) as journal:
                state = status(journal)
                last_active = journal.time_before()
        except Damaged:
            state = "failed"
            last_active = (home.folder(run_id) / "source").stat().st_mtime
        except OptimizerError as error:
            print(error, file=sys.stderr)
            continue
        if last_active < cutoff and state in ("running", "paused"):
            print(f"Kept run {run_id}, which is {state}.")
        elif last_active < cutoff:
            found.append(run_id)
    # A job that failed before its run began has an upload and a log, and no journal.
    for job in home.jobs.glob("*"):
        if not home.folder(job.name).exists() and job.stat().st_mtime < cutoff:
            found.append(job.name)
    return found


def _remove(home: Home, run_id: str) -> str:
    from optimizer.engine.runs import removal

    if home.is_job(run_id):
        from optimizer_server.deletion import delete_unserved

        return delete_unserved(home, run_id, os.environ.get("OPTIMIZE_DATABASE"))
    message = f"Deleted run {run_id}. {removal.left_in_mlflow(home, run_id)}"
    if (home.folder(run_id) / "remote.json").exists():
        message = f"Deleted this copy of run {run_id}. Its job stays on the server, and in its MLflow."
    removal.remove(home, run_id)
    return message
