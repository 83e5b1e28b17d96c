"""Each kind of run that a release stopped goes on, with the tasks, files and splits that it recorded."""

import json
from pathlib import Path

import pytest

from optimizer import api
from optimizer.engine.journal.events import Proposed, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.testing import ScriptedServer
from tests import quiz, rig
from tests.formats import kinds
from tests.formats.record import restore


@pytest.fixture(params=sorted(Path(__file__).parent.glob("kinds-*.json")), ids=lambda path: path.stem)
def home(request, tmp_path):
    restore(json.loads(request.param.read_text()), tmp_path)
    return tmp_path / "home"


def recorded(home, run_id):
    with Home(home).open(run_id) as journal:
        return list(journal.all(Proposed)), list(journal.all(RolledOut))


@pytest.mark.parametrize(("run_id", "cap"), [("labels", 90), ("typed", 60), ("heats", 220)])
def test_a_stopped_run_finishes_on_what_it_recorded(home, monkeypatch, run_id, cap):
    old_candidates, old_rollouts = recorded(home, run_id)
    with quiz.serving(monkeypatch, kinds.model) as server:
        result = api.resume(run_id, home=home)
    candidates, rollouts = recorded(home, run_id)

    assert result.status == "finished"
    assert candidates[: len(old_candidates)] == old_candidates
    assert rollouts[: len(old_rollouts)] == old_rollouts
    assert len(old_rollouts) < len(rollouts) == result.usage.rollouts <= cap
    paid = [request for request in server.requests if request["messages"][0]["role"] == "system"]
    assert len(paid) <= len(rollouts) - len(old_rollouts)
    # No task is read differently, and none that the search saw moves into the final test.
    inputs = {rollout.task: rollout.input for rollout in old_rollouts}
    assert all(inputs.get(rollout.task, rollout.input) == rollout.input for rollout in rollouts)
    tested = {rollout.task for rollout in rollouts if rollout.phase == "test"}
    assert tested and not tested & inputs.keys()
    assert result.winner.values.keys() == old_candidates[0].values.keys()
    assert api.apply(run_id, home=home, force=True)


def test_an_agent_that_paused_inside_a_tool_goes_on(home, monkeypatch):
    with quiz.serving(monkeypatch, kinds.model) as server:
        result = api.answer("paused", api.Answer(True), home=home)
    assert (result.output, len(server.requests)) == ("sent to support", 1)


def test_a_queued_job_keeps_its_options(home):
    with ScriptedServer(kinds.model) as model, rig.Server(home, model.env) as server:
        (job,) = server.request("GET", "/v1/jobs").json["jobs"]
        assert server.ended(job["id"])["status"] == "finished"
        assert 0 < server.request("GET", f"/v1/jobs/{job['id']}/result").json["usage"]["rollouts"] <= 30
