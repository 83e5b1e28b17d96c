"""What must hold on every provider, tried on a strict stand-in for each."""

import json
import re
from dataclasses import dataclass

import openai
import pytest

from optimizer import OptimizerError, UsageError, api, llm
from optimizer.engine.models import BadRequest, Models
from optimizer.engine.models.names import PROVIDERS
from tests import quiz
from tests.engine.models.providers.minds import BOXES, FOUND, failing, look, quizzed, treasure_hunt
from tests.engine.models.providers.standins import EVERY, Vllm
from tests.engine.models.providers.wire import KEY, error

every_provider = pytest.mark.parametrize("kind", EVERY)
LOOK = {"name": "look", "parameters": {"type": "object", "properties": {"box": {"type": "string"}}}}
ASK = [{"role": "user", "content": "Which city?"}]


@dataclass
class City:
    name: str


def with_fault(*names):
    pairs = [(kind, name) for kind in EVERY for name in names if name in kind.faults]
    return pytest.mark.parametrize(("kind", "fault"), pairs)


def words_of(refusal):
    """The innermost message of a provider's error."""
    text = json.dumps(refusal.body).replace("\\", "")
    return re.findall(r'"(?:message|error|detail)": "([^"]+)', text)[-1].rstrip(".")


def test_every_preset_has_a_stand_in():
    assert {kind.prefix for kind in EVERY} == set(PROVIDERS)


@every_provider
@pytest.mark.parametrize("settings", [{}, {"on_text": len}, {"reasoning": "high", "temperature": 0.2}])
def test_a_tool_loop_goes_round_and_every_token_is_counted(start, rollout, kind, settings):
    provider = start(kind)
    r = rollout(provider.name)
    assert llm("Find the treasure.", tools=[look], **settings) == FOUND
    usage = r.session.usage
    assert [usage.input_tokens, usage.output_tokens] == list(map(sum, zip(*provider.billed, strict=True)))
    assert (usage.model_calls, r.session.failure, r.session.refusal) == (3, None, None)
    assert not any("skip_thought" in json.dumps(body) for *_, body in provider.requests)


@every_provider
def test_a_tool_loop_goes_round_in_plain_python_and_is_refused_nothing_twice(start, kind):
    provider = start(kind)
    assert llm("Find the treasure.", tools=[look], model=provider.name, max_tokens=500) == FOUND
    provider.refused.clear()
    assert llm("Find the treasure.", tools=[look], model=provider.name, max_tokens=500) == FOUND
    assert not provider.refused


@every_provider
def test_a_loop_that_is_out_of_steps_still_gets_an_answer(start, rollout, kind):
    def mind(seen):
        return "Nothing yet." if seen.results else treasure_hunt(seen)

    rollout(start(kind, mind).name)
    assert llm("Find the treasure.", tools=[look], max_steps=1) == "Nothing yet."


@pytest.mark.parametrize("kind", [kind for kind in EVERY if kind is not Vllm])
@pytest.mark.parametrize("api_name", ["chat", "responses"])
def test_reasoning_goes_back_although_the_program_drops_it(start, rollout, kind, api_name):
    provider = start(kind)
    r = rollout(provider.name)
    with openai.OpenAI(base_url=r.url, api_key=r.token) as client:
        assert {"chat": chat_loop, "responses": responses_loop}[api_name](client) == FOUND
    sent_back = json.dumps(provider.requests[-1][2])
    assert all(state in sent_back for state in provider.states[: len(BOXES)])


def chat_loop(client):
    messages, tools = list(ASK), [{"type": "function", "function": LOOK}]
    while True:
        reply = client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content
        [call] = reply.tool_calls
        made = {"id": call.id, "type": "function", "function": call.function.to_dict()}
        result = look(**json.loads(call.function.arguments))
        messages += [{"role": "assistant", "tool_calls": [made]}]
        messages += [{"role": "tool", "tool_call_id": call.id, "content": result}]


def responses_loop(client):
    items, tools = list(ASK), [{"type": "function", **LOOK}]
    while True:
        response = client.responses.create(model="m", input=items, tools=tools)
        call = response.output[-1]
        if call.type != "function_call":
            return response.output_text
        result = look(**json.loads(call.arguments))
        items += [
            *response.output,
            {"type": "function_call_output", "call_id": call.call_id, "output": result},
        ]


@every_provider
def test_a_schema_is_kept(start, rollout, kind):
    rollout(start(kind).name)
    assert llm("Which city?", returns=City) == City("Oslo")


@every_provider
def test_json_mode_and_a_forced_call_work_from_an_sdk(start, rollout, kind):
    r = rollout(start(kind).name)
    with openai.OpenAI(base_url=r.url, api_key=r.token) as client:
        ask = {"model": "m", "messages": [{"role": "user", "content": "Which city, in JSON?"}]}
        reply = client.chat.completions.create(**ask, response_format={"type": "json_object"})
        assert json.loads(reply.choices[0].message.content) == {"name": "Oslo"}
        choice = {"type": "function", "function": {"name": "look"}}
        tools = [{"type": "function", "function": LOOK}]
        reply = client.chat.completions.create(**ask, tools=tools, tool_choice=choice)
        assert reply.choices[0].message.tool_calls[0].function.name == "look"


@every_provider
def test_a_stream_gives_the_answer_and_none_of_the_thinking(start, rollout, kind):
    rollout(start(kind).name)
    pieces = []
    assert llm("Which city?", on_text=pieces.append) == "".join(pieces) == "The city is Oslo, of course."


@every_provider
@pytest.mark.parametrize("settings", [{}, {"on_text": len}, {"reasoning": "off"}, {"reasoning": "low"}])
def test_thinking_does_not_use_up_a_short_limit(start, rollout, kind, settings):
    r = rollout(start(kind).name)
    assert llm("Which city?", max_tokens=8, **settings) == "The city is Oslo, of course."
    assert not r.session.cut_off


@every_provider
def test_a_reflection_improves_a_program(start, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    provider = start(kind, quizzed)
    result = api.run(quiz.write(tmp_path, count=18, kinds=1), model=provider.name, max_rollouts=40)
    assert "rule-0" in str(result.winner.values) and result.winner.score == 1


@with_fault("busy")
def test_a_busy_provider_is_waited_for(start, rollout, kind, fault):
    r = rollout(start(kind, failing(kind.faults[fault], times=1)).name)
    assert "Oslo" in llm("Which city?")
    assert (r.session.failure, r.session.refusal) == (None, None)


@with_fault("cap", "region")
def test_a_spending_cap_or_a_wrong_region_stops_the_run(start, rollout, kind, fault):
    r = rollout(start(kind, failing(kind.faults[fault])).name)
    with pytest.raises(OptimizerError):
        llm("Which city?")
    assert isinstance(r.session.failure, UsageError)
    assert words_of(kind.faults[fault]) in str(r.session.failure)
    assert {"cap": "spending limit", "region": "an endpoint for yours"}[fault] in str(r.session.failure)


@with_fault("overflow")
@pytest.mark.parametrize("settings", [{}, {"on_text": len}])
def test_an_overflow_is_known_for_one(start, rollout, kind, fault, settings):
    r = rollout(start(kind, failing(kind.faults[fault])).name)
    with pytest.raises(BadRequest) as caught:
        llm("Which city?", **settings)
    assert (caught.value.code, r.session.failure) == ("context_length_exceeded", None)
    assert words_of(kind.faults[fault]) in str(caught.value)


@with_fault("filter")
@pytest.mark.parametrize("stream", [False, True])
def test_a_content_filter_is_the_rollouts_result(start, rollout, kind, fault, stream):
    r = rollout(start(kind, failing(kind.faults[fault])).name)
    with openai.OpenAI(base_url=r.url, api_key=r.token) as client:
        try:
            list(client.chat.completions.create(model="m", messages=ASK, stream=stream))
        except openai.BadRequestError as refusal:
            assert refusal.code == "content_filter"
    assert r.session.refusal and r.session.failure is None


@with_fault("malformed")
def test_a_malformed_call_is_asked_for_again(start, rollout, kind, fault):
    r = rollout(start(kind, failing(kind.faults[fault], times=1)).name)
    assert llm("Find the treasure.", tools=[look]) == FOUND
    assert (r.session.failure, r.session.refusal) == (None, None)


@every_provider
def test_an_error_that_one_request_always_causes_is_its_result(start, rollout, monkeypatch, kind):
    def mind(seen):
        if "poison" in seen.text:
            raise error(500, "The server had an error while processing your request.", type="server_error")
        return "OK"

    monkeypatch.setattr("optimizer.engine.models.retries._FIRST_PAUSE", 0.001)
    r = rollout(start(kind, mind).name)
    with pytest.raises(BadRequest, match=r"every time.*The server had an error"):
        llm("poison")
    assert r.session.failure is None


@pytest.mark.parametrize("kind", [kind for kind in EVERY if kind.needs_key])
def test_a_wrong_key_is_found_before_any_spending_and_never_shown(start, monkeypatch, kind):
    provider = start(kind)
    [variable] = [name for name, value in provider.env.items() if value == KEY]
    monkeypatch.setenv(variable, "sk-wrong-0123456789")
    with Models() as models, pytest.raises(UsageError, match=f"Check the key in {variable}") as caught:
        models.check(provider.name)
        models.complete(provider.name, {"messages": ASK})
    assert words_of(kind.wrong_key)[:20] in str(caught.value)
    assert "6789" not in str(caught.value).replace(provider.root, "") and not provider.billed


@every_provider
def test_a_wrong_name_is_found_before_any_spending(start, kind):
    provider = start(kind)
    with Models() as models:
        models.check(provider.name)
        with pytest.raises(UsageError, match=r"was not found.*(model's name|DEPLOYMENT)") as caught:
            models.check(provider.name + "x")
    assert words_of(kind.wrong_model).format(provider.model + "x") in str(caught.value)
    assert not provider.billed
    assert kind.prefix == "azure" or f"It lists {provider.model}." in str(caught.value)
