import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from optimizer.engine.journal import pieces
from optimizer.engine.journal.agent_events import Begun
from optimizer.engine.journal.events import RolledOut, Spent, Started, Usage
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


def test_an_older_journal_stays_in_its_format(journal):
    with closing(sqlite3.connect(journal.folder / "journal.db")) as db:
        db.executescript("DROP TABLE pieces; PRAGMA user_version = 2")
    with Home().open("r") as older:
        for event in (long_rollout(3, 1000), Begun("0", "tool", "t", {"$": 1}, 0.0), Spent(Usage(1))):
            older.append(event)
            assert older.last(type(event)) == event
            assert b"".join(older.text(older.last_seq(type(event)))).decode() == encode(event)
        assert older.format == 2
