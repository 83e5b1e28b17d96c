"""The engine experiment, with a scripted server in the engine's place."""

import sys
from types import SimpleNamespace

from experiments import engine
from optimizer.testing import Reply, ScriptedServer


def test_every_setting_gets_the_recorded_requests_and_replies(monkeypatch, capsys):
    def script(body):
        message = {"role": "assistant", "content": 'Thought: It is "fine".\nAnswer: Done.'}
        timings = {"prompt_n": 10 if body.get("cache_prompt") else 100, "predicted_n": 9}
        return Reply(raw={"choices": [{"message": message, "finish_reason": "stop"}], "timings": timings})

    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    monkeypatch.setattr(sys, "argv", ["experiment", "--rollouts", "2"])
    monkeypatch.setattr(engine.weights, "locate", lambda *_: None)
    with ScriptedServer(script) as server:
        scripted = SimpleNamespace(url=lambda: server.url, key=server.key, close=lambda: None)
        monkeypatch.setattr(engine, "Engine", lambda _: scripted)
        engine.main()
    recorded = [each for each in server.requests if "cache_prompt" not in each]
    replayed, calls = server.requests[len(recorded) :], len(recorded) // 2
    assert len({each["seed"] for each in recorded}) == 2 * calls > 0
    assert sorted(each["seed"] for each in replayed) == sorted(4 * [each["seed"] for each in recorded])
    assert {each["grammar"] for each in replayed} == {r'root ::= "Thought: It is \"fine\".\x0aAnswer: Done."'}
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:6]]
    assert [int(row[1]) / calls for row in rows] == [100, 10, 10, 10]
