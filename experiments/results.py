"""An experiment's measurements, kept so that it can be resumed, and how it reports them."""

import json
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from scipy import stats

from optimizer.engine.journal.home import Home

Row = dict[str, Any]
FORMAT = 1


class Ledger:
    """Finished measurements by key, in OPTIMIZE_HOME/experiments/NAME.jsonl. Delete it to measure afresh."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, Home().path / "experiments" / f"{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = self.path.read_text().splitlines(keepends=True) if self.path.exists() else []
        whole = [line for line in lines if line.endswith("\n")]
        if whole != lines:
            self.path.write_text("".join(whole))
        self.rows: dict[str, Row] = {each["key"]: each["row"] for each in map(json.loads, whole)}
        self._lock = threading.Lock()

    def measure(self, key: str, measurement: Callable[[], Row]) -> Row:
        if key not in self.rows:
            self.rows[key] = measurement()
            with self._lock, self.path.open("a") as file:
                file.write(json.dumps({"format": FORMAT, "key": key, "row": self.rows[key]}) + "\n")
        return self.rows[key]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean and its 95% t interval."""
    mean = fmean(values)
    if len(values) < 2:
        return mean, mean, mean
    margin = float(stats.t.ppf(0.975, len(values) - 1)) * stdev(values) / len(values) ** 0.5
    return mean, mean - margin, mean + margin


def ratio(pairs: Sequence[tuple[float, float]]) -> tuple[float, str]:
    """The geometric mean of each pair's first over its second, and as text with its 95% interval."""
    mean, low, high = map(math.exp, mean_interval([math.log(one / other) for one, other in pairs]))
    return mean, f"{mean:.2f} ({low:.2f} to {high:.2f})"


def points(values: Sequence[float]) -> str:
    mean, low, high = (100 * each for each in mean_interval(values))
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"


def wilson(hits: int, total: int) -> tuple[float, float]:
    low, high = stats.binomtest(hits, total).proportion_ci(method="wilson")
    return low, high


def share(hits: int, total: int) -> str:
    """A proportion and its 95% Wilson interval."""
    low, high = wilson(hits, total)
    return f"{hits / total:.1%} ({low:.1%} to {high:.1%})"


def publish(name: str, text: str, metrics: Mapping[str, float], plots: Sequence[Path] = ()) -> None:
    """Print the table, keep it beside the ledger, and log it to MLflow with its figures and plots."""
    print(text)
    home = Home().path
    (home / "experiments").mkdir(parents=True, exist_ok=True)
    (home / "experiments" / f"{name}.md").write_text(text)
    if os.environ.get("OPTIMIZE_TRACKING") == "off":
        return
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow

    remote = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(remote or f"sqlite:///{home / 'mlflow.db'}")
    if mlflow.get_experiment_by_name("experiments") is None:
        mlflow.create_experiment("experiments", None if remote else (home / "artifacts").as_uri())
    mlflow.set_experiment("experiments")
    with mlflow.start_run(run_name=name):
        mlflow.log_metrics(dict(metrics))
        mlflow.log_text(text, f"{name}.md")
        for plot in plots:
            mlflow.log_artifact(str(plot))
