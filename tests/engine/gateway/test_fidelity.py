"""The provider gets what the application sent, and the run is told what the provider bills."""

import httpx2
import pytest

from optimizer.core.errors import BudgetSpent, UsageError
from optimizer.core.values import Usage
from optimizer.engine.gateway import Meter
from optimizer.testing import Reply

ASK = [{"role": "user", "content": "Hello?"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "why": {"type": "string"}}}


def billed(usage, content="Hi.", finish_reason="stop", **more):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    return Reply(
        raw={"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5, **usage}, **more}
    )


def post(r, path, body):
    url = r.gateway.url.removesuffix("/v1") + path
    return httpx2.post(url, json=body, headers={"x-api-key": r.session.credentials.token}, trust_env=False)


@pytest.fixture
def presets(monkeypatch):
    """Points another provider's preset at a rig's server."""

    def point(r, prefix):
        monkeypatch.setenv(f"{prefix.upper()}_BASE_URL", r.server.url)
        monkeypatch.setenv(f"{prefix.upper()}_API_KEY", r.server.key)
        return r

    return point


@pytest.mark.parametrize("provider", ["openai", "openrouter", "anthropic"])
def test_a_request_for_the_programs_own_model_arrives_as_it_was_sent(rig, presets, provider):
    r = presets(rig(model=None, provider=provider), provider)
    body = {
        "model": "thinker",
        "messages": ASK,
        "max_completion_tokens": 200,
        "reasoning_effort": "high",
        "response_format": {"type": "json_object"},
        "stream": False,
    }
    assert post(r, "/v1/chat/completions", body).is_success
    assert r.server.requests == [body]


@pytest.mark.parametrize("options", [{"model": None, "provider": "openai"}, {}])
def test_an_application_whose_limit_goes_on_thinking_gets_nothing_as_in_production(rig, options):
    thought = {"completion_tokens": 200, "completion_tokens_details": {"reasoning_tokens": 200}}
    r = rig(lambda body: billed(thought, "", "length"), **options)
    for more in ({}, {"reasoning_effort": "high"}):
        assert r.ask(max_completion_tokens=200, **more).choices[0].message.content == ""
    assert [body["max_completion_tokens"] for body in r.server.requests] == [200, 200]
    assert r.session.cut_off


@pytest.mark.parametrize("path", ["/groq/openai/v1/chat/completions", "/groq/chat/completions"])
def test_a_compatible_client_is_known_by_its_path(rig, presets, path):
    r = presets(rig(model=None, provider="openai,groq"), "groq")
    assert post(r, path, {"model": "llama", "messages": ASK}).is_success
    assert r.session.steps[0].name == "groq/llama"


@pytest.mark.parametrize(
    ("options", "asked", "served", "notice"),
    [
        ({"judge_model": "openai/judge"}, "grader", "judge", ""),
        ({}, "grader", "grader", ""),
        ({}, "default", "reflector", "names no model"),
        ({}, "groq/grader", "reflector", "GROQ_API_KEY is not set"),
        ({"model": "local", "reflector": "ollama/reflector"}, "grader", "reflector", "was not named"),
    ],
)
def test_who_grades_on_either_side(rig, presets, options, asked, served, notice):
    r = presets(rig(**{"reflector": "openai/reflector", **options}), "ollama")
    r.server.script = lambda body: "Hi." if body["messages"] else Reply(status=400)
    for side in (None, "openai/other", f"{asked}=openai/other"):
        with r.gateway.session(0, side) as session:
            session.finish()
            r.ask(model=asked, through=session)
        assert r.server.requests[-1]["model"] == served
        assert [notice in told and "--judge-model" in told for told in session.notices] == [True] * bool(
            notice
        )


def test_a_judge_is_not_picked_from_among_a_programs_own_models(rig):
    r = rig(model=None, provider="openai")
    r.session.finish()
    assert post(r, "/v1/chat/completions", {"model": "default", "messages": ASK}).status_code == 403
    assert isinstance(r.session.failure, UsageError) and "--judge-model" in str(r.session.failure)


@pytest.mark.parametrize(("is_byok", "cost"), [(True, 0.26), (False, 0.01)])
def test_what_the_users_own_key_pays_behind_openrouter_is_counted(rig, is_byok, cost):
    usage = {"cost": 0.01, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": 0.25}}
    r = rig(lambda body: billed(usage))
    r.ask()
    assert r.session.usage.cost == pytest.approx(cost)


def test_the_cap_binds_with_the_users_own_key_behind_openrouter(rig, presets):
    usage = {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}
    name = "openrouter/openai/gpt-4.1"
    r = presets(rig(lambda body: billed(usage), model=name, meter=Meter(0.5)), "openrouter")
    with pytest.raises(BudgetSpent):
        for _ in range(9):
            r.gateway.complete(name, {"messages": ASK})
    assert r.gateway.meter.spent == pytest.approx(0.4)


def test_a_part_of_the_cost_never_passes_for_the_whole(rig):
    r = rig(lambda body: billed({}), model=None, provider="openai", price="small=1000,1000")
    for model in ("small", "unlisted", "small"):
        r.ask(model=model)
    for usage in (r.session.usage, sum((step.usage for step in r.session.steps), Usage())):
        assert (usage.cost, usage.priced_cost) == (None, pytest.approx(0.03))


def test_an_enforced_schema_stays_enforced_in_translation(rig):
    r = rig()
    body = {"model": "claude", "max_tokens": 50, "messages": ASK}
    wanted = {"format": {"type": "json_schema", "schema": SCHEMA}}
    tools = [{"name": "look", "input_schema": SCHEMA, "strict": True}]
    assert post(r, "/v1/messages", {**body, "output_config": wanted, "tools": tools}).is_success
    closed = {**SCHEMA, "required": ["city", "why"], "additionalProperties": False}
    [sent] = r.server.requests
    assert sent["response_format"]["json_schema"] == {"name": "reply", "schema": closed, "strict": True}
    assert sent["tools"][0]["function"] == {"name": "look", "parameters": closed, "strict": True}

    refusal = Reply("Invalid schema for response_format 'reply'.", status=400)
    r.server.script = lambda body: refusal if body["response_format"]["json_schema"]["strict"] else "{}"
    assert post(r, "/v1/messages", {**body, "output_config": wanted}).is_success
    assert "cannot enforce a schema" in r.notices[-1]


def test_a_begun_reply_is_continued_in_translation(rig):
    r = rig(lambda body: '{"city": "Oslo"}' if body["messages"][-1]["role"] == "user" else "Anything else?")
    messages = [*ASK, {"role": "assistant", "content": '{"city":'}]
    reply = post(r, "/v1/messages", {"model": "claude", "max_tokens": 50, "messages": messages}).json()
    assert reply["content"][0]["text"] == ' "Oslo"}'
    assert "cannot continue" in next(iter(r.session.notices))
