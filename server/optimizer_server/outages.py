"""The models that a running job is waiting for. Its process tells the server through a file."""

from contextlib import suppress

from optimizer.engine.journal.home import Home
from optimizer_server.queue import Ticket
from optimizer_server.workspace import Workspace


class Outages:
    def __init__(self, workspace: Workspace) -> None:
        self._file = workspace.outage
        self._causes: dict[str, str | None] = {}
        self._file.unlink(missing_ok=True)

    def tell(self, model: str, cause: str | None) -> None:
        """With no cause, the model is back."""
        self._causes[model] = cause
        text = " ".join(f"{name} is not answering ({said})." for name, said in self._causes.items() if said)
        with suppress(OSError):  # A full disk must not fail the call.
            self._file.write_text(text, errors="replace")


def current(home: Home, ticket: Ticket) -> str | None:
    if ticket.status == "running":
        with suppress(FileNotFoundError):
            return Workspace(home, ticket.id).outage.read_text() or None
    return None
