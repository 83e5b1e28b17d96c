"""The providers' own SDKs, through the gateway: unchanged to their provider, translated for others."""

import base64
import json
import os

import openai
import pytest

from optimizer import UsageError
from optimizer.core.errors import BudgetSpent
from optimizer.engine.gateway import Meter
from tests.engine.models.providers.anthropic_like import CACHED_TOKENS
from tests.engine.models.providers.minds import BOXES, FOUND, failing, look
from tests.engine.models.providers.standins import Anthropic, Azure, DeepSeek, Gemini, Mistral, OpenAI
from tests.engine.models.providers.wire import KEY, Refusal

anthropic = pytest.importorskip("anthropic")
genai = pytest.importorskip("google.genai")

SCHEMA = {"type": "object", "properties": {"box": {"type": "string"}}, "required": ["box"]}
THINKING = {"type": "enabled", "budget_tokens": 1024}
PICTURE = os.urandom(500_000)
CITY = "The city is Oslo, of course."


class ClaudeProgram:
    provider, refusal = Anthropic, anthropic.APIStatusError
    hosted_tool = {"type": "web_search_20250305", "name": "web_search"}  # noqa: RUF012

    def __init__(self, r):
        self.client = anthropic.Anthropic(base_url=r.root, api_key=r.token)

    def ask(self, picture=None, tools=anthropic.omit, **more):
        content = [{"type": "text", "text": "Which city?"}]
        if picture:
            source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(picture).decode()}
            content.append({"type": "image", "source": source})
        messages = [{"role": "user", "content": content}]
        reply = self.client.messages.create(
            model=Anthropic.model, max_tokens=200, messages=messages, tools=tools, **more
        )
        return reply.content[-1].text

    def hunt(self, streamed):
        messages = [{"role": "user", "content": "Find the treasure."}]
        tools = [{"name": "look", "input_schema": SCHEMA}]
        request = {"model": Anthropic.model, "max_tokens": 2000, "thinking": THINKING, "tools": tools}
        while True:
            if streamed:
                with self.client.messages.stream(messages=messages, **request) as stream:
                    reply = stream.get_final_message()
            else:
                reply = self.client.messages.create(messages=messages, **request)
            last = reply.content[-1]
            if reply.stop_reason != "tool_use":
                return last.text
            result = {"type": "tool_result", "tool_use_id": last.id, "content": look(**last.input)}
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": [result]},
            ]

    def count(self):
        messages = [{"role": "user", "content": "Which city?"}]
        return self.client.messages.count_tokens(model=Anthropic.model, messages=messages).input_tokens


class GeminiProgram:
    provider, refusal = Gemini, genai.errors.APIError
    hosted_tool = {"google_search": {}}  # noqa: RUF012

    def __init__(self, r):
        self.client = genai.Client(api_key=r.token, http_options={"base_url": r.root})

    def ask(self, picture=None, tools=None):
        parts = [genai.types.Part.from_bytes(data=picture, mime_type="image/png")] if picture else []
        contents = ["Which city?", *parts]
        return self.client.models.generate_content(
            model=Gemini.model, contents=contents, config={"tools": tools}
        ).text

    def hunt(self, streamed):
        """The SDK runs the loop itself."""
        chat = self.client.chats.create(model=Gemini.model, config={"tools": [look]})
        if streamed:
            parts = [part for chunk in chat.send_message_stream("Find the treasure.") for part in chunk.parts]
            return "".join(part.text or "" for part in parts)
        return chat.send_message("Find the treasure.").text

    def count(self):
        return self.client.models.count_tokens(model=Gemini.model, contents="Which city?").total_tokens


class InteractionsProgram(GeminiProgram):
    def hunt(self, streamed):
        request = {"input": "Find the treasure."}
        tools = [{"type": "function", "name": "look", "parameters": SCHEMA}]
        while True:
            reply = self.client.interactions.create(
                model=Gemini.model, tools=tools, stream=streamed, **request
            )
            if streamed:
                events = list(reply)
                [step] = [event.step for event in events if event.event_type == "step.start"]
                deltas = [event.delta for event in events if event.event_type == "step.delta"]
                said = "".join(delta.text if delta.type == "text" else delta.arguments for delta in deltas)
                id = events[-1].interaction.id
            else:
                id, [step] = reply.id, reply.steps
                said = reply.output_text or json.dumps(step.arguments)
            if step.type != "function_call":
                return said
            result = {"type": "function_result", "call_id": step.id, "result": look(**json.loads(said))}
            request = {"input": [result], "previous_interaction_id": id}


class ResponsesProgram:
    provider, refusal = OpenAI, openai.APIStatusError
    hosted_tool = {"type": "web_search"}  # noqa: RUF012

    def __init__(self, r):
        self.client = openai.OpenAI(base_url=r.url, api_key=r.token)

    def ask(self, picture=None, tools=openai.omit):
        content = [{"type": "input_text", "text": "Which city?"}]
        if picture:
            url = f"data:image/png;base64,{base64.b64encode(picture).decode()}"
            content.append({"type": "input_image", "image_url": url})
        items = [{"role": "user", "content": content}]
        return self.client.responses.create(model=OpenAI.model, input=items, tools=tools).output_text

    def hunt(self, streamed):
        items = [{"role": "user", "content": "Find the treasure."}]
        tools = [{"type": "function", "name": "look", "parameters": SCHEMA}]
        while True:
            reply = self.client.responses.create(
                model=OpenAI.model, input=items, tools=tools, stream=streamed
            )
            response = list(reply)[-1].response if streamed else reply
            last = response.output[-1]
            if last.type != "function_call":
                return response.output_text
            result = look(**json.loads(last.arguments))
            items += [
                *response.output,
                {"type": "function_call_output", "call_id": last.call_id, "output": result},
            ]


every_sdk = pytest.mark.parametrize("program", [ClaudeProgram, GeminiProgram, ResponsesProgram])
other_formats = pytest.mark.parametrize("program", [ClaudeProgram, GeminiProgram])


@pytest.mark.parametrize("program", [ClaudeProgram, GeminiProgram, InteractionsProgram, ResponsesProgram])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("kind", [Anthropic, Gemini, OpenAI, DeepSeek, Mistral])
def test_a_tool_loop_is_metered_and_traced_on_any_provider(start, rollout, program, kind, streamed):
    provider = start(kind)
    r = rollout(provider.name)
    assert program(r).hunt(streamed) == FOUND
    usage, price = r.session.usage, r.models[provider.name].price
    read, written = map(sum, zip(*provider.billed, strict=True))
    assert (usage.input_tokens, usage.output_tokens) == (read, written)
    assert r.gateway.meter.spent == pytest.approx(price.cost(read, written))
    last = r.session.steps[-1]
    assert [m["content"] for m in last.input["messages"] if m["role"] == "tool"] == list(BOXES.values())
    assert last.output["content"] == FOUND
    if kind is program.provider:
        assert not provider.refused and not any("chat/completions" in path for path, *_ in provider.requests)


def test_caching_and_beta_headers_pass_unchanged_and_cached_input_is_cheaper(start, rollout):
    provider = start(Anthropic)
    r = rollout(provider.name)
    system = [{"type": "text", "text": "A long manual.", "cache_control": {"type": "ephemeral"}}]
    ClaudeProgram(r).ask(system=system, extra_headers={"anthropic-beta": "some-beta"})
    [(_, headers, body)], [(read, written)] = provider.requests, provider.billed
    assert (body["system"], headers["anthropic-beta"], headers["x-api-key"]) == (system, "some-beta", KEY)
    assert r.token not in str(headers)
    # Claude Haiku 4.5: $1 for a million tokens in, $0.10 from the cache, $5 out.
    assert r.session.usage.cost == pytest.approx((read + CACHED_TOKENS * 0.1 + written * 5) / 1e6)


@every_sdk
def test_a_busy_provider_is_tried_again_and_a_spending_cap_stops_the_run(start, rollout, program):
    faults = program.provider.faults
    provider = start(program.provider, failing(faults["busy"], times=2))
    r = rollout(provider.name)
    assert program(r).ask() == CITY and r.session.failure is None
    provider.mind = failing(faults["cap"])
    with pytest.raises(program.refusal, match="no quota left"):
        program(r).ask()
    assert isinstance(r.session.failure, UsageError) and len(provider.requests) == 4


def test_a_prompt_that_gemini_blocks_is_the_rollouts_result(start, rollout):
    blocked = Refusal(200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}})
    r = rollout(start(Gemini, failing(blocked)).name)
    assert GeminiProgram(r).ask() is None
    assert "content filter" in r.session.refusal and r.session.failure is None


@every_sdk
def test_the_cap_holds(start, rollout, program):
    provider = start(program.provider)
    r = rollout(provider.name, price="1000,1000", meter=Meter(1))
    asking = program(r)
    with pytest.raises(program.refusal, match="cost budget"):
        for _ in range(200):
            asking.ask()
    assert isinstance(r.session.failure, BudgetSpent)
    assert 0.5 < r.gateway.meter.spent == pytest.approx(sum(map(sum, provider.billed)) / 1000)
    assert r.gateway.meter.spent <= 1


@every_sdk
@pytest.mark.parametrize("translated", [False, True])
def test_a_picture_is_priced_as_a_picture(start, rollout, program, translated):
    provider = start(Mistral if translated else program.provider)
    r = rollout(provider.name, price="10,10", meter=Meter(0.25))
    assert program(r).ask(PICTURE) == CITY
    sent = json.dumps(provider.requests[-1][2])
    assert any(encode(PICTURE).decode() in sent for encode in (base64.b64encode, base64.urlsafe_b64encode))


@every_sdk
def test_a_hosted_tool_is_refused_under_a_cap_and_passes_without(start, rollout, program):
    provider = start(program.provider)
    with pytest.raises(program.refusal, match="--max-cost"):
        program(rollout(provider.name, meter=Meter(1))).ask(tools=[program.hosted_tool])
    assert not provider.requests
    provider.mind = lambda seen: "Searched."
    assert program(rollout(provider.name)).ask(tools=[program.hosted_tool]) == "Searched."


@other_formats
def test_a_key_never_spends_by_itself(start, rollout, program):
    provider = start(program.provider)
    r = rollout(None)
    with pytest.raises(program.refusal, match=f"--model {provider.name}"):
        program(r).ask()
    assert isinstance(r.session.failure, UsageError) and not provider.requests
    assert program(rollout(None, named=[f"{provider.prefix}/another"])).ask() == CITY


@other_formats
def test_tokens_are_counted_for_free(start, rollout, program):
    own, other = rollout(start(program.provider).name), rollout(start(DeepSeek).name)
    assert program(own).count() == 1234
    assert 0 < program(other).count() < 100
    assert own.gateway.meter.spent == other.gateway.meter.spent == 0


def test_the_azure_client_reaches_its_deployment(start, rollout):
    provider = start(Azure)
    r = rollout(None, named=[provider.name])
    with openai.AzureOpenAI(azure_endpoint=r.root, api_key=r.token, api_version="2024-10-21") as client:
        reply = client.chat.completions.create(
            model=Azure.model, messages=[{"role": "user", "content": "Hi"}]
        )
    assert (reply.choices[0].message.content, r.session.steps[0].name) == (CITY, provider.name)


def embed_with_openai(r, texts):
    with openai.OpenAI(base_url=r.url, api_key=r.token) as client:
        return [
            entry.embedding
            for entry in client.embeddings.create(model="text-embedding-3-small", input=texts).data
        ]


def embed_with_gemini(r, texts):
    client = GeminiProgram(r).client
    return [
        entry.values
        for entry in client.models.embed_content(model="gemini-embedding-001", contents=texts).embeddings
    ]


@pytest.mark.parametrize(
    ("embed", "kind", "model"),
    [
        (embed_with_openai, OpenAI, "text-embedding-3-small"),
        (embed_with_gemini, Gemini, "gemini-embedding-001"),
    ],
)
class TestEmbeddings:
    def test_they_keep_their_model_and_are_paid_for_once(self, start, rollout, embed, kind, model):
        provider = start(kind)
        r = rollout(provider.name, meter=Meter(1))
        assert embed(r, ["a", "bb"]) == [[1, 0.5], [2, 0.5]]
        assert embed(r, ["ccc", "a"]) == [[3, 0.5], [1, 0.5]]
        assert len(provider.billed) == 3 and model in str(provider.requests[0])
        assert 0 < r.gateway.meter.spent == r.session.usage.cost < 1e-5
        assert [step.name for step in r.session.steps] == ["embeddings", "embeddings"]

    def test_they_need_their_provider_named(self, start, rollout, embed, kind, model):
        provider, chat = start(kind), start(DeepSeek)
        with pytest.raises(Exception, match=f"--embedding-model {kind.prefix}/{model}"):
            embed(rollout(chat.name), ["a"])
        assert not provider.requests
        assert embed(rollout(chat.name, embedding_model=f"{kind.prefix}/{model}"), ["a"]) == [[1, 0.5]]

    def test_another_provider_can_make_them(self, start, rollout, embed, kind, model):
        provider = start(Mistral)
        assert embed(rollout("local", embedding_model="mistral/mistral-embed"), ["a"]) == [[1, 0.5]]
        assert provider.requests[0][2]["model"] == "mistral-embed"

    def test_the_cap_and_the_allowed_models_cover_them(self, start, rollout, monkeypatch, embed, kind, model):
        provider = start(kind)
        with pytest.raises(Exception, match="cost budget"):
            embed(rollout(provider.name, meter=Meter(1e-9)), ["a"])
        monkeypatch.setenv("OPTIMIZE_ALLOWED_MODELS", provider.name)
        with pytest.raises(Exception, match="not allowed"):
            embed(rollout(provider.name), ["a"])
        assert not provider.requests
