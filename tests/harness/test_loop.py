import asyncio
import json
import threading
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel

from optimizer import Conversation, ToolError, UsageError, allm, handle, interrupt, llm, reject, tool
from optimizer.harness.calls.recording import collect
from optimizer.harness.guards import LimitReached
from optimizer.harness.loop import BadReply
from optimizer.testing import Reply, call
from optimizer.tools import read, write


def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}!"


def together(*replies):
    return Reply(tool_calls=[each.tool_calls[0] for each in replies])


def results(body):
    return [each["content"] for each in body["messages"] if each["role"] == "tool"]


def priced(reply, cost):
    message = {"role": "assistant", "content": reply.content, "tool_calls": reply.tool_calls}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": cost}
    return Reply(raw={"choices": [{"message": message}], "usage": usage})


@pytest.fixture(params=["sync", "async"])
def ask(request):
    return llm if request.param == "sync" else lambda *args, **named: asyncio.run(allm(*args, **named))


def test_a_bare_call_sends_only_what_it_was_given(scripted, ask):
    requests = scripted("Paris")
    assert ask("Capital?", system="Be brief.", temperature=0, max_tokens=5) == "Paris"
    assert requests[0]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Capital?"},
    ]
    assert (requests[0]["temperature"], requests[0]["max_tokens"]) == (0, 5)
    assert "tools" not in requests[0]


def test_sync_and_async_tools_run_and_are_recorded(scripted, ask):
    async def count(text: str) -> dict:
        return {"letters": len(text)}

    requests = scripted(call("greet", name="Ada"), call("count", text="abc"), "Done")
    with collect() as collected:
        assert ask("Go", tools=[tool(greet, description="Say hello."), count]) == "Done"
    assert results(requests[-1]) == ["Hello, Ada!", '{"letters": 3}']
    assert [(each.name, each.input) for each in collected.steps] == [
        ("greet", {"name": "Ada"}),
        ("count", {"text": "abc"}),
    ]
    assert collected.tools["greet"] == requests[0]["tools"][0]["function"]["description"] == "Say hello."


def test_the_calls_of_one_reply_run_side_by_side(scripted, ask):
    barrier = threading.Barrier(8, timeout=60)

    def meet(name: str) -> str:
        barrier.wait()
        return name

    requests = scripted(together(*(call("meet", name=each) for each in "abcdefgh")), "Met")
    ask("Go", tools=[meet])
    assert results(requests[1]) == list("abcdefgh")


def test_calls_on_one_file_keep_their_order(scripted, tmp_path):
    def slow_to_write(request):
        if request.effect == "write":
            threading.Event().wait(0.2)

    requests = scripted(together(call("write", path="a", content="new"), call("read", path="./a")), "Done")
    with handle(slow_to_write):
        llm("Go", tools=[each.partial(dir=tmp_path).preapprove() for each in (read, write)])
    assert results(requests[1]) == ["Wrote a.", "new"]


def test_tool_errors_and_rejections_go_to_the_model(scripted, ask):
    def fail() -> None:
        raise ToolError("No such order.")

    def pay() -> None:
        interrupt("pay", "Pay?")

    requests = scripted(call("fail"), call("pay"), "Sorry")
    with handle(lambda request: reject("Not today.")), collect() as collected:
        ask("Go", tools=[fail, tool(pay).preapprove()])
    assert results(requests[-1]) == ["Error: No such order.", "Rejected: Not today."]
    assert all(each.error for each in collected.steps if each.kind == "tool")


def test_any_other_exception_is_a_bug(scripted, ask):
    scripted(call("divide"))
    with pytest.raises(ZeroDivisionError):
        ask("Go", tools=[tool(lambda: 1 / 0, name="divide")])


def test_a_locked_argument_is_neither_seen_nor_settable(scripted, tmp_path):
    (tmp_path / "inside").mkdir()
    (tmp_path / "secret").write_text("hunter2")
    requests = scripted(call("read", path="secret", dir=str(tmp_path)), "No")
    llm("Go", tools=[read.partial(dir=tmp_path / "inside").preapprove()])
    assert "dir" not in json.dumps(requests[0]["tools"])
    assert "there is no argument dir" in results(requests[1])[0]


def test_running_out_of_steps_asks_for_an_answer(scripted, ask):
    requests = scripted(lambda body: "Summary" if body.get("tool_choice") else call("greet", name="Ada"))
    assert ask("Go", tools=[greet], max_steps=3) == "Summary"
    assert (len(requests), len(results(requests[-1]))) == (4, 3)


def test_a_model_that_never_stops_calling_is_stopped(scripted):
    requests = scripted(lambda body: call("greet", name="Ada"))
    assert "steps ran out" in llm("Go", tools=[greet], max_steps=2)
    assert len(requests) == 3


def test_the_cost_guard_counts_sub_agents(scripted, ask):
    def helper() -> str:
        return llm("Help")

    requests = scripted(lambda body: priced(call("helper") if "tools" in body else Reply("Hi"), 0.25))
    with pytest.raises(LimitReached, match=r"spent \$1 .*max_cost"):
        ask("Go", tools=[helper], max_cost=0.9)
    assert len(requests) == 4


def test_the_cost_guard_does_not_pretend_without_a_price(scripted):
    scripted(lambda body: call("greet", name="Ada"))
    with pytest.raises(UsageError, match="no price is known"):
        llm("Go", tools=[greet], max_cost=1)


def test_the_time_guard_stops_the_loop(scripted):
    scripted(lambda body: call("wait"))
    with pytest.raises(LimitReached, match="max_time"):
        llm("Go", tools=[tool(lambda: threading.Event().wait(0.05), name="wait")], max_time=0.1)


class Order(BaseModel):
    item: str
    count: int


@dataclass
class Point:
    x: float
    y: float


@pytest.mark.parametrize(
    ("returns", "reply", "value"),
    [
        (Order, 'Sure:\n```json\n{"item": "tea", "count": 2}\n```', Order(item="tea", count=2)),
        (Point, 'It is {"x": 1, "y": 2}, I think.', Point(1, 2)),
        (list[int], "<think>[9]</think>[1, 2]", [1, 2]),
        (Literal["yes", "no"], "no", "no"),
        (Literal["1", "2"], "2", "2"),
        (int, "42", 42),
        (bool, "false", False),
        (int | None, "null", None),
        (str, '"quoted"', '"quoted"'),
    ],
)
def test_returns_gives_a_value_of_the_type(scripted, returns, reply, value):
    scripted(reply)
    assert llm("Go", returns=returns) == value


def test_a_wrong_answer_is_repaired(scripted, ask):
    requests = scripted('{"item": "tea", "count": "some"}', '{"item": "tea", "count": 2}')
    assert ask("Go", returns=Order).count == 2
    assert "count: Input should be a valid integer" in requests[1]["messages"][-1]["content"]


def test_repair_gives_up_and_the_conversation_is_as_it_was(scripted):
    requests = scripted(lambda body: "Many")
    conversation = Conversation()
    with pytest.raises(BadReply, match=r"3 tries.*Many"):
        conversation.send("How many?", returns=int)
    assert (len(requests), conversation.messages) == (3, [])


def test_a_conversation_remembers(scripted):
    requests = scripted(call("greet", name="Ada"), "Greeted", "Ada")
    conversation = Conversation(system="Be kind.", tools=[greet])
    conversation.send("Greet Ada")
    assert asyncio.run(conversation.asend("Whom?")) == "Ada"
    roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    assert [each["role"] for each in requests[-1]["messages"]] == roles
    assert conversation.messages[:-1] == requests[-1]["messages"]
    assert conversation.usage.model_calls == 3


def test_examples_come_before_the_prompt(scripted):
    requests = scripted('{"n": 2}')
    llm("two", examples=[{"input": "one", "output": {"n": 1}}])
    assert [each["content"] for each in requests[0]["messages"]] == ["one", '{"n": 1}', "two"]


def test_text_streams_without_thinking_and_callbacks_see_each_call(scripted, ask):
    scripted(call("greet", name="Ada Lovelace"), "<think>Let me think.</think>\nShe has been greeted.")
    pieces, seen = [], []
    answer = ask(
        "Go",
        tools=[greet],
        on_text=pieces.append,
        on_tool=lambda call: seen.append((call.name, call.arguments)),
        on_result=lambda call, text: seen.append(text),
    )
    assert answer == "".join(pieces) == "She has been greeted." and len(pieces) > 1
    assert seen == [("greet", {"name": "Ada Lovelace"}), "Hello, Ada Lovelace!"]


def test_long_output_keeps_both_ends(scripted):
    requests = scripted(call("dump"), "Done")
    llm("Go", tools=[tool(lambda: f"START{'x' * 10**6}END", name="dump")])
    (text,) = results(requests[1])
    assert text.startswith("START") and text.endswith("END") and "characters cut" in text
    assert len(text) < 31_000


def test_old_turns_leave_before_the_context_overflows(scripted, monkeypatch):
    monkeypatch.setenv("OPTIMIZE_CONTEXT", "2000")
    requests = scripted(*(call("page", number=each) for each in range(12)), "Done")
    llm("The task", system="Rules", tools=[tool(lambda number: f"{number} {'x' * 900}", name="page")])
    assert max(len(json.dumps(each["messages"])) for each in requests) < 2000 * 3
    system, task, *turns = requests[-1]["messages"]
    assert (system["content"], task["content"]) == ("Rules", "The task")
    assert turns[-1]["content"].startswith("11 ")
    assert [each["tool_calls"][0]["id"] for each in turns[::2]] == [
        each["tool_call_id"] for each in turns[1::2]
    ]


def test_an_overflow_that_the_endpoint_reports_drops_more(scripted):
    def script(body):
        if sum(len(each["content"]) for each in body["messages"]) > 1000:
            return Reply("This model's maximum context length is 250 tokens.", status=400)
        return "Noted"

    requests = scripted(script)
    conversation = Conversation()
    assert [conversation.send(letter * 300) for letter in "abcdef"] == ["Noted"] * 6
    assert requests[-1]["messages"][0]["role"] == "user"
    with pytest.raises(Exception, match="maximum context length"):
        conversation.send("z" * 2000)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"max_step": 3}, "no option max_step="),
        ({"max_steps": 0}, "above 0"),
        ({"protocol": "xml"}, "native, small, json"),
        ({"tools": greet}, "list of functions"),
        ({"tools": [greet, greet]}, 'Two tools are named "greet"'),
        ({"tools": [lambda: 1]}, "name="),
        ({"tools": ["greet"]}, "must be a function"),
        ({"examples": ["a"]}, '"input"'),
        ({"returns": threading.Thread}, "cannot write a Thread"),
    ],
)
def test_a_bad_option_is_named_before_any_call(scripted, options, said):
    requests = scripted("unused")
    with pytest.raises(UsageError, match=said):
        llm("Go", **options)
    assert not requests
