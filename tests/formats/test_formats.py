"""What a release stored opens in every later one. A failure here needs a migration, not a new recording."""

import json
from pathlib import Path

import pytest

from optimizer import api
from optimizer.testing import ScriptedServer
from tests import quiz, rig
from tests.formats.record import restore


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*.json")), ids=lambda path: path.stem)
def home(request, tmp_path):
    restore(json.loads(request.param.read_text()), tmp_path)
    return tmp_path / "home"


def test_a_finished_run_is_shown_and_applied(home):
    result = api.show("finished", home=home)
    assert result.status == "finished" and result.gain.mean > 0
    assert "rule-" in api.report("finished", home=home)
    assert "rule-" in api.apply("finished", home=home, force=True)[0].read_text()


def test_a_stopped_run_replays_its_whole_search(home, monkeypatch):
    before = api.show("stopped", home=home).usage.rollouts
    with quiz.serving(monkeypatch) as server:
        result = api.resume("stopped", home=home)
        assert len(server.requests) == result.usage.rollouts - before < 10
        # A larger budget replays the search from its start, where the resume above only had the test left.
        assert api.resume("stopped", home=home, max_rollouts=60).status == "finished"
    assert result.status == "finished" and result.gain.mean > 0


def test_a_paused_agent_goes_on(home, monkeypatch):
    with quiz.serving(monkeypatch) as server:
        result = api.answer("paused", api.Answer(True, "sent"), home=home)
    assert (result.output, len(server.requests)) == (["no", "sent", "yes"], 1)


def test_a_queued_job_runs(home):
    with ScriptedServer(rig.script) as model, rig.Server(home, model.env) as server:
        (job,) = server.request("GET", "/v1/jobs").json["jobs"]
        assert server.ended(job["id"])["status"] == "finished"
