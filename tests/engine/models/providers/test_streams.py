"""Streams through the gateway, read by the providers' own SDKs: unchanged, translated, and under a cap."""

import json
import threading

import httpx2
import openai
import pytest

from optimizer.core.errors import LostRollout
from optimizer.engine.gateway import Meter
from optimizer.testing.listener import Exchange
from tests.engine.models.providers.minds import FOUND
from tests.engine.models.providers.standins import Anthropic, DeepSeek, Gemini, OpenAI
from tests.engine.models.providers.test_sdks import (
    CITY,
    SCHEMA,
    ClaudeProgram,
    GeminiProgram,
    anthropic,
    every_sdk,
    genai,
)

ASK = [{"role": "user", "content": "Which city?"}]
FIRST_PIECE = CITY[:7]


def chat(r):
    with openai.OpenAI(base_url=r.url, api_key=r.token) as client:
        for chunk in client.chat.completions.create(model="m", messages=ASK, stream=True):
            yield chunk.choices[0].delta.content


def responses(r):
    with openai.OpenAI(base_url=r.url, api_key=r.token) as client:
        for event in client.responses.create(model="m", input=ASK, stream=True):
            yield event.type == "response.output_text.delta" and event.delta


def messages(r):
    with ClaudeProgram(r).client.messages.stream(model="m", max_tokens=2000, messages=ASK) as stream:
        yield from stream.text_stream


def generate_content(r):
    client = GeminiProgram(r).client
    for chunk in client.models.generate_content_stream(model="m", contents="Which city?"):
        yield chunk.text


OWN = [(chat, OpenAI), (responses, OpenAI), (messages, Anthropic), (generate_content, Gemini)]
every_way = pytest.mark.parametrize(("read", "kind"), OWN + [(read, DeepSeek) for read, _ in OWN])


@pytest.fixture
def after(monkeypatch):
    """Has a stand-in do something once it has sent an event that holds some text."""
    send = Exchange.event

    def after(text, action):
        def event(exchange, data, name=""):
            send(exchange, data, name)
            if json.dumps(text) in json.dumps(data):
                action()

        monkeypatch.setattr(Exchange, "event", event)

    return after


def break_off():
    raise ConnectionResetError


@every_way
@pytest.mark.parametrize("cap", [None, 10])
def test_the_first_words_arrive_before_the_provider_has_written_the_rest(
    start, rollout, after, read, kind, cap
):
    arrived, in_time = threading.Event(), []
    after(FIRST_PIECE, lambda: in_time.append(arrived.wait(20)))
    provider = start(kind)
    r = rollout(provider.name, price="1,1", meter=Meter(cap))
    text = ""
    for piece in filter(None, read(r)):
        text += piece
        arrived.set()
    assert (in_time, text, r.session.steps[0].output["content"]) == ([True], CITY, CITY)
    assert [(r.session.usage.input_tokens, r.session.usage.output_tokens)] == provider.billed


@every_way
def test_a_stream_that_breaks_halfway_raises_and_is_paid_for_but_never_scored(
    start, rollout, after, read, kind
):
    after(FIRST_PIECE, break_off)
    r = rollout(start(kind).name, price="1,1")
    with pytest.raises((openai.APIError, anthropic.APIError, genai.errors.APIError), match="broke off"):
        list(read(r))
    assert isinstance(r.session.failure, LostRollout)
    assert r.session.usage.output_tokens > 0 and r.gateway.meter.spent > 0


@every_way
def test_a_stream_that_broke_before_is_tried_until_it_is_whole(start, rollout, after, read, kind):
    fates = iter([break_off, break_off, lambda: None])
    after(FIRST_PIECE, lambda: next(fates)())
    r = rollout(start(kind).name)
    with pytest.raises(Exception, match="broke off"):
        list(read(r))
    with r.gateway.session(0) as again:
        r.token = again.credentials.token
        assert "".join(filter(None, read(r))) == CITY
    assert again.failure is None


def test_a_chat_that_must_go_by_the_responses_api_is_streamed_too(start, rollout, after):
    arrived, in_time = threading.Event(), []
    after(FIRST_PIECE, lambda: in_time.append(arrived.wait(20)))
    provider = start(OpenAI, lambda seen: CITY)
    r = rollout(provider.name)
    tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
    with openai.OpenAI(base_url=r.url, api_key=r.token) as client:
        request = {"model": "m", "messages": ASK, "tools": tools, "reasoning_effort": "high"}
        text = ""
        for chunk in client.chat.completions.create(**request, stream=True):
            text += chunk.choices[0].delta.content or ""
            arrived.set()
    assert (in_time, text, provider.requests[-1][0]) == ([True], CITY, "/v1/responses")


def test_a_program_hears_from_the_gateway_while_a_tool_call_is_held(start, rollout, after, monkeypatch):
    monkeypatch.setattr("optimizer.engine.gateway.call._SECONDS_BETWEEN_PINGS", 0)
    heard, in_time = threading.Event(), []
    after("look", lambda: in_time.append(heard.wait(20)))
    r = rollout(start(DeepSeek).name)
    body = {
        "model": "m",
        "messages": ASK,
        "stream": True,
        "tools": [{"name": "look", "input_schema": SCHEMA}],
    }
    with httpx2.stream("POST", f"{r.url}/messages", json=body, headers={"x-api-key": r.token}) as response:
        for _ in response.iter_bytes():
            heard.set()
    assert in_time == [True]


@every_sdk
def test_the_sdks_pass_over_what_keeps_a_connection_alive(start, rollout, monkeypatch, program):
    monkeypatch.setattr("optimizer.engine.gateway.call._SECONDS_BETWEEN_PINGS", 0)
    assert program(rollout(start(DeepSeek).name)).hunt(streamed=True) == FOUND
