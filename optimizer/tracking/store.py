"""Opens the MLflow store, creating its database and the program's experiment when they are missing."""

import itertools
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import mlflow
import platformdirs
from mlflow.exceptions import MlflowException

from optimizer.journal.home import Home
from optimizer.tracking.cursor import is_server, locked, tracking_uri


def artifact_root(home: Home) -> Path:
    return home.path / "mlflow-artifacts"


def connect(home: Home) -> Any:
    """An `MlflowClient` on the store in use."""
    uri = tracking_uri(home)
    if uri.startswith("sqlite:///") and "?" not in uri:
        _ensure_database(Path(uri.removeprefix("sqlite:///")), artifact_root(home))
    return mlflow.MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


def experiment_id(client: Any, home: Home, program: str) -> str:
    """The experiment that MLFLOW_EXPERIMENT_NAME names, or else the one named after the program."""
    wanted = os.environ.get("MLFLOW_EXPERIMENT_NAME") or Path(program).stem
    uri = client.tracking_uri
    artifacts = None if is_server(uri) or uri.startswith("databricks") else artifact_root(home).as_uri()
    # A deleted experiment keeps its name, and restoring it would bring back what the user threw away.
    for number in itertools.count(1):
        name = wanted if number == 1 else f"{wanted} ({number})"
        if (found := client.get_experiment_by_name(name)) is None:
            try:
                return str(client.create_experiment(name, artifacts))
            except MlflowException:
                if (found := client.get_experiment_by_name(name)) is None:
                    raise
        if found.lifecycle_stage == "active":
            break
    return str(found.experiment_id)


def _ensure_database(path: Path, artifacts: Path) -> None:
    """It appears whole or not at all, so neither a second run nor a kill can meet half a schema."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.with_name(f".{path.name}.lock")):
        if path.exists():
            return
        with tempfile.TemporaryDirectory(prefix=".new-", dir=path.parent) as folder:
            draft = Path(folder) / "mlflow.db"
            try:
                shutil.copyfile(_cached_empty_database(), draft)
                _adopt(draft, artifacts)
            except (OSError, sqlite3.DatabaseError):
                draft.unlink(missing_ok=True)
                _migrate(draft)
                _adopt(draft, artifacts)
            for leftover in ("-wal", "-shm"):  # Of a deleted database; SQLite would apply them to this one.
                with suppress(FileNotFoundError):
                    os.unlink(f"{path}{leftover}")
            draft.replace(path)


def _cached_empty_database() -> Path:
    """MLflow builds its schema by replaying every migration, which takes seconds."""
    folder = platformdirs.user_cache_path("prompt-optimizer") / "mlflow"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"empty-{mlflow.__version__}.db"
    with locked(folder / "lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                _migrate(Path(drafts) / path.name)
                (Path(drafts) / path.name).replace(path)
    return path


def _migrate(path: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(f"sqlite:///{path}", str(path.parent)).engine.dispose()


def _adopt(path: Path, artifacts: Path) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("UPDATE experiments SET artifact_location = ?", [artifacts.as_uri()])
        database.execute("PRAGMA journal_mode = WAL")  # So that the dashboard's reads never block a run.
