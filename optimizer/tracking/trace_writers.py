"""Two ways to store traces: through MLflow's client, or many rows at a time into its SQL tables.

The client spends a transaction and dozens of ORM objects on each trace. The bulk writer stores the same rows,
which a test compares, and is used only on the MLflow releases that the test has seen.
"""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import mlflow
from mlflow import entities
from mlflow.tracing.client import TracingClient

from optimizer.tracking.traces import Trace, as_text, storable, token_usage

BULK_RELEASES = ("3.18.",)
_SOURCE = {"source_type": "CODE", "source_id": "metric"}


def write(client: Any, experiment: str, parent: str, traces: Sequence[Trace]) -> None:
    """Store traces, each linked to its own run and to `parent`. One that is there already is not doubled."""
    store = TracingClient(client.tracking_uri).store
    # Rollups are totals that MLflow's own writes keep up to date.
    rollups = os.environ.get("MLFLOW_SQL_TRACE_ROLLUPS_ENABLED", "").lower() in ("true", "1")
    if (
        type(store).__name__ == "SqlAlchemyStore"
        and mlflow.__version__.startswith(BULK_RELEASES)
        and not rollups
    ):
        write_in_bulk(client, experiment, parent, traces)
    else:
        write_by_client(client, experiment, parent, traces)


def write_by_client(client: Any, experiment: str, parent: str, traces: Sequence[Trace]) -> None:
    tracing = TracingClient(client.tracking_uri)
    for first in range(0, len(traces), 25):
        batch = traces[first : first + 25]
        for trace in batch:
            tracing.start_trace(_info(trace, experiment))
        spans = [entities.Span.from_dict(span.to_dict()) for trace in batch for span in trace.spans()]
        tracing.log_spans(experiment, spans)
        if linked := [trace.id for trace in batch if trace.run != parent]:
            client.link_traces_to_run(linked, parent)


def _info(trace: Trace, experiment: str) -> Any:
    metadata = _metadata(trace) | {"mlflow.trace.tokenUsage": json.dumps(token_usage(trace.usage))}
    if trace.usage.cost is not None:
        metadata["mlflow.trace.cost"] = json.dumps({"total_cost": trace.usage.cost})
    return entities.TraceInfo(
        trace_id=trace.id,
        trace_location=entities.TraceLocation.from_experiment_id(experiment),
        request_time=_ms(trace.started),
        execution_duration=_ms(trace.ended) - _ms(trace.started),
        state=entities.TraceState(trace.state),
        request_preview=as_text(trace.input, 1000),
        response_preview=as_text(trace.output, 1000),
        trace_metadata=metadata,
        tags=_tags(trace) | {"mlflow.traceName": storable(trace.name, 250)},
        assessments=[_assessment(trace, *each) for each in _assessments(trace)],
    )


def _assessment(trace: Trace, kind: str, name: str, value: Any, rationale: str | None) -> Any:
    at = _ms(trace.ended)
    shared = {"name": name, "value": value, "source": entities.AssessmentSource(**_SOURCE)}
    shared |= {"trace_id": trace.id, "create_time_ms": at, "last_update_time_ms": at}
    made = (
        entities.Feedback(**shared, rationale=rationale)
        if kind == "feedback"
        else entities.Expectation(**shared)
    )
    made.assessment_id = f"a-{trace.digest(name)}"
    return made


def _assessments(trace: Trace) -> list[tuple[str, str, Any, str | None]]:
    found: list[tuple[str, str, Any, str | None]] = []
    if trace.score is not None:
        found.append(("feedback", "score", float(trace.score), storable(trace.feedback, 16_000) or None))
    if trace.expected is not None:
        found.append(("expectation", "expected", as_text(trace.expected, 4000), None))
    return found


def _metadata(trace: Trace) -> dict[str, str]:
    return {"mlflow.sourceRun": trace.run, "mlflow.trace_schema.version": "3"}


def _tags(trace: Trace) -> dict[str, str]:
    return {key: storable(value, 250) for key, value in trace.tags.items()}


def _ms(seconds: float) -> int:
    return int(seconds * 1000)


def write_in_bulk(client: Any, experiment: str, parent: str, traces: Sequence[Trace]) -> None:
    from mlflow.store.tracking.dbmodels.models import Base

    store, tables = TracingClient(client.tracking_uri).store, Base.metadata.tables
    artifacts = store.get_experiment(experiment).artifact_location
    with store.ManagedSessionMaker(read_only=False) as session:
        column = tables["trace_info"].c.request_id
        query = tables["trace_info"].select().with_only_columns(column)
        stored = set(session.scalars(query.where(column.in_([trace.id for trace in traces]))))
        rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for trace in traces:
            if trace.id not in stored:
                for table, more in _rows(trace, int(experiment), parent, artifacts).items():
                    rows[table] += more
        for table, values in rows.items():
            if values:
                session.execute(tables[table].insert(), values)


def _rows(trace: Trace, experiment: int, parent: str, artifacts: str) -> dict[str, list[dict[str, Any]]]:
    id, started, ended = trace.id, _ms(trace.started), _ms(trace.ended)
    tags = _tags(trace) | {
        "mlflow.artifactLocation": f"{artifacts}/traces/{id}/artifacts",
        "mlflow.trace.spansLocation": "TRACKING_STORE",
    }
    metadata = _metadata(trace) | {"mlflow.trace.infoFinalized": "true"}
    info = {
        "request_id": id,
        "experiment_id": experiment,
        "timestamp_ms": started,
        "execution_time_ms": ended - started,
        "status": trace.state,
        "request_preview": as_text(trace.input, 1000),
        "response_preview": as_text(trace.output, 1000),
        "db_payload_generation": 1,
        "trace_name": storable(trace.name, 250),
        "total_cost": trace.usage.cost,
        **token_usage(trace.usage),
    }
    spans = [
        {
            "trace_id": id,
            "experiment_id": experiment,
            "span_id": span.id,
            "parent_span_id": span.parent,
            "type": span.type,
            "status": span.state,
            **{key: content[key] for key in ("name", "start_time_unix_nano", "end_time_unix_nano")},
            "content": json.dumps(content, ensure_ascii=False),
            "total_cost": span.step.usage.cost if span.step.kind == "model" and span.step.usage else None,
            "model_name": content["name"] if span.step.kind == "model" else None,
        }
        for span in trace.spans()
        for content in [span.to_dict()]
    ]
    assessments = [
        {
            "assessment_id": f"a-{trace.digest(name)}",
            "trace_id": id,
            "experiment_id": experiment,
            "name": name,
            "assessment_type": kind,
            "value": json.dumps(value),
            "rationale": rationale,
            "created_timestamp": ended,
            "last_updated_timestamp": ended,
            "trace_timestamp_ms": started,
            "aggregate_value": value if kind == "feedback" else None,
            "is_numeric_value": kind == "feedback",
            **_SOURCE,
        }
        for kind, name, value, rationale in _assessments(trace)
    ]
    link = {"association_id": f"a-{trace.digest('link')}", "source_type": "trace", "source_id": id}
    link |= {"destination_type": "run", "destination_id": parent}
    return {
        "trace_info": [info],
        "trace_tags": [{"request_id": id, "key": key, "value": value} for key, value in tags.items()],
        "trace_request_metadata": [{"request_id": id, "key": k, "value": v} for k, v in metadata.items()],
        "spans": spans,
        "assessments": assessments,
        "entity_associations": [link] if trace.run != parent else [],
    }
