"""Deletes a job: its row, its upload, its log and its run."""

from contextlib import closing

from optimizer.core.errors import UsageError
from optimizer.engine.journal.home import Home
from optimizer.engine.runs import removal
from optimizer.sandbox import folders
from optimizer_server.queue import SQLITE_FILE, Queue
from optimizer_server.schemas import Refusal
from optimizer_server.workspace import Workspace


def delete(queue: Queue, home: Home, id: str) -> str:
    """Returns what to tell the user."""
    queue.get(id)
    message = f"Deleted job {id}. {removal.left_in_mlflow(home, id)}"
    workspace = Workspace(home, id)

    def remove_files() -> None:
        with workspace.lock():
            if home.folder(id).exists():
                removal.remove(home, id)
            folders.remove(str(workspace.folder))

    queue.delete(id, remove_files)
    return message


def delete_unserved(home: Home, id: str, database: str | None) -> str:
    """For `optimize rm`, which goes to the service's database itself, whether or not a server is up."""
    if not database and not (home.path / SQLITE_FILE).exists():
        raise UsageError(
            f"Run {id} is a job of the service. Set OPTIMIZE_DATABASE to the server's --database, or send "
            f"DELETE /v1/jobs/{id}."
        )
    with closing(Queue(database, home, limit=0)) as queue:
        try:
            return delete(queue, home, id)
        except Refusal as refusal:
            raise UsageError(str(refusal)) from None
