"""The process that copies one journal to MLflow: `follow` tails it, and `sync` makes one pass."""

import gc
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from select import select
from typing import TYPE_CHECKING

from optimizer.engine.journal.home import Home
from optimizer.engine.tracking.cursor import Cursor, locked, without_passwords

if TYPE_CHECKING:
    from optimizer.engine.tracking.mirror import Mirror

POLL_SECONDS = 2.0
ORPHAN_SECONDS = 20

# MLflow's defaults retry a dead server for minutes. Here a failed pass is simply made again.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "OPENBLAS_NUM_THREADS": "1",
}


class _Copier:
    def __init__(self, home: Home, run_id: str) -> None:
        self.home = home
        self.run_id = run_id
        self.mirror: Mirror | None = None

    def attempt(self, *, final: bool) -> bool:
        try:
            _load_mlflow()
            from optimizer.engine.tracking.mirror import Mirror

            self.mirror = self.mirror or Mirror(self.home, self.run_id)
            self.mirror.catch_up(final=final)
        except Exception as error:
            print(without_passwords(traceback.format_exc()), file=sys.stderr, flush=True)
            self.mirror = None
            with suppress(OSError), locked(self.home.folder(self.run_id) / "mlflow.lock"):
                cursor = Cursor.load(self.home, self.run_id)
                cursor.error = _explain(error)
                cursor.save(self.home, self.run_id)
        return self.mirror is not None


def _explain(error: Exception) -> str:
    from requests import exceptions

    if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
        return (
            "the server does not let you in. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
            "or MLFLOW_TRACKING_TOKEN"
        )
    cause = error.__context__ or error
    if isinstance(cause, exceptions.SSLError):
        return "its certificate is not trusted. Name your authority's in MLFLOW_TRACKING_SERVER_CERT_PATH"
    if isinstance(cause, exceptions.ConnectionError | exceptions.Timeout | exceptions.RetryError):
        return "the server does not answer"
    return " ".join(without_passwords(str(error)).split())[:400] or type(error).__name__


def _load_mlflow() -> None:
    """Importing MLflow is most of a short run's tracking, so skip the data frames that it would load too."""
    gc.set_threshold(200_000)
    optional = [name for name in ("numpy", "pandas", "pyarrow", "scipy") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(optional))  # type: ignore[arg-type]
    try:
        import_module("mlflow")
    finally:
        for name in optional:
            del sys.modules[name]


def _watch(engine: int, done: threading.Event) -> None:
    """Set `done` once the engine has finished or died, and end this process soon if nobody waits for it."""
    for _ in range(2):
        while os.getppid() == engine and not select([0], [], [], 1)[0]:
            pass
        done.set()
        if os.getppid() != engine or os.read(0, 1) != b"w":
            break
    signal.alarm(ORPHAN_SECONDS)


def main(mode: str, home: str, run_id: str, engine: str) -> bool:
    os.environ.update(_DEFAULTS | dict(os.environ) | {"MLFLOW_DISABLE_TELEMETRY": "true"})
    copier = _Copier(Home(home), run_id)
    done = threading.Event()
    threading.Thread(target=_watch, args=(int(engine), done), daemon=True).start()
    if mode == "sync":
        return copier.attempt(final=True)
    os.nice(5)
    if (os.cpu_count() or 1) < 4:
        done.wait(1)  # Importing MLflow would compete with the run's own start.
    pause = POLL_SECONDS
    while not done.is_set():
        began = time.monotonic()
        worked = copier.attempt(final=False)
        if not worked and done.is_set() and time.monotonic() - began > 10:
            return False  # It has just timed out, and a second try would only keep the user waiting.
        pause = POLL_SECONDS if worked else min(2 * pause, 30)
        done.wait(pause)
    return copier.attempt(final=True)


if __name__ == "__main__":
    # Everything is committed by now, and tearing MLflow's modules down would cost half a second.
    os._exit(0 if main(*sys.argv[1:]) else 1)
