import json

import openai
import pydantic
import pytest

from optimizer.engine.gateway import Meter
from optimizer.testing import Reply, call
from optimizer.testing.listener import Listener, error_body

TOOLS = [{"type": "function", "name": "add", "parameters": {"type": "object"}}]


def test_a_response_is_served_by_chat_completions(rig):
    r = rig(lambda body: Reply("Hello th", finish_reason="length"))
    response = r.client.responses.create(model="m", instructions="Be brief.", input="Hi", max_output_tokens=2)
    assert (response.output_text, response.usage.output_tokens) == ("Hello th", 2)
    assert response.incomplete_details.reason == "max_output_tokens"
    [sent] = r.server.requests
    assert sent["messages"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert sent["max_tokens"] == 2
    assert r.session.steps[0].input["messages"] == sent["messages"]


@pytest.mark.parametrize("stored", [False, True])
def test_a_tool_loop_goes_round(rig, stored):
    r = rig(lambda body: "Three." if len(body["messages"]) > 1 else call("add", a=1, b=2))
    question = [{"role": "user", "content": [{"type": "input_text", "text": "1 + 2?"}]}]
    first = r.client.responses.create(model="m", input=question, tools=TOOLS)
    [made] = first.output
    result = [{"type": "function_call_output", "call_id": made.call_id, "output": "3"}]
    more = {"previous_response_id": first.id, "input": result} if stored else {}
    second = r.client.responses.create(
        model="m", tools=TOOLS, **more or {"input": [*question, made, *result]}
    )
    assert second.output_text == "Three."
    user, assistant, tool = r.server.requests[1]["messages"]
    assert json.loads(assistant["tool_calls"][0]["function"]["arguments"]) == {"a": 1, "b": 2}
    assert (user["content"], tool["tool_call_id"]) == ("1 + 2?", assistant["tool_calls"][0]["id"])


def test_a_typed_response_is_parsed(rig):
    class City(pydantic.BaseModel):
        name: str

    r = rig(lambda body: '{"name": "Oslo"}')
    assert r.client.responses.parse(model="m", input="A city?", text_format=City).output_parsed.name == "Oslo"
    assert r.server.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["name"]


def test_the_sdks_stream_helper_rebuilds_the_response(rig):
    r = rig(lambda body: Reply("Adding.", tool_calls=call("add", a=1).tool_calls))
    with r.client.responses.stream(model="m", input="Hi", tools=TOOLS) as stream:
        deltas = [event.delta for event in stream if event.type.endswith(".delta")]
        response = stream.get_final_response()
    assert deltas == [response.output_text, response.output[1].arguments] == ["Adding.", '{"a": 1}']


@pytest.fixture
def native():
    """An endpoint whose model has only the Responses API."""

    def answer(exchange):
        exchange.body()
        if exchange.path != "/v1/responses":
            return exchange.reply(404, error_body("This model is only supported in v1/responses.", "bad"))
        message = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Found."}],
        }
        output = [{"type": "web_search_call"}, message]
        exchange.reply(200, {"id": "r", "output": output, "usage": {"input_tokens": 7, "output_tokens": 2}})

    listener = Listener(answer)
    yield f"http://127.0.0.1:{listener.port}/v1"
    listener.close()


@pytest.mark.parametrize("more", [{}, {"tools": [{"type": "web_search"}]}])
def test_what_chat_cannot_do_goes_to_the_endpoints_own_api(rig, native, monkeypatch, more):
    r = rig(price="1000000,0")
    monkeypatch.setenv("OPENAI_BASE_URL", native)
    assert r.client.responses.create(model="m", input="Hi", **more).output_text == "Found."
    [step] = r.session.steps
    assert (step.output["content"], step.usage.cost, r.session.failure) == ("Found.", 7, None)


@pytest.mark.parametrize(
    ("options", "says"),
    [({"model": "local"}, "local lacks"), ({}, "Responses API"), ({"meter": Meter(1)}, "--max-cost")],
)
def test_a_hosted_tool_that_cannot_be_served_is_explained(rig, options, says):
    r = rig(price="1,1", **options)
    with pytest.raises(openai.APIStatusError, match=says):
        r.client.responses.create(model="m", input="Hi", tools=[{"type": "web_search"}])
