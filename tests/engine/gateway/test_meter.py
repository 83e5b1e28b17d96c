import random
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from optimizer.core.errors import BudgetSpent, LostRollout, UsageError
from optimizer.engine.gateway import Meter
from optimizer.testing import Reply

NAME = "openai/scripted"
ASK = {"messages": [{"role": "user", "content": "Hello?"}]}
A_DOLLAR_A_TOKEN = "1000000,1000000"


def writes(tokens):
    """A model that has `tokens` tokens to say, and keeps to max_tokens."""

    def script(body):
        room = body.get("max_tokens", tokens)
        return Reply("word" * min(tokens, room), finish_reason="length" if room < tokens else "stop")

    return script


def spend_it_all(gateway, workers, body):
    def work(_):
        replies = []
        with pytest.raises(BudgetSpent):
            while True:
                replies.append(gateway.complete(NAME, body)[0])
        return replies

    with ThreadPoolExecutor(workers) as pool:
        return [reply for replies in pool.map(work, range(workers)) for reply in replies]


@pytest.mark.parametrize("seed", range(8))
def test_the_cap_holds_and_is_nearly_used_however_many_call_at_once(rig, seed):
    chance = random.Random(seed)
    limit, tokens, workers = chance.randint(500, 9000), chance.randint(100, 400), chance.randint(1, 16)
    r = rig(writes(tokens), price=A_DOLLAR_A_TOKEN, latency=0.005, meter=Meter(limit))
    replies = spend_it_all(r.gateway, workers, {**ASK, **chance.choice([{}, {"max_tokens": 500}])})
    billed = sum(1 + min(tokens, body["max_tokens"]) for body in r.server.requests)
    assert limit - 200 < billed == r.gateway.meter.spent <= limit
    assert {reply["choices"][0]["finish_reason"] for reply in replies} == {"stop"}


def test_the_cap_holds_when_an_endpoint_bills_a_prompt_of_its_own(rig):
    usage = {"prompt_tokens": 1000, "completion_tokens": 5}
    reply = Reply(raw={"choices": [{"message": {"content": "Hi."}}], "usage": usage})
    r = rig(lambda body: reply, price=A_DOLLAR_A_TOKEN, latency=0.02, meter=Meter(5500))
    spend_it_all(r.gateway, 16, {**ASK, "max_tokens": 20})
    assert r.gateway.meter.spent == 5 * 1005


def test_a_roomy_cap_lets_calls_run_side_by_side(rig):
    together = threading.Barrier(4, timeout=60)
    r = rig(price="1,1", meter=Meter(1))
    r.ask()
    r.server.script = lambda body: str(together.wait())
    with ThreadPoolExecutor(4) as pool:
        assert {reply.choices[0].message.content for reply in pool.map(r.ask, "abcd")} == set("0123")


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_the_cap_cut_short_ends_in_an_error_and_is_not_scored(rig, stream):
    r = rig(writes(1000), price=A_DOLLAR_A_TOKEN, meter=Meter(600))
    with pytest.raises(openai.APIError, match="cost budget"):
        for chunk in r.ask(stream=stream):
            assert not chunk.choices[0].finish_reason
    assert isinstance(r.session.failure, BudgetSpent)
    assert 0 < r.session.usage.cost == r.gateway.meter.spent <= 600


def test_a_reply_cut_by_the_programs_own_limit_is_delivered(rig):
    r = rig(writes(1000), price=A_DOLLAR_A_TOKEN, meter=Meter(600))
    assert r.ask(max_tokens=10).choices[0].finish_reason == "length"


def test_a_long_reply_is_not_shortened_by_a_cap_that_can_pay_for_it(rig):
    r = rig(writes(6000), price="1,1", meter=Meter(1))
    assert [r.ask().usage.completion_tokens for _ in range(2)] == [6000, 6000]
    assert len(r.server.requests) == r.session.usage.model_calls == 3


def test_a_stream_that_outgrows_what_was_set_aside_has_room_the_next_time(rig):
    r = rig(writes(5000), price="1,1", meter=Meter(1))
    with pytest.raises(openai.APIError, match="outgrew"):
        list(r.ask(stream=True))
    assert isinstance(r.session.failure, LostRollout)
    assert list(r.ask(stream=True))[-1].choices[0].finish_reason == "stop"


def test_a_spent_budget_can_be_raised(rig):
    r = rig(price="1,1", meter=Meter(1, spent=1))
    with pytest.raises(BudgetSpent):
        r.gateway.complete(NAME, ASK)
    assert not r.server.requests
    r.gateway.meter.limit = 2
    assert r.gateway.complete(NAME, ASK)[1].cost > 0


def test_a_cap_needs_a_price_unless_the_model_is_free(rig, monkeypatch):
    r = rig(meter=Meter(0))
    with pytest.raises(UsageError, match="--price"):
        r.gateway.complete(NAME, ASK)
    assert not r.server.requests
    monkeypatch.setenv("OLLAMA_BASE_URL", r.server.url)
    monkeypatch.setenv("OLLAMA_API_KEY", r.server.key)
    assert r.gateway.complete("ollama/x", ASK)[1].cost is None
