"""Opens the MLflow store, creating its database and the program's experiment when they are missing."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import mlflow
import platformdirs
from mlflow.exceptions import MlflowException
from mlflow.utils.databricks_utils import get_databricks_host_creds
from mlflow.utils.rest_utils import http_request_safe
from mlflow.utils.uri import is_databricks_uri

from optimizer.engine.journal.home import Home
from optimizer.engine.program.tasks.traces import own_traces
from optimizer.engine.tracking.cursor import is_server, locked, own_uri, tracking_uri


def artifact_root(home: Home) -> Path:
    return home.path / "mlflow-artifacts"


def own_artifacts(home: Home, run: Any) -> Path | None:
    """The folder of a run's artifacts, given its `RunInfo`, if they lie in the home of the store.

    MLflow keeps their absolute address, and offers no way to change it when the home moves.
    """
    folder = artifact_root(home) / str(run.run_id) / "artifacts"
    tail = folder.relative_to(home.path).as_posix()
    is_local = run.artifact_uri.startswith("file:") and run.artifact_uri.endswith(tail)
    return folder if is_local and tracking_uri(home) == own_uri(home) else None


def connect(home: Home) -> Any:
    """An `MlflowClient` on the store in use."""
    uri = tracking_uri(home)
    if uri.startswith("sqlite:///") and "?" not in uri:
        _ensure_database(Path(uri.removeprefix("sqlite:///")))
    return mlflow.MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


def experiment_id(client: Any, home: Home, program: str, so_far: str | None) -> str:
    """The experiment that MLFLOW_EXPERIMENT_NAME names, or else one named after the program.

    One with an application's own traces is left to it, unless the run is there already.
    """
    named = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    wanted = named or Path(program).stem
    uri = client.tracking_uri
    if is_databricks_uri(uri) and not wanted.startswith("/"):
        wanted = f"{_databricks_home(uri)}/{wanted}"
    artifacts = None if is_server(uri) or is_databricks_uri(uri) else artifact_root(home).as_uri()
    for number in itertools.count(1):
        name = wanted if number == 1 else f"{wanted} ({number})"
        if (found := client.get_experiment_by_name(name)) is None:
            try:
                return str(client.create_experiment(name, artifacts))
            except MlflowException:
                if (found := client.get_experiment_by_name(name)) is None:
                    raise
        # A deleted experiment keeps its name, and restoring it would bring back what the user threw away.
        if found.lifecycle_stage != "active":
            continue
        if named or found.experiment_id == so_far or not _is_an_applications(client, found.experiment_id):
            break
    return str(found.experiment_id)


def _databricks_home(uri: str) -> str:
    """There an experiment's name is a path. The user's own folder keeps the tasks from other readers."""
    reply = http_request_safe(get_databricks_host_creds(uri), "/api/2.0/preview/scim/v2/Me", "GET")
    return f"/Users/{reply.json()['userName']}"


def _is_an_applications(client: Any, experiment: str) -> bool:
    """By its first traces and its last."""
    is_ours = own_traces(client, experiment)
    for order in ("timestamp_ms ASC", "timestamp_ms DESC"):
        traces = client.search_traces(locations=[experiment], order_by=[order], include_spans=False)
        if not all(map(is_ours, traces)):
            return True
    return False


def _ensure_database(path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            _create_database(path)


def _create_database(path: Path) -> None:
    """It appears whole or not at all, so neither a second run nor a kill can meet half a schema."""
    with tempfile.TemporaryDirectory(prefix=".new-", dir=path.parent) as folder:
        draft = Path(folder) / "mlflow.db"
        try:
            shutil.copyfile(_cached_empty_database(), draft)
            _use_write_ahead_log(draft)
        except (OSError, sqlite3.DatabaseError):
            draft.unlink(missing_ok=True)
            _migrate(draft)
            _use_write_ahead_log(draft)
        for leftover in ("-wal", "-shm"):  # Of a deleted database; SQLite would apply them to this one.
            Path(f"{path}{leftover}").unlink(missing_ok=True)
        draft.replace(path)


def _cached_empty_database() -> Path:
    """MLflow builds its schema by replaying every migration, which takes seconds."""
    folder = platformdirs.user_cache_path("prompt-optimizer") / "mlflow"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"schema-{mlflow.__version__}.db"
    with locked(folder / "lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                _migrate(Path(drafts) / path.name)
                (Path(drafts) / path.name).replace(path)
    return path


def _migrate(path: Path) -> None:
    command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", f"sqlite:///{path}"]
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)


def _use_write_ahead_log(path: Path) -> None:
    """So that the dashboard's reads never block a run."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
