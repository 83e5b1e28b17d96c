import re
import shutil
import socket
import sys
import threading
from pathlib import Path

import pytest
import uvicorn

from optimizer import ToolError, UsageError, api, approve, handle, llm, reject
from optimizer.harness.protocols.grammar import Grammar, type_name
from optimizer.testing import Reply, call
from optimizer.tools import mcp
from tests import quiz
from tests.harness.test_small import allows
from tests.tools import shop_server

COMMAND = [sys.executable, "shop_server.py"]
KEY = {"Authorization": "Bearer shop-key"}


@pytest.fixture(scope="module")
def url():
    app = shop_server.server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", b"Bearer shop-key") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401, "headers": []})
            return await send({"type": "http.response.body"})
        await app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(guarded, log_level="critical"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = server.force_exit = True
        thread.join()


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")


@pytest.fixture(params=["stdio", "http"])
def tools(request, url):
    found = mcp(COMMAND, env={"GIVEN": "yes"}) if request.param == "stdio" else mcp(url, headers=KEY)
    return {tool.name: tool for tool in found}


def told(monkeypatch, reply, tools, **options):
    """The first request, and what the model is told of its calls."""
    replies = [reply, "Done"]
    with quiz.serving(monkeypatch, lambda body: replies.pop(0)) as server:
        llm("Go", tools=tools, **options)
    first, last = server.requests
    return first, [message["content"] for message in last["messages"] if message["role"] == "tool"]


def test_each_call_asks_first_and_a_rejection_goes_to_the_model(tools, monkeypatch):
    asked = []

    def only_counting(request):
        asked.append((request.effect, request.data))
        return approve() if request.data["tool"] == "stock" else reject("No deliveries.")

    calls = [call("shelf_fill", delivery={"item": "jam", "count": 1}), call("stock", item="jam", branch=None)]
    with handle(only_counting):
        _, results = told(
            monkeypatch, Reply(tool_calls=[each.tool_calls[0] for each in calls]), [*tools.values()]
        )
    assert results[0] == "Rejected: No deliveries." and re.match("Error: .*We have no jam", results[1])
    assert asked[1] == ("mcp", {"server": "shop", "tool": "stock", "arguments": {"item": "jam"}})


def test_calls_that_may_change_the_server_keep_their_order(tools, monkeypatch):
    calls = [call("shelf_fill", delivery={"item": "figs", "count": 7}), call("stock", item="figs")]
    approved = [tool.preapprove() for tool in tools.values()]
    _, results = told(monkeypatch, Reply(tool_calls=[each.tool_calls[0] for each in calls]), approved)
    assert results == ["Filled.", "7"]


def test_a_locked_argument_is_sent_but_neither_seen_nor_settable(tools, monkeypatch):
    south = tools["stock"].partial(branch="south").preapprove()
    assert south(item="tea") == "8"
    first, results = told(monkeypatch, call("stock", item="tea", branch="north"), [south])
    declared = first["tools"][0]["function"]
    assert (declared["description"], list(declared["parameters"]["properties"])) == (
        "Count an item.",
        ["item"],
    )
    assert "there is no argument branch" in results[0]
    with pytest.raises(UsageError, match=r'no argument "brunch" to lock \(it has: item, branch\)'):
        south.partial(brunch="x")


def test_a_call_that_takes_too_long_is_told_to_the_model(url):
    wait = {tool.name: tool for tool in mcp(url, headers=KEY, timeout=2)}["wait"]
    with pytest.raises(ToolError, match=r"(?i)timed out"):
        wait.preapprove()()


def test_structured_content_follows_the_text_unless_it_repeats_it(tools):
    assert tools["order"].preapprove()() == 'Ordered.\n{"number": 7}'
    assert tools["branches"].preapprove()() == "north\nsouth"


def test_a_picture_is_named_and_not_spelled_out(tools):
    assert tools["photo"].preapprove()() == "[image: image/png]"


def test_a_small_model_is_held_to_a_servers_schema(url, monkeypatch):
    first, _ = told(monkeypatch, "Thought: x", mcp(url, headers=KEY), protocol="small")
    action = 'Thought: Fill.\nAction: shelf_fill(delivery={{"item": "tea", "count": {}}})'
    assert allows(first["grammar"], action.format(2)) and not allows(first["grammar"], action.format('"2"'))


def test_schemas_from_other_languages_make_a_grammar():
    parts = {
        "a": {"$ref": "#/definitions/n"},
        "b": {"$ref": "#/properties/a"},
        "c": True,
        "d": {"$ref": "#/no"},
    }
    schema = {"type": "object", "properties": parts, "definitions": {"n": {"type": "integer"}}}
    grammar = Grammar()
    text = grammar.text(grammar.value(schema, schema))
    assert allows(text, '{"a": 1, "b": 2, "c": "x", "d": []}') and not allows(text, '{"b": "x"}')
    assert type_name(schema, schema) == '{"a": int, "b": int, "c": any, "d": any}'


def test_a_server_gets_no_keys_and_starts_again_after_a_crash(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "secret")
    tools = {tool.name: tool.preapprove() for tool in mcp(COMMAND, env={"GIVEN": "yes"})}
    with pytest.raises(ToolError, match="The MCP server shop failed"):
        tools["crash"]()
    assert [tools["variable"](name=name) for name in ("GIVEN", "SHOP_API_KEY")] == ["yes", "unset"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("no-such-server --stdio", "No such file.*\nCheck that the command runs"),
        ([sys.executable, "-c", "exit('Set SHOP_TOKEN.')"], "It printed:\nSet SHOP_TOKEN"),
        ("", "needs a command or a URL"),
        ("python 'server.py", "cannot read its command"),
    ],
)
def test_a_server_that_does_not_start_is_explained(command, said):
    with pytest.raises(UsageError, match=said) as raised:
        mcp(command)
    assert str(raised.value).startswith(f"{__file__}:")


def test_a_refused_key_and_a_misspelt_tool_are_explained(url):
    with pytest.raises(UsageError, match="Check the URL and the headers") as raised:
        mcp(f"{url}?key=hush", headers={"Authorization": "Bearer hush"})
    assert "hush" not in str(raised.value)
    with pytest.raises(UsageError, match=r'no tool "stok" to describe. It has: stock, shelf_fill'):
        mcp(url, headers=KEY, descriptions={"stok": "Count."})


PROGRAM = """
import sys
from optimizer import Access, Task, llm, optimize
from optimizer.tools import mcp

access = Access(hosts=[{host!r}], folders=["shop_server.py"])
tasks = [Task("How much tea?", "3")]

def main(task):
    tools = mcp({address}, descriptions={{"stock": optimize("A tool.", name="stock")}})
    return llm(task.input, tools=[tool{approved} for tool in tools])

def metric(task, rollout):
    called = [step.name for step in rollout.steps if step.kind == "tool"]
    return (called, rollout.output) == (["stock"], task.expected)
"""


def program(folder, url, *, stdio, approved=".preapprove()"):
    shutil.copy(Path(__file__).with_name("shop_server.py"), folder)
    address = '[sys.executable, "shop_server.py"]' if stdio else f"{url!r}, headers={KEY}"
    (folder / "shop.py").write_text(
        PROGRAM.format(host=url.split("/")[2], address=address, approved=approved)
    )
    return folder / "shop.py"


def counting(body):
    last = body["messages"][-1]
    if "tools" not in body:
        return "<new_value>Tells how much of an item is left.</new_value>"
    if last["role"] == "tool":
        return last["content"]
    return call("stock", item="tea") if "left" in body["tools"][0]["function"]["description"] else "No idea."


def test_the_search_rewrites_a_description(url, tmp_path, monkeypatch):
    with quiz.serving(monkeypatch, counting):
        result = api.run(program(tmp_path, url, stdio=False), max_rollouts=16)
    assert (result.baseline.score, result.winner.score) == (0, 1)
    assert result.winner.values == {"stock": "Tells how much of an item is left."}


def always_counting(body):
    last = body["messages"][-1]
    return last["content"] if last["role"] == "tool" else call("stock", item="tea")


def test_a_command_serves_a_rollout_inside_its_sandbox(url, tmp_path, monkeypatch):
    with quiz.serving(monkeypatch, always_counting):
        assert api.evaluate(program(tmp_path, url, stdio=True), repeats=1).score == 1


def test_a_run_pauses_at_a_call_and_resumes(url, tmp_path, monkeypatch):
    with quiz.serving(monkeypatch, always_counting):
        run = api.execute(program(tmp_path, url, stdio=False, approved=""))
        (request,) = run.interrupts
        assert request.message == 'Call stock on shop with {"item": "tea"}'
        assert api.answer(run.run_id, {request.id: api.Answer(approve=True)}).output == "3"
