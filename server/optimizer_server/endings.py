"""How an attempt at a job ended. The queue's status follows the journal's, never the other way round."""

from contextlib import suppress
from dataclasses import dataclass

from optimizer.core.errors import OptimizerError
from optimizer.core.values import Status
from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home


@dataclass(frozen=True)
class Ending:
    status: Status
    error: str | None = None
    wait: float = 0
    """Seconds before a job that is queued again may start."""
    crashed: bool = False
    refused: bool = False
    """Whether the run would not go on as it was asked to, so that asking the same again is of no use."""


def has_finished(home: Home, id: str, since: int) -> bool:
    """True if the run finished after the entry `since`, even if its server died before saying so."""
    # A damaged journal is for the job's own process to report.
    with suppress(OptimizerError), home.open(id) as journal:
        is_new = journal.last_seq(StatusChanged) > since
        last = journal.last(StatusChanged)
        return is_new and last is not None and last.status == "finished"
    return False


def record_cancel(home: Home, id: str) -> None:
    with suppress(OptimizerError), home.open(id) as journal:
        last = journal.last(StatusChanged)
        if last and last.status not in ("cancelled", "finished"):
            journal.append(StatusChanged("cancelled"))
