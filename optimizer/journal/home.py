"""Where runs live: one folder each under OPTIMIZE_HOME, with a lock that its process holds."""

import fcntl
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.options import check_run_id
from optimizer.core.values import Status
from optimizer.journal.events import Started, StatusChanged
from optimizer.journal.store import Journal


class RunBusy(UsageError):
    """Another process is executing the run."""


def new_run_id() -> str:
    return f"{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"


class Home:
    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("OPTIMIZE_HOME") or ".optimize").expanduser().resolve()

    def folder(self, run_id: str) -> Path:
        check_run_id(run_id)
        return self.path / "runs" / run_id

    def has(self, run_id: str) -> bool:
        return (self.folder(run_id) / "journal.db").exists()

    def check_free(self, run_id: str) -> None:
        if self.has(run_id):
            raise UsageError(f"Run {run_id} exists. Choose another --run-id, or: optimize resume {run_id}")

    def create(self, started: Started, source: Mapping[str, bytes]) -> Journal:
        """Make a run, with a copy of its program. It appears whole or not at all."""
        folder = self.folder(started.run_id)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(prefix=".new-", dir=folder.parent))
        except OSError as error:
            raise UsageError(f"Cannot write in {self.path}: {error.strerror}. Set OPTIMIZE_HOME.") from error
        try:
            for name, content in source.items():
                (draft / "source" / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / "source" / name).write_bytes(content)
            with Journal(draft) as journal:
                journal.append(started)
            draft.rename(folder)
        except OSError:
            self.check_free(started.run_id)
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return Journal(folder)

    def open(self, run_id: str) -> Journal:
        if not self.has(run_id):
            raise UsageError(f"No run {run_id} in {self.path}. `optimize runs` lists them.")
        return Journal(self.folder(run_id))

    def run_ids(self) -> list[str]:
        """Newest first."""
        sources = [each for each in (self.path / "runs").glob("*/source") if each.parent.name[0] != "."]
        return [each.parent.name for each in sorted(sources, key=lambda each: -each.stat().st_mtime_ns)]


def started(journal: Journal) -> Started:
    event = journal.get(Started)
    assert event is not None, "a run's folder appears only once this event is in it"
    return event


@contextmanager
def claim(journal: Journal) -> Iterator[None]:
    """Be the one process that executes this run. The kernel lets go if the process dies."""
    with open(journal.folder / "lock", "a") as file:
        # `status` holds the lock for an instant, so one failure proves nothing.
        for _ in range(20):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.01)
        else:
            raise RunBusy(f"Run {journal.folder.name} is running in another process.")
        yield


def status(journal: Journal) -> Status:
    """The last recorded status, except that a run whose process died is stopped."""
    with open(journal.folder / "lock", "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return "running"
        last = journal.last(StatusChanged)
    return "stopped" if last is None or last.status == "running" else last.status
