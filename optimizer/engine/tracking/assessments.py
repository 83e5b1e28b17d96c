"""People's labels, as human assessments on the traces of the rollouts that gave those outputs."""

from collections.abc import Mapping
from typing import Any

from mlflow import entities
from mlflow.exceptions import MlflowException
from mlflow.tracing.client import TracingClient

from optimizer.engine.labels.store import Label
from optimizer.engine.tracking.traces import storable

NAME = "good"
SOURCE = "optimize label"


def write(client: Any, labels: Mapping[str, Label]) -> None:
    """`labels` are by the ids of traces. One that is there already is written only if it has changed."""
    tracing = TracingClient(client.tracking_uri)
    for trace, label in labels.items():
        try:
            there = tracing.get_trace_info(trace).assessments
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":  # Someone deleted the trace.
                continue
            raise
        wanted = entities.Feedback(
            name=NAME,
            value=label.good,
            rationale=storable(label.why, 16_000) or None,
            source=entities.AssessmentSource(source_type="HUMAN", source_id=SOURCE),
            metadata={"item": label.item.id, "source": label.source},
        )
        old = next((found for found in there if found.source.source_id == SOURCE), None)
        if old and (old.feedback, old.rationale or None) == (wanted.feedback, wanted.rationale):
            continue
        if old:  # An update cannot take a reason away.
            tracing.delete_assessment(trace, old.assessment_id)
        tracing.log_assessment(trace, wanted)
