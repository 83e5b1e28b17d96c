"""Brings a stored run, and the views of it, up to date with the project's labels."""

import os
from contextlib import suppress
from dataclasses import replace

from optimizer.core.errors import Outage
from optimizer.engine import reports, tracking
from optimizer.engine.journal.events import Checked
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Labels
from optimizer.engine.reports import summary
from optimizer.engine.tracking.cursor import Cursor, locked
from optimizer.engine.verdict.checking import check


def update(home: Home, run_id: str, *, sync: bool = True) -> summary.Summary:
    """The run's result. Without `sync`, MLflow gets it at the next update."""
    with home.open(run_id) as journal:
        if check_labels(journal, home) and (journal.folder / "report.html").exists():
            leave_report(journal)
        found = summary.summarize(journal)
        is_behind = 0 < Cursor.load(home, run_id).seq < journal.last_seq(Checked)
    if sync and is_behind:
        with tracking.follow(home, run_id):
            pass
    return replace(found, mlflow_run_id=tracking.mlflow_run_id(home, run_id))


def check_labels(journal: Journal, home: Home) -> bool:
    if not (summary.judged(journal) and os.access(journal.folder, os.W_OK)):
        return False
    with locked(journal.folder / "labels.lock"):  # Or an older reading of the labels could be recorded last.
        return check(journal, Labels(home).all())


def leave_report(journal: Journal) -> None:
    with suppress(OSError, Outage):
        (journal.folder / "report.html").write_text(reports.html(journal), "utf-8", "replace")
