import json

import pytest

from optimizer import Step
from optimizer.worker import traffic


def calling(*calls):
    made = [{"id": id, "function": {"name": name, "arguments": json.dumps(args)}} for id, name, args in calls]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(id, content):
    return {"role": "tool", "tool_call_id": id, "content": content}


def request(at, messages, reply=None, path="", **body):
    return Step("model", "m", {"messages": messages, **body}, reply, path=path, started=at, ended=at + 1)


def calls(gateway, own=()):
    steps = traffic.all_steps(gateway, own)
    return [(step.name, step.input, step.output) for step in steps if step.kind == "tool"]


def test_each_call_gets_its_own_result_though_the_model_reuses_ids():
    first, second = calling(("0", "stock", {"item": "a"})), calling(("0", "stock", {"item": "b"}))
    history = [first, result("0", "1"), second, result("0", [{"type": "text", "text": "2"}])]
    gateway = [request(0, [], first), request(2, history[:2], second), request(4, history)]
    assert calls(gateway) == [("stock", {"item": "a"}, "1"), ("stock", {"item": "b"}, "2")]
    steps = traffic.all_steps(gateway, [])
    assert [(step.kind, step.started, step.ended) for step in steps[:3]] == [
        ("model", 0, 1),
        ("tool", 1, 2),
        ("model", 2, 3),
    ]


def test_conversations_side_by_side_keep_their_results_apart():
    one, other = calling(("0", "stock", {"item": "a"})), calling(("0", "stock", {"item": "b"}))
    later = [request(2, [other, result("0", "B")]), request(3, [one, result("0", "A")])]
    found = calls([request(0, [], one), request(0.5, [], other), *later])
    assert found == [("stock", {"item": "a"}, "A"), ("stock", {"item": "b"}, "B")]


def test_a_call_whose_result_never_came_back_still_counts():
    assert calls([request(0, [], calling(("0", "refund", {})))]) == [("refund", {}, None)]


def test_a_call_that_the_process_recorded_is_not_counted_twice():
    twice = calling(("0", "stock", {}), ("1", "stock", {}))
    own = [Step("tool", "stock", {}, 7, started=1.5, ended=1.6)]
    assert len(calls([request(0, [], twice)], own)) == 2
    assert calls([request(0, [], twice, path="1")]) == []


def test_an_answer_in_the_form_of_a_call_is_no_tool():
    tools = [{"function": {"name": name, "description": "Does it."}} for name in ("stock", "final_result")]
    gateway = [request(0, [], calling(("0", "final_result", {})), tools=tools)]
    assert (calls(gateway), traffic.offered(gateway)) == ([], {"stock": "Does it."})


@pytest.mark.parametrize(
    "junk", [None, "text", [1], {"tool_calls": [1, {"function": 2}]}, [{"role": "tool"}]]
)
def test_a_malformed_request_or_reply_gives_no_step(junk):
    gateway = [request(0, junk, junk, tools=junk)]
    assert (calls(gateway), traffic.offered(gateway)) == ([], {})
