"""MLflow as a view of the journal. Only processes of its own import MLflow; this package's names do not."""

from optimizer.engine.tracking.cursor import mlflow_run_id, recorded_as, run_url, server_url
from optimizer.engine.tracking.dashboard import ui
from optimizer.engine.tracking.follower import follow, sync

__all__ = ["follow", "mlflow_run_id", "recorded_as", "run_url", "server_url", "sync", "ui"]
