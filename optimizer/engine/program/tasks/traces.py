"""Reads the traces of an MLflow experiment, with their expectations."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.program.tasks.checks import Placed
from optimizer.engine.program.tasks.columns import Columns
from optimizer.engine.program.tasks.logs import reply_in

PREFIX = "mlflow:"
MOST_RUNS = 50_000
"""That MLflow finds in one search."""
STORE = "mlflow.db"


def read_traces(name: str, folder: Path, columns: Columns, notices: list[str]) -> Iterator[Placed]:
    """Oldest first. A trace has the columns `input`, `expected`, `request`, `response` and `expectations`."""
    if os.environ.get("OPTIMIZE_WITHIN"):
        raise UsageError("A job cannot read MLflow's traces. Run it locally, or upload a task file.")
    records = [_record(trace) for trace in _traces(name, _tracking_uri(folder))]
    asked = [(f"{PREFIX}{name}, trace {row['id']}", row) for row in records if row["input"] is not None]
    for (_, row), (place, task) in zip(asked, columns.tasks(asked), strict=True):
        if reply := reply_in(row["response"]):
            columns.ratings.see(row, task.input, reply)
        # The other columns hold answers, which the program must not see.
        yield place, replace(task, metadata={})
    if without_request := len(records) - len(asked):
        notices.append(f'Left out of "{name}": {without_request} traces that recorded no request.')


def _tracking_uri(folder: Path) -> str:
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    home = Path(os.environ.get("OPTIMIZE_HOME") or ".optimize")
    for store in (Path(STORE), folder / STORE, home / STORE):
        if store.is_file():
            return f"sqlite:///{store.absolute()}"
    raise UsageError(f"There is no {STORE} here to read traces from. Set MLFLOW_TRACKING_URI to your store.")


def _traces(name: str, uri: str) -> list[Any]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    import mlflow
    from mlflow.exceptions import MlflowException

    mlflow.set_tracking_uri(uri)
    try:
        client = mlflow.MlflowClient()
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            found = ", ".join(other.name for other in client.search_experiments(max_results=12))
            raise UsageError(
                f'MLflow has no experiment "{name}" (found: {found}). Check the name and MLFLOW_TRACKING_URI.'
            )
        is_ours = own_traces(client, experiment.experiment_id)
        traces = mlflow.search_traces(
            locations=[experiment.experiment_id], order_by=["timestamp_ms ASC"], return_type="list"
        )
        return [trace for trace in traces if not is_ours(trace)]
    except MlflowException as error:
        raise UsageError(
            f"MLflow's traces cannot be read: {error.message} Check MLFLOW_TRACKING_URI."
        ) from None


def own_traces(client: Any, experiment: str) -> Callable[[Any], bool]:
    """Tells the traces that our runs left in an experiment from the application's."""
    from mlflow.entities import ViewType

    found = client.search_runs([experiment], "tags.`optimize.run_id` != ''", ViewType.ALL, MOST_RUNS)
    runs = {run.info.run_id for run in found}

    def is_ours(trace: Any) -> bool:
        return (
            "optimize.parent" in trace.info.tags or trace.info.trace_metadata.get("mlflow.sourceRun") in runs
        )

    return is_ours


def _record(trace: Any) -> dict[str, Any]:
    root = next((span for span in trace.data.spans if span.parent_id is None), None)
    request = root.inputs if root else None
    expectations = {found.name: found.value for found in trace.search_assessments(type="expectation")}
    return {
        "id": trace.info.trace_id,
        "input": _chief(request, "messages"),
        "expected": _chief(expectations, "expected_response"),
        "request": request,
        "response": root.outputs if root else None,
        "expectations": expectations,
        "scores": {
            found.name: {"value": found.value, "comment": found.rationale}
            for found in trace.search_assessments(type="feedback")
            if found.source.source_type == "HUMAN"
        },
        "tags": dict(trace.info.tags),
        "session": trace.info.trace_metadata.get("mlflow.trace.session"),
    }


def _chief(values: Any, usual: str) -> Any:
    """A dict's only value, or the usual one among several."""
    if not isinstance(values, dict):
        return values
    if len(values) == 1:
        return next(iter(values.values()))
    return values.get(usual, values or None)
