"""Databricks' tracking server, on a stand-in that follows MLflow's client for it."""

import json
from contextlib import closing

import pytest

from optimizer.core.values import Usage
from optimizer.engine.journal.home import Home
from optimizer.engine.tracking import store, trace_writer
from optimizer.engine.tracking.traces import Trace
from optimizer.testing.listener import Exchange, Listener


@pytest.fixture
def workspace(monkeypatch):
    """What was sent to each route, by the last part of its path."""
    received = {}

    def answer(exchange):
        route = exchange.path.partition("?")[0].rpartition("/")[2]
        received[route] = body = json.loads(exchange.body() or "{}")
        if route == "traces":
            folder = f"dbfs:/databricks/mlflow-tracking/7/{body['trace']['trace_info']['trace_id']}/artifacts"
            body["trace"]["trace_info"]["tags"]["mlflow.artifactLocation"] = folder
        replies = {
            "Me": {"userName": "user@example.com"},
            "create": {"experiment_id": "7"},
            "traces": body,
            "credentials-for-data-upload": {
                "credential_info": {"signed_uri": f"{host}/file", "type": "AWS_PRESIGNED_URL"}
            },
            "file": {},
        }
        status = 200 if route in replies else 404
        exchange.reply(status, replies.get(route, {"error_code": "RESOURCE_DOES_NOT_EXIST"}))

    monkeypatch.setattr(Exchange, "do_PUT", Exchange.do_POST, raising=False)
    with closing(Listener(answer)) as listener:
        host = f"http://127.0.0.1:{listener.port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
        monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        monkeypatch.setenv("DATABRICKS_HOST", host)
        monkeypatch.setenv("DATABRICKS_TOKEN", "test-token")
        yield received


def test_the_experiment_is_a_path_in_the_users_folder_and_a_trace_goes_as_a_file(workspace):
    client = store.connect(Home())
    experiment = store.experiment_id(client, Home(), "evals/triage.py", None)
    assert workspace["create"]["name"] == "/Users/user@example.com/triage"
    trace = Trace(key="a", name="rollout", run="r", input="Hello?", started=1, ended=2, usage=Usage())
    trace_writer.write(client, experiment, "r", [trace])
    assert [span["name"] for span in workspace["file"]["spans"]] == ["rollout"]
