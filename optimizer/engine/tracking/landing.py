"""Which run `optimize ui` opens, and bringing MLflow up to date before it does."""

import os
import sys

from optimizer.core.errors import OptimizerError
from optimizer.engine.journal.home import Home, status
from optimizer.engine.tracking.cursor import Cursor
from optimizer.engine.tracking.follower import sync


def newest(home: Home) -> str | None:
    """By the journals, since copying a home changes the times of its files."""
    began = {}
    for run_id in home.run_ids():
        try:
            with home.open(run_id) as journal:
                began[run_id] = journal.time_before(2)
        except OptimizerError:  # `optimize runs` tells what is wrong with it.
            continue
    return max(began, key=began.__getitem__, default=None)


def refresh(home: Home, run_id: str) -> None:
    """Sync that run, and any other that MLflow has fallen behind on: it may have a newer champion."""
    for id in [run_id, *(id for id in home.run_ids() if id != run_id and _is_behind(home, id))]:
        if os.access(home.folder(id), os.W_OK):
            print(f"Bringing MLflow up to date with run {id}.", file=sys.stderr, flush=True)
            sync(home, id)


def _is_behind(home: Home, run_id: str) -> bool:
    """A run that was never sent to this store is not: someone may have kept it out."""
    try:
        cursor = Cursor.load(home, run_id)
        with home.open(run_id) as journal:
            has_moved_on = cursor.run and cursor.seq < journal.last_seq()
            return bool(cursor.error or has_moved_on) and status(journal) != "running"
    except OptimizerError:
        return False
