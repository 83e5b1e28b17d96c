"""What providers bill apart from plain tokens."""

import pytest

from optimizer.engine.gateway import Meter
from tests.engine.models.providers.minds import failing
from tests.engine.models.providers.standins import Anthropic, Gemini
from tests.engine.models.providers.wire import Refusal

anthropic = pytest.importorskip("anthropic")
genai = pytest.importorskip("google.genai")

ASK = {"model": Anthropic.model, "max_tokens": 50, "messages": [{"role": "user", "content": "Hi."}]}


def answering(start, kind, reply, model=None):
    provider = start(kind, failing(Refusal(200, reply)))
    provider.model = model or provider.model
    return provider


def gemini_reply(**usage):
    candidate = {"content": {"role": "model", "parts": [{"text": "Here."}]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1000, **usage}}


def generate(r, model, **config):
    client = genai.Client(api_key=r.token, http_options={"base_url": r.root})
    client.models.generate_content(model=model, contents="Hi.", config=config)
    return r.session.usage.cost


def test_geminis_pictures_cost_what_pictures_do_and_the_cap_allows_for_them(start, rollout):
    details = [{"modality": "IMAGE", "tokenCount": 1290}]
    reply = gemini_reply(candidatesTokenCount=1300, candidatesTokensDetails=details)
    model = answering(start, Gemini, reply, "gemini-2.5-flash-image").model
    # $0.30 for a million tokens in, $2.50 for text out, and $30 for pictures.
    assert generate(rollout(None, provider="gemini"), model) == pytest.approx((300 + 25 + 38_700) / 1e6)
    capped = rollout(None, provider="gemini", meter=Meter(0.0004))
    with pytest.raises(genai.errors.APIError, match="cost budget"):
        generate(capped, model)
    assert capped.gateway.meter.spent == 0


def test_geminis_priority_tier_costs_more(start, rollout):
    model = answering(start, Gemini, gemini_reply(candidatesTokenCount=100), "gemini-3.8-flash-tts").model
    usual = generate(rollout(None, provider="gemini"), model)
    assert generate(rollout(None, provider="gemini"), model, service_tier="priority") > 1.5 * usual


def test_anthropics_compaction_is_counted_and_is_refused_under_a_cap(start, rollout):
    counts = {"input_tokens": 1000, "output_tokens": 100}
    iterations = [
        {"type": "compaction", "input_tokens": 50_000, "output_tokens": 2000},
        {"type": "message", **counts},
    ]
    reply = {"type": "message", "content": [], "usage": {**counts, "iterations": iterations}}
    provider = answering(start, Anthropic, reply)

    def ask(r):
        messages = anthropic.Anthropic(base_url=r.root, api_key=r.token).beta.messages
        messages.create(**ASK, context_management={"edits": [{"type": "compact_20260112"}]})
        return r.session.usage.cost

    assert ask(rollout(provider.name)) == pytest.approx((51_000 + 2100 * 5) / 1e6)
    with pytest.raises(anthropic.BadRequestError, match=r"compact_20260112.*--max-cost"):
        ask(rollout(provider.name, meter=Meter(1)))
