"""Where runs live: one folder each under OPTIMIZE_HOME, with a lock that its process holds."""

import fcntl
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.values import Status
from optimizer.engine.journal.events import Started, StatusChanged
from optimizer.engine.journal.ignoring import NAME, hide_from_git
from optimizer.engine.journal.store import Damaged, Journal
from optimizer.engine.options import check_run_id

PROJECT_MARKERS = ("pyproject.toml", "setup.py", ".git")


class RunBusy(UsageError):
    """Another process is executing the run."""


def new_run_id() -> str:
    return f"{time.strftime('%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _nearest() -> Path:
    """The home in this folder, or the user's own above it in the same project, or else a new one here."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if folder != here and folder == Path.home():
            break
        home = folder / NAME
        if os.path.isdir(home) and (folder == here or home.stat().st_uid == os.getuid()):
            return home
        if any(os.path.exists(folder / marker) for marker in PROJECT_MARKERS):
            break
    return here / NAME


class Home:
    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("OPTIMIZE_HOME") or _nearest()).expanduser().resolve()
        self.jobs = self.path / "jobs"
        """Where the job service keeps each job's upload and log."""
        self._is_hidden = False

    def hide(self) -> None:
        """Have git ignore what is stored here. A read-only home is left as it is."""
        self._is_hidden = True
        with suppress(OSError):
            hide_from_git(self.path)

    def folder(self, run_id: str) -> Path:
        check_run_id(run_id)
        return self.path / "runs" / run_id

    def has(self, run_id: str) -> bool:
        return (self.folder(run_id) / "journal.db").exists()

    def is_job(self, run_id: str) -> bool:
        check_run_id(run_id)
        return (self.jobs / run_id).is_dir()

    def check_free(self, run_id: str) -> None:
        if self.has(run_id):
            raise UsageError(f"Run {run_id} exists. Choose another --run-id, or: optimize resume {run_id}")

    def check_exists(self, run_id: str) -> None:
        if not self.folder(run_id).is_dir():
            raise UsageError(f"No run {run_id} in {self.path}. `optimize runs` lists them.")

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
        self.hide()
        return Journal(folder)

    def open(self, run_id: str) -> Journal:
        self.check_exists(run_id)
        if not self.has(run_id):
            raise Damaged(self.folder(run_id), "it is missing")
        if not self._is_hidden:
            self.hide()
        return Journal(self.folder(run_id))

    @contextmanager
    def look(self, run_id: str) -> Iterator[Journal | None]:
        """The journal, or None. A run may go while it is opened, as an agent's does that could not begin."""
        with ExitStack() as opened:
            try:
                journal = opened.enter_context(self.open(run_id)) if self.has(run_id) else None
            except OptimizerError:
                if self.has(run_id):
                    raise
                journal = None
            yield journal

    def run_ids(self) -> list[str]:
        """Newest first."""
        made = {}
        for source in (self.path / "runs").glob("[!.]*/source"):
            with suppress(FileNotFoundError):  # It is being deleted.
                made[source.parent.name] = source.stat().st_mtime_ns
        return sorted(made, key=lambda run_id: -made[run_id])


def started(journal: Journal) -> Started:
    event = journal.get(Started)
    if event is None:  # A run's folder appears only once this event is in it.
        raise Damaged(journal.folder, "its first event is missing")
    return event


def claim(journal: Journal) -> AbstractContextManager[None]:
    """Be the one process that executes this run. The kernel lets go if the process dies."""
    return claim_folder(journal.folder)


def check_writable(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise UsageError(
            f"Run {folder.name} is in {folder.parent.parent}, which is read-only. To change it, copy that "
            "folder and set OPTIMIZE_HOME to the copy."
        )


@contextmanager
def claim_folder(folder: Path) -> Iterator[None]:
    check_writable(folder)
    with open(folder / "lock", "a") as file:
        # `status` holds the lock for an instant, so one failure proves nothing.
        for _ in range(20):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.01)
        else:
            raise RunBusy(f"Run {folder.name} is running in another process.")
        yield


def status(journal: Journal) -> Status:
    """The last recorded status, except that a run whose process died is stopped."""
    with ExitStack() as held:
        try:
            fcntl.flock(held.enter_context(open(journal.folder / "lock")), fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return "running"
        except FileNotFoundError:  # It has never been claimed.
            pass
        last = journal.last(StatusChanged)
    return "stopped" if last is None or last.status == "running" else last.status
