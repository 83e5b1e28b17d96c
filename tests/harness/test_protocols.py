import json
from dataclasses import replace

import pytest

from optimizer import Conversation, UsageError, llm
from optimizer.core.profile import Profile
from optimizer.harness import endpoint
from optimizer.harness.loop import BadReply
from optimizer.testing import Reply, call

CALL = '{"name": "greet", "arguments": {"name": "Ada"}}'


def greet(name: str = "you") -> str:
    """Greet someone."""
    return f"Hello, {name}!"


def raw_call(arguments, name="greet", **more):
    return {"content": None, "tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}


@pytest.mark.parametrize(
    "reply",
    [
        raw_call({"name": "Ada"}),
        raw_call(json.dumps('{"name": "Ada"}')),
        raw_call('{"name": "Ada"}', name="functions.greet"),
        {"content": None, "function_call": json.loads(CALL)},
        CALL,
        f"I will greet her.\n```json\n{CALL}\n```",
        f"I will greet her: {CALL}",
        f"<think>Hm.</think>\n<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}",
        f"[TOOL_CALLS][{CALL}]",
        '{"type": "function", "name": "greet", "parameters": {"name": "Ada"}}',
        '<function=greet>{"name": "Ada"}</function>',
        "<tool_call>\n<function=greet>\n<parameter=name>\nAda\n</parameter>\n</function>\n</tool_call>",
        "[greet(name='Ada')]",
    ],
)
def test_a_call_in_any_form_runs_and_goes_back_well_formed(scripted, reply):
    requests = scripted(reply, "Done")
    assert llm("Go", tools=[greet]) == "Done"
    _, assistant, result = requests[1]["messages"]
    (made,) = assistant["tool_calls"]
    assert made["function"] == {"name": "greet", "arguments": '{"name": "Ada"}'}
    assert "greet(" not in assistant["content"] and "{" not in assistant["content"]
    assert result == {"role": "tool", "tool_call_id": made["id"], "content": "Hello, Ada!"}


@pytest.mark.parametrize("arguments", ["", None, "null", '{"name": null}'])
def test_no_arguments_may_be_said_in_several_ways(scripted, arguments):
    requests = scripted(raw_call(arguments), "Done")
    llm("Go", tools=[greet])
    assert requests[1]["messages"][-1]["content"] == "Hello, you!"


@pytest.mark.parametrize(
    "answer", [f"You could send {CALL} to it.", '{"name": "Ada", "input": 3}', "print(end='')", "{"]
)
def test_an_answer_that_resembles_a_call_is_an_answer(scripted, answer):
    scripted(answer)
    assert llm("Go", tools=[greet]) == answer


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (raw_call('{"name": "BROKEN'), "not valid JSON"),
        (raw_call('["BROKEN"]'), "one JSON object"),
        (raw_call('{"a": "BROKEN"}', name="wave"), 'no tool named "wave". The tools are: greet'),
        ('<tool_call>{"name": "greet", BROKEN</tool_call>', "could not be read"),
        ('{"name": "greet", "arguments": {BROKEN', "not valid JSON"),
        (Reply(tool_calls=raw_call('{"name": "BROKEN')["tool_calls"], finish_reason="length"), "cut off"),
    ],
)
def test_a_malformed_call_is_explained_and_never_sent_back(scripted, reply, told):
    requests = scripted(reply, call("greet"), "Done")
    assert llm("Go", tools=[greet]) == "Done"
    assert told in requests[1]["messages"][-1]["content"]
    assert "BROKEN" not in json.dumps(requests)


def test_good_calls_beside_a_malformed_one_run_with_ids_of_their_own(scripted):
    made = [raw_call(each, id="same")["tool_calls"][0] for each in ("{}", "{oops", '{"name": "Ada"}')]
    requests = scripted({"tool_calls": made}, "Done")
    llm("Go", tools=[greet])
    _, assistant, first, second, complaint = requests[1]["messages"]
    assert [each["id"] for each in assistant["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert first["tool_call_id"] != second["tool_call_id"] and complaint["role"] == "user"


def test_endless_malformed_calls_end(scripted):
    requests = scripted(lambda body: raw_call("{oops"))
    llm("Go", tools=[greet])
    assert len(requests) == 4


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Hm.</think>\n\nFour",
        "Hm.</think>\nFour",
        {"content": "Four", "reasoning_content": "Hm."},
        {"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Four"}]},
        Reply(raw={"choices": [{"message": {"content": "Four"}}]}),
        Reply("Four", finish_reason="length"),
    ],
)
def test_the_answer_is_found_in_any_message(scripted, reply):
    scripted(reply)
    assert llm("2 + 2?") == "Four"


def test_null_content_is_asked_for_again(scripted):
    scripted({"content": None}, "Four")
    assert llm("2 + 2?") == "Four"


def test_a_model_that_only_thinks_is_explained(scripted):
    scripted(lambda body: Reply("<think>Well, first", finish_reason="length"))
    with pytest.raises(BadReply, match="max_tokens"):
        llm("2 + 2?")


def test_a_number_that_was_cut_short_is_not_believed(scripted):
    scripted(Reply("12", finish_reason="length"), "1234")
    assert llm("How many?", returns=int) == 1234


@pytest.mark.parametrize("refused", ["temperature", "max_tokens", "response_format"])
def test_a_refused_setting_is_done_without(scripted, refused):
    refusal = Reply(f"Unsupported parameter: '{refused}' is not supported with this model.", status=400)
    scripted(lambda body: refusal if refused in body else '{"a": 4}')
    assert llm("2 + 2?", returns=dict[str, int], temperature=0.2, max_tokens=9) == {"a": 4}


def test_a_model_without_tool_calls_is_told_of_the_other_protocols(scripted):
    scripted(Reply("gemma does not support tools", status=400))
    with pytest.raises(UsageError, match='protocol="small"'):
        llm("Go", tools=[greet])


def test_the_json_protocol_carries_calls_under_a_schema(scripted):
    requests = scripted('{"tool": "greet", "arguments": {"name": "Ada"}}', "Hm.", '{"answer": [1]}')
    assert llm("Go", tools=[greet], protocol="json", returns=list[int]) == [1]
    options = requests[0]["response_format"]["json_schema"]["schema"]["anyOf"]
    assert [each["required"] for each in options] == [["tool", "arguments"], ["answer"]]
    assert "tools" not in requests[0]
    assert requests[1]["messages"][-1]["content"] == "Result:\nHello, Ada!"


THINKING = {"reasoning_content": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "abc"}]}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("protocol", "step", "answer"),
    [
        ("native", raw_call("{}"), "Done"),
        ("json", {"content": '{"tool": "greet", "arguments": {}}'}, '{"answer": "Done"}'),
        ("small", {"content": "Thought: Go.\nAction: greet()"}, "Done"),
    ],
)
def test_the_state_of_reasoning_goes_back_with_its_turn(scripted, protocol, step, answer, streamed):
    requests = scripted(step | THINKING, answer)
    chat = Conversation(tools=[greet], protocol=protocol, on_text=len if streamed else None)
    assert chat.send("Go") == "Done"
    (assistant,) = (message for message in requests[1]["messages"] if message["role"] == "assistant")
    assert THINKING.items() <= assistant.items()
    assert "reasoning" not in json.dumps(chat.messages)


@pytest.mark.parametrize(
    "reply",
    [
        {"content": None, "reasoning": f"I should greet.\n<tool_call>{CALL}</tool_call>"},
        {"content": "\n", "reasoning_content": "<function=greet><parameter=name>Ada</parameter></function>"},
        f"<think>I should greet.\n<tool_call>{CALL}</tool_call>",
    ],
)
def test_a_call_inside_the_reasoning_runs(scripted, reply):
    requests = scripted(call("greet"), reply, "Done")
    assert llm("Go", tools=[greet]) == "Done"
    assert requests[2]["messages"][-1]["content"] == "Hello, Ada!"


def test_a_call_that_the_model_only_thought_about_does_not_run(scripted):
    scripted({"content": "No need.", "reasoning_content": f"I could <tool_call>{CALL}</tool_call>"})
    assert llm("Go", tools=[greet]) == "No need."


def test_a_providers_own_report_of_a_malformed_call_is_explained_to_the_model(scripted):
    requests = scripted(Reply(finish_reason="malformed"), call("greet"), "Done")
    assert llm("Go", tools=[greet]) == "Done"
    assert "could not be read" in requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(("asked", "sent"), [("off", "none"), ("high", "high"), (None, None)])
def test_reasoning_is_asked_for_as_an_effort(scripted, asked, sent):
    requests = scripted("Four")
    llm("2 + 2?", reasoning=asked)
    assert requests[0].get("reasoning_effort") == sent


@pytest.mark.parametrize(
    ("abilities", "options", "sent"),
    [
        ({}, {}, {"tools"}),
        ({"tool_calls": False}, {}, {"response_format"}),
        ({"small": True, "grammar": True}, {}, {"grammar", "max_tokens"}),
        ({"small": True}, {}, {"max_tokens"}),
        ({"small": True, "grammar": True}, {"reasoning": "low"}, {"max_tokens"}),
        ({"small": True, "grammar": True}, {"protocol": "native"}, {"tools"}),
    ],
)
def test_the_profile_chooses_the_protocol(scripted, monkeypatch, abilities, options, sent):
    requests = scripted('{"answer": "Done"}')
    profile = replace(Profile("any", small=False, context_tokens=8192), **abilities)
    monkeypatch.setattr(endpoint, "describe", lambda model: profile)
    llm("Go", tools=[greet], **options)
    assert requests[0].keys() & {"tools", "response_format", "grammar", "max_tokens"} == sent
