"""Stores traces through MLflow's tracing client.

Unlike `mlflow.start_span`, the client takes ids of our choosing and raises when a write fails, so a pass can
be repeated and loses nothing in silence. It takes one trace's summary a call, but spans and links in batches.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from mlflow import entities
from mlflow.tracing.client import TracingClient
from mlflow.utils.uri import is_databricks_uri

from optimizer.engine.tracking.traces import Trace, as_text, storable, token_usage

BATCH = 100
"""The most traces that MLflow links to a run in one call."""


def write(client: Any, experiment: str, parent: str, traces: Sequence[Trace]) -> None:
    """Store traces, each linked to its own run and to `parent`. One that is there is brought up to date."""
    tracing = TracingClient(client.tracking_uri)
    for first in range(0, len(traces), BATCH):
        batch = traces[first : first + BATCH]
        infos = [tracing.start_trace(_info(trace, experiment, parent)) for trace in batch]
        spans = [list(map(entities.Span.from_dict, trace.spans())) for trace in batch]
        if is_databricks_uri(client.tracking_uri):  # It takes spans only into a table, or as a trace's file.
            for info, own in zip(infos, spans, strict=True):
                tracing._upload_trace_data(info, entities.TraceData(own))
        else:
            tracing.log_spans(experiment, list(chain(*spans)))
        for trace in batch:
            if trace.is_open:  # MLflow has taken its root span for its end.
                tracing.start_trace(_info(trace, experiment, parent))
        if linked := [trace.id for trace in batch if trace.run != parent]:
            client.link_traces_to_run(linked, parent)


def _info(trace: Trace, experiment: str, parent: str) -> Any:
    metadata = {
        "mlflow.sourceRun": trace.run,
        "mlflow.trace_schema.version": "3",
        "mlflow.trace.tokenUsage": json.dumps(token_usage(trace.usage)),
    }
    if trace.usage.cost is not None:
        metadata["mlflow.trace.cost"] = json.dumps({"total_cost": trace.usage.cost})
    tags = {**trace.tags, "mlflow.traceName": trace.name, "optimize.parent": parent}
    return entities.TraceInfo(
        trace_id=trace.id,
        trace_location=entities.TraceLocation.from_experiment_id(experiment),
        request_time=_ms(trace.started),
        execution_duration=_ms(trace.ended) - _ms(trace.started),
        state=entities.TraceState(
            "IN_PROGRESS" if trace.is_open else "OK" if trace.error is None else "ERROR"
        ),
        request_preview=as_text(trace.input, 1000),
        response_preview=as_text(trace.output, 1000),
        trace_metadata=metadata,
        tags={key: storable(value, 250) for key, value in tags.items()},
        assessments=list(_assessments(trace)),
    )


def _assessments(trace: Trace) -> Iterator[Any]:
    if trace.score is not None:
        rationale = storable(trace.feedback, 16_000) or None
        yield _assessment(entities.Feedback, trace, "score", value=float(trace.score), rationale=rationale)
    if trace.expected is not None:
        yield _assessment(entities.Expectation, trace, "expected", value=as_text(trace.expected, 4000))


def _assessment(kind: Any, trace: Trace, name: str, **content: Any) -> Any:
    assessment = kind(
        name=name,
        source=entities.AssessmentSource(source_type="CODE", source_id="metric"),
        trace_id=trace.id,
        create_time_ms=_ms(trace.ended),
        last_update_time_ms=_ms(trace.ended),
        **content,
    )
    assessment.assessment_id = f"a-{trace.digest(name)}"
    return assessment


def _ms(seconds: float) -> int:
    return int(seconds * 1000)
