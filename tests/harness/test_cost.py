"""What a call costs a reader, in files, and what a step costs a long agent, in function calls."""

import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from optimizer import llm
from optimizer.core.profile import Profile
from optimizer.harness import endpoint
from optimizer.harness.calls.recording import collect
from optimizer.testing import ScriptedServer
from tests.paths import ROOT


@contextmanager
def calls_by_file():
    calls = Counter()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.update([frame.f_code.co_filename]))
    try:
        yield calls
    finally:
        sys.setprofile(None)


def test_a_plain_call_in_a_rollout_crosses_seven_files(monkeypatch):
    monkeypatch.setattr(endpoint, "_described", lambda gateway, model: Profile(model, False, 8000))
    with ScriptedServer(lambda body: "Hello.") as server, collect():
        monkeypatch.setenv("OPTIMIZE_GATEWAY_URL", server.env["OPENAI_BASE_URL"])
        monkeypatch.setenv("OPTIMIZE_GATEWAY_TOKEN", server.env["OPENAI_API_KEY"])
        with calls_by_file() as calls:
            assert llm("hi", system="Be brief.") == "Hello."
    ours = [file for file in calls if Path(file).is_relative_to(ROOT / "optimizer")]
    assert 0 < len(ours) <= 7, ours


def test_a_step_costs_the_same_however_many_came_before(monkeypatch):
    def count(number: int) -> int:
        return number

    def complete(model, body, on_text):
        marks.append(calls.total())
        call = {"id": "a", "function": {"name": "count", "arguments": {"number": len(marks)}}}
        return {"choices": [{"message": {"tool_calls": [call]}}]}

    marks = []
    monkeypatch.setattr(endpoint, "describe", lambda model: Profile(model, False, 1000))
    monkeypatch.setattr(endpoint, "complete", complete)
    with collect(), calls_by_file() as calls:
        llm("Count.", tools=[count], max_steps=600)
    assert marks[600] - marks[500] < 1.1 * (marks[200] - marks[100])
