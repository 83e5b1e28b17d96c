import json

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from optimizer.engine.journal import pieces
from optimizer.engine.journal.agent_events import Begun
from optimizer.engine.journal.events import RolledOut, Started
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import encode
from tests.engine.journal.long_agent import agent_events, long_rollout


def begin(run_id="r"):
    return Home().create(Started(run_id, "optimization", "p.py", {}), {"p.py": b""})


@pytest.fixture
def journal():
    with begin() as opened:
        yield opened


LOOK_ALIKES = st.sampled_from(["$", "$$", "messages", '{"$":1}', '{"$$":1}', "\ud800\0"])
TEXTS = LOOK_ALIKES | LOOK_ALIKES.map(lambda text: text * 300) | st.text(max_size=3)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([1.0]) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(LOOK_ALIKES, inner, max_size=2),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(DATA)
@example({"$": 1})
@example([{"messages": [{"a": 1}]}, {"messages": [{"a": True}, {"$$": 1}]}, {"messages": [{"a": 1.0}]}])
@example([[word * 300, "x" * gap] for gap in range(40) for word in "ab"])
@example(json.loads("[" * 400 + "]" * 400))
def test_any_data_comes_back_exactly_both_whole_and_in_parts(journal, monkeypatch, data):
    monkeypatch.setattr(pieces, "SLICE_BYTES", 70)
    event = Begun(str(journal.count(Begun)), "model", "m", data, 0.0)
    journal.append(event)
    assert encode(journal.get(Begun, event.path)) == encode(event)
    assert b"".join(journal.text(journal.last_seq(Begun))).decode() == encode(event)


@pytest.mark.parametrize("events", [agent_events, lambda *shape: [long_rollout(*shape)]])
@pytest.mark.parametrize("output_bytes", [20, 3000])
def test_a_journal_grows_in_step_with_an_agents_steps(events, output_bytes):
    def stored(steps):
        with begin(f"r{steps}") as journal:
            for event in events(steps, output_bytes):
                journal.append(event)
        return sum(path.stat().st_size for path in journal.folder.rglob("*") if path.is_file())

    assert stored(120) - stored(0) < 120 * (1.4 * output_bytes + 1500)


def test_a_long_rollout_is_read_whole_or_without_its_steps(journal):
    journal.append(rollout := long_rollout(5, 1000))
    assert list(journal.all(RolledOut)) == [rollout]
    [light] = journal.all(RolledOut, steps=False)
    assert (light.outcome.steps, light.outcome.output) == ((), rollout.outcome.output)


def test_a_message_that_is_changed_in_place_is_stored_as_it_then_is(journal):
    messages = [{"content": "a"}, {"content": "b"}, {"content": [{"value": 1}]}]
    for path, value in enumerate([1, True, 1.0, "1"]):
        messages[2]["content"][0]["value"] = value
        journal.append(event := Begun(str(path), "model", "m", {"messages": messages}, 0.0))
        assert encode(journal.get(Begun, event.path)) == encode(event)


def test_a_long_agents_messages_are_each_encoded_once_and_held_once(journal, monkeypatch):
    monkeypatch.setattr(pieces, "REMEMBERED_BYTES", 1000)
    hashed = []
    digest = pieces._digest
    monkeypatch.setattr(pieces, "_digest", lambda *given: hashed.append(1) or digest(*given))
    for event in agent_events(100, 1000):
        journal.append(event)
    assert len(hashed) < 10 * 100
    requests = [journal.get(Begun, str(2 * step)).input["messages"] for step in range(100)]
    assert len({id(message) for messages in requests for message in messages}) == len(requests[-1]) == 199
