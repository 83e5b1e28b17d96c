import subprocess
import sys

import pytest

from optimizer.core import chunks

SIGNATURE = {"google": {"thought_signature": "c2ln"}}


def message(*deltas):
    return chunks.join({"choices": [{"delta": delta}]} for delta in deltas)["choices"][0]["message"]


def part(name=None, arguments=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize(
    "deltas",
    [
        [part("a", '{"x"', index=0, id="1"), part(None, ": 1}", index=0), part("b", "{}", index=0, id="2")],
        [part("a", '{"x"', id="1"), part(None, ": 1}"), part("b", "{}", id="2")],
        [part("a", '{"x"', index=0), part("a", ": 1}", index=0), part("b", "{}", index=0)],
        [part("a", '{"x"', index=0, id="1"), part("b", "{}", index=1, id="1"), part(None, ": 1}", index=0)],
        [part("a", '{"x"', index=0, id="1"), part("b", "{}", index=0, id="2"), part(None, ": 1}", id="1")],
        [part("a", {"x": 1}, index=0, id="1"), part("b", "{}", index=1, id="2")],
    ],
    ids=["one index", "no index", "no ids", "one id", "interleaved", "arguments as an object"],
)
def test_two_calls_stay_two_however_they_are_numbered(deltas):
    made = [call["function"] for call in message(*deltas)["tool_calls"]]
    assert made == [{"name": "a", "arguments": '{"x": 1}'}, {"name": "b", "arguments": "{}"}]


def test_a_thought_signature_survives_a_stream():
    whole = message(part("a", "{}", index=0, id="1", extra_content=SIGNATURE), {"extra_content": SIGNATURE})
    assert whole["tool_calls"][0]["extra_content"] == whole["extra_content"] == SIGNATURE
    again = chunks.join(chunks.split({"choices": [{"message": whole}]}, piece=2))
    assert again["choices"][0]["message"] == whole


def test_reasoning_that_comes_in_pieces_is_made_whole():
    text, hidden = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    whole = message(
        {"reasoning": "Let ", "reasoning_details": [{**text, "text": "Let "}]},
        {"reasoning": "me.", "reasoning_details": [{**text, "text": "me.", "signature": "s"}]},
        {"reasoning_details": [hidden, hidden]},
    )
    assert whole["reasoning"] == "Let me."
    assert whole["reasoning_details"] == [{**text, "text": "Let me.", "signature": "s"}, hidden, hidden]


def test_a_sandbox_can_import_the_assembler_without_the_clients():
    code = "import sys, optimizer.core.chunks, optimizer.core.faults; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "optimizer.core.chunks" in loaded
    assert not {"openai", "httpx2", "optimizer.engine.models.pool"} & set(loaded)
