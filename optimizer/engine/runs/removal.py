"""Deletes stored runs. What MLflow has of them is the user's to delete there."""

import os
import secrets

from optimizer.core.errors import UsageError
from optimizer.engine import tracking
from optimizer.engine.journal.home import Home, RunBusy, claim_folder
from optimizer.sandbox import folders


def remove(home: Home, run_id: str) -> None:
    """The journal is not opened, so a damaged run can go too. It disappears whole or not at all."""
    home.check_exists(run_id)
    folder = home.folder(run_id)
    aside = folder.with_name(f".deleted-{secrets.token_hex(4)}")
    try:
        with claim_folder(folder):
            folder.rename(aside)
    except RunBusy:
        raise UsageError(f"Run {run_id} is in progress. Stop it first, or wait for it to end.") from None
    for leftover in folder.parent.glob(".deleted-*"):  # Also of a deletion that was killed.
        folders.remove(str(leftover))
    if os.path.lexists(aside):
        raise UsageError(f"Run {run_id} is deleted, but for files that are not yours to remove, in {aside}.")


def left_in_mlflow(home: Home, run_id: str) -> str:
    """Ask before removing the run, whose folder knows."""
    if not (ids := tracking.recorded_as(home, run_id)):
        return "MLflow has nothing of it."
    return (
        f"MLflow keeps its run {' and '.join(ids)}, with the candidates, traces, artifacts and prompt "
        "versions. Delete those in its dashboard."
    )
