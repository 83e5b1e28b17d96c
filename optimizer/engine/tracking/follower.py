"""Starts the process that copies a journal to MLflow, and decides how long to wait for it."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from optimizer.core.errors import OptimizerError, Outage
from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home, check_writable, started
from optimizer.engine.tracking.cursor import Cursor, tracking_uri, without_passwords

CATCH_UP_SECONDS = 60.0
FAILING_SECONDS = 3.0


@contextmanager
def follow(home: Home, run_id: str) -> Iterator[None]:
    """Mirror a run while the block executes it. Never raises: the journal can be synced later.

    Leaving waits a bounded time for the mirror to catch up. After a stop it does not wait, because someone
    wants their terminal back; the mirror then finishes by itself.
    """
    process = None
    if os.environ.get("OPTIMIZE_TRACKING", "").lower() not in ("off", "0", "false", "no"):
        try:
            process = _start(home, run_id, "follow")
        except OSError as error:
            _warn(home, run_id, str(error))
    interrupted = False
    try:
        yield
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        if process is not None:
            try:
                with suppress(OSError, OptimizerError):
                    _finish(process, home, run_id, wait=not interrupted and not _stopped(home, run_id))
            finally:
                threading.Thread(target=process.communicate, daemon=True).start()


def sync(home: Home, run_id: str) -> None:
    """Add whatever the MLflow store in use lacks of a run. Safe to repeat, even while the run goes on."""
    with home.open(run_id) as journal:
        started(journal)
        check_writable(journal.folder)
    Cursor.load(home, run_id)
    with _start(home, run_id, "sync") as process:
        try:
            process.wait()
        finally:
            process.kill()
    if process.returncode:
        raise Outage(_behind(home, run_id, _cause(home, run_id)))


def _start(home: Home, run_id: str, mode: str) -> "subprocess.Popen[bytes]":
    module = [sys.executable, "-P", "-m", "optimizer.engine.tracking"]
    command = [*module, mode, str(home.path), run_id, str(os.getpid())]
    with open(home.folder(run_id) / "mlflow.log", "wb") as log:
        # Its own process group, so that Ctrl-C leaves it to record the stop.
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, bufsize=0, process_group=0
        )


def _stopped(home: Home, run_id: str) -> bool:
    with home.open(run_id) as journal:
        last = journal.last(StatusChanged)
    return last is not None and last.status in ("stopped", "cancelled")


def _finish(process: "subprocess.Popen[bytes]", home: Home, run_id: str, *, wait: bool) -> None:
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        process.stdin.write(b"w" if wait else b"x")
    if not wait:
        return
    failing = Cursor.load(home, run_id).error
    try:
        try:
            process.wait(FAILING_SECONDS)
        except subprocess.TimeoutExpired:
            if failing and Cursor.load(home, run_id).error:
                raise
            process.wait(CATCH_UP_SECONDS - FAILING_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        _warn(home, run_id, Cursor.load(home, run_id).error or "it is taking too long to catch up")
    else:
        if process.returncode:
            _warn(home, run_id, _cause(home, run_id))


def _cause(home: Home, run_id: str) -> str:
    return Cursor.load(home, run_id).error or f"see {home.folder(run_id) / 'mlflow.log'}"


def _behind(home: Home, run_id: str, cause: str) -> str:
    return (
        f"MLflow at {without_passwords(tracking_uri(home))} lacks some of this run: {cause.rstrip('.')}. "
        f"Nothing is lost. To fill it in: optimize sync {run_id}"
    )


def _warn(home: Home, run_id: str, cause: str) -> None:
    print(_behind(home, run_id, cause), file=sys.stderr)
