"""Which MLflow store is in use, and how much of a run it already holds."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import address

FORMAT = 1
DASHBOARD = "http://127.0.0.1:5000"


def tracking_uri(home: Home) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or own_uri(home)


def own_uri(home: Home) -> str:
    database = home.path / "mlflow.db"
    if database.exists() and not os.access(home.path, os.W_OK):
        return f"sqlite:///{address(database)}&uri=true"
    return f"sqlite:///{database}"


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@dataclass
class Cursor:
    """One run's place in one store. It only saves work: writing an event twice changes nothing."""

    experiment: str | None = None
    run: str | None = None
    seq: int = 0
    """The last journal entry that the store is known to hold."""
    writer: str = ""
    """Who wrote last. Anyone else must look at the store again before trusting what they remember."""
    error: str | None = None
    """Why the last attempt failed, if it did."""
    revision: int = 0
    """Of the mirror that wrote up to `seq`."""

    @staticmethod
    def load(home: Home, run_id: str) -> "Cursor":
        stores = _stores(home, run_id)
        return Cursor(**stores.get(_store_key(home)) or stores.get(_digest(tracking_uri(home)), {}))

    def save(self, home: Home, run_id: str) -> None:
        stores = _stores(home, run_id) | {_store_key(home): asdict(self)}
        draft = home.folder(run_id) / "mlflow.json.new"
        draft.write_text(json.dumps({"format": FORMAT, "stores": stores}))
        draft.replace(draft.with_suffix(""))


def _store_key(home: Home) -> str:
    """The home's store is one, whether or not the variable names it: MLflow's server sets that itself."""
    uri = tracking_uri(home)
    return "home" if uri == own_uri(home) else _digest(uri)


def _digest(uri: str) -> str:
    """A URI may hold a password."""
    return hashlib.sha256(uri.rstrip("/").encode()).hexdigest()[:16]


def _stores(home: Home, run_id: str) -> dict[str, Any]:
    path = home.folder(run_id) / "mlflow.json"
    try:
        saved = json.loads(path.read_text())
        if saved["format"] > FORMAT:
            raise UsageError(
                f"{path} has format {saved['format']}, which is newer than this release. Upgrade."
            )
        return dict(saved["stores"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def mlflow_run_id(home: Home, run_id: str) -> str | None:
    """The run's id in the MLflow store in use, or None if it has not arrived there."""
    return Cursor.load(home, run_id).run


def recorded_as(home: Home, run_id: str) -> list[str]:
    """The run's id in every MLflow store that it has been copied to."""
    return list(
        dict.fromkeys(cursor["run"] for cursor in _stores(home, run_id).values() if cursor.get("run"))
    )


def server_url() -> str | None:
    """The tracking server's address, if the store in use is a server's."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    return without_passwords(uri).rstrip("/") if is_server(uri) else None


def run_url(home: Home, run_id: str, dashboard: str | None = None) -> str | None:
    """The run's page. By default it is on the tracking server, or else where `optimize ui` serves."""
    cursor = Cursor.load(home, run_id)
    base = (dashboard or server_url() or DASHBOARD).rstrip("/")
    return cursor.run and f"{base}/#/experiments/{cursor.experiment}/runs/{cursor.run}"
