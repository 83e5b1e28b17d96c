"""How a job's journal says that it ended. The queue's status follows it, never the other way round."""

from contextlib import suppress

from optimizer.core.errors import OptimizerError
from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home


def _last(home: Home, id: str) -> tuple[int, str | None]:
    if home.has(id):
        with home.open(id) as journal:
            for entry in reversed(list(journal.entries(kinds=(StatusChanged,)))):
                assert isinstance(entry.event, StatusChanged)
                return entry.seq, entry.event.status
    return 0, None


def mark(home: Home, id: str) -> int:
    """The place of the last status in the journal."""
    return _last(home, id)[0]


def has_finished(home: Home, id: str, since: int) -> bool:
    """True if the run finished after the mark `since`, even if its server died before saying so."""
    with suppress(OptimizerError):  # A damaged journal is for the job's own process to report.
        seq, status = _last(home, id)
        return status == "finished" and seq > since
    return False


def record_cancel(home: Home, id: str) -> None:
    with suppress(OptimizerError):
        if _last(home, id)[1] not in (None, "cancelled", "finished"):
            with home.open(id) as journal:
                journal.append(StatusChanged("cancelled"))
