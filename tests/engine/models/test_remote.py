import itertools
import json
import socket
import threading
import time

import pytest

from optimizer.core import chunks
from optimizer.core.errors import LostRollout, Outage, UsageError
from optimizer.engine.models import BadRequest, Models, default_model, shared
from optimizer.testing import Reply, ScriptedServer, call
from optimizer.testing.listener import Listener

NAME = "openai/scripted"
ASK = {"messages": [{"role": "user", "content": "Hello?"}]}


@pytest.fixture
def serve(monkeypatch):
    """Starts a server that gives the replies in turn, or runs a script, and points `openai/` at it."""
    servers = []

    def start(*replies, **options):
        turns = itertools.chain(replies, itertools.repeat(replies[-1]))
        script = replies[0] if callable(replies[0]) else lambda body: next(turns)
        servers.append(server := ScriptedServer(script, **options))
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def notices():
    return []


@pytest.fixture
def models(notices):
    with Models(notify=notices.append) as models:
        yield models


def text(completion):
    return completion["choices"][0]["message"]["content"]


def refusal(message, status=400, **fields):
    return Reply(status=status, raw={"error": {"message": message, **fields}})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def test_the_endpoint_is_asked_for_the_name_without_its_prefix(serve, models):
    server = serve("Hi.")
    assert text(models.complete("openai/owner/model", ASK)) == "Hi."
    assert server.requests == [{**ASK, "model": "owner/model"}]


def test_a_key_in_the_environment_does_not_choose_the_model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    assert default_model(None) == "local"
    monkeypatch.setenv("OPTIMIZE_MODEL", "ollama/x")
    assert (default_model(None), default_model("openai/y")) == ("ollama/x", "openai/y")


def test_a_preset_has_its_own_address_and_key(models, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-them")
    with ScriptedServer(lambda body: "Hi.", key="theirs") as server:
        monkeypatch.setenv("OPENROUTER_BASE_URL", server.url)
        monkeypatch.setenv("OPENROUTER_API_KEY", "theirs\n")
        assert text(models.complete("openrouter/a/b", ASK)) == "Hi."


@pytest.mark.parametrize(
    ("name", "variables", "mend"),
    [
        ("gpt-4o", {}, "openai/gpt-4o"),
        ("openai/", {}, "openai/NAME"),
        ("openai/x", {}, "OPENAI_API_KEY is not set"),
        ("openai/x", {"OPENAI_BASE_URL": "localhost:8000"}, "OPENAI_BASE_URL is not an http"),
        ("openai/x", {"OPENAI_BASE_URL": "http://127.0.0.1:1", "OPENAI_API_KEY": "k\u200b"}, "Copy the key"),
        ("ollama/x", {"OPTIMIZE_ALLOWED_MODELS": "local,openai/*"}, "not allowed"),
        ("hf/nothing", {}, "hf/OWNER/REPO"),
        ("local/missing.gguf", {}, 'no readable file "missing.gguf"'),
    ],
)
def test_a_bad_name_or_setting_is_explained(models, monkeypatch, name, variables, mend):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=mend):
        models.check(name)


def test_checking_spends_nothing_and_finds_a_wrong_key(serve, models, monkeypatch):
    server = serve("Hi.")
    models.check(NAME)
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    with pytest.raises(UsageError, match="Check the key in OPENAI_API_KEY"):
        models.check("openai/other")
    assert server.requests == []


@pytest.mark.parametrize(
    ("status", "body", "context"),
    [
        (404, b"Not found", 128_000),
        (503, b"", 128_000),
        (200, b"<html>", 128_000),
        (401, {"error": "Missing scopes: api.model.read"}, 128_000),
        (200, {"data": [{"id": "scripted", "max_model_len": 4000}]}, 4000),
    ],
)
def test_the_list_of_models_is_optional_but_gives_the_context(models, monkeypatch, status, body, context):
    listener = Listener(lambda exchange: exchange.reply(status, body))
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{listener.port}/v1")
    models.check(NAME)
    listener.close()
    assert models.describe(NAME).context_tokens == context


@pytest.mark.parametrize("use", [lambda m: m.check(NAME), lambda m: m.complete(NAME, ASK)])
def test_an_endpoint_that_was_never_reached_is_not_waited_for(models, monkeypatch, use):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://me:hunter22@127.0.0.1:{free_port()}/v1")
    with pytest.raises(UsageError, match=r"cannot be reached.*OPENAI_BASE_URL") as caught:
        use(models)
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    "fault",
    [
        Reply(status=429),
        Reply(status=500),
        Reply(status=502, raw="<html>Bad gateway</html>"),
        Reply(hang_up=True),
        Reply(raw={"error": {"message": "Provider overloaded", "code": 529}}),
        Reply(raw={"choices": []}),
        Reply(raw='{"choices": [{"mess'),
    ],
)
def test_a_passing_fault_is_retried(serve, models, fault):
    server = serve(fault, "Hi.")
    assert text(models.complete(NAME, ASK)) == "Hi."
    assert len(server.requests) == 2


def test_retry_after_is_honoured(serve, models):
    serve(Reply(status=429, headers={"Retry-After": "1"}), "Hi.")
    started = time.monotonic()
    assert text(models.complete(NAME, ASK)) == "Hi."
    assert time.monotonic() - started >= 1


def test_a_request_that_times_out_is_retried(serve, models, monkeypatch):
    monkeypatch.setenv("OPTIMIZE_REQUEST_TIMEOUT", "1")
    retried = threading.Event()

    def script(body):
        if len(server.requests) == 1:
            retried.wait(60)
            return "Too late."
        retried.set()
        return "Hi."

    server = serve(script)
    assert text(models.complete(NAME, ASK)) == "Hi."


def test_an_endpoint_that_goes_away_is_waited_for(serve, models):
    server = serve("Hi.")
    models.check(NAME)
    server.close()
    threading.Timer(2.5, lambda: serve("Back.", port=server.port)).start()
    assert text(models.complete(NAME, ASK)) == "Back."


@pytest.mark.parametrize(
    ("fault", "patience"),
    [(Reply(status=503), 0.3), (Reply(status=429, headers={"Retry-After": "900"}), 600)],
)
def test_a_fault_that_outlasts_the_patience_is_an_outage(serve, fault, patience):
    serve(fault)
    with Models(patience=patience) as models, pytest.raises(Outage, match="--patience"):
        models.complete(NAME, ASK)


@pytest.mark.parametrize(
    ("fault", "error", "says"),
    [
        (refusal("You exceeded your quota.", 429, code="insufficient_quota"), UsageError, "Add credit"),
        (refusal("Pay first.", 402), UsageError, "Add credit"),
        (refusal("API key not valid: test-key."), UsageError, "OPENAI_API_KEY"),
        (refusal("Incorrect API key provided: tes****key", 401), UsageError, "OPENAI_API_KEY"),
        (refusal("The model `x` does not exist.", 404), UsageError, "the model's name"),
        (Reply(raw="<html>Welcome</html>"), UsageError, "ends in /v1"),
        (refusal("This model's maximum context length is 10 tokens."), BadRequest, "context length"),
        (refusal("Request too large for x on tokens per min.", 429), BadRequest, "too large"),
        (refusal("temperature must be at most 2", param="temperature"), BadRequest, "at most 2"),
    ],
)
def test_a_lasting_fault_is_not_retried_and_shows_no_key(serve, models, fault, error, says):
    server = serve(fault)
    with pytest.raises(error, match=says) as caught:
        models.complete(NAME, {**ASK, "temperature": 3})
    assert len(server.requests) == 1
    assert "test-key" not in str(caught.value) and "tes*" not in str(caught.value)


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.2 with this model."),
        ("seed", 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
        ("seed", "[{'type': 'extra_forbidden', 'loc': ['body', 'seed']}]"),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
    ],
)
def test_a_refused_parameter_is_dropped_for_that_model_alone(serve, models, parameter, message):
    server = serve(lambda body: refusal(message) if parameter in body and body["model"] == "a" else "Hi.")
    for name in ("openai/a", "openai/a", "openai/b"):
        assert text(chunks.join(models.stream(name, {**ASK, "temperature": 0.2, "seed": 1}))) == "Hi."
    assert [parameter in body for body in server.requests] == [True, False, False, True]


def test_a_refused_max_tokens_is_renamed_so_the_limit_holds(serve, models):
    message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    server = serve(lambda body: refusal(message) if "max_tokens" in body else "Hi.")
    models.complete(NAME, {**ASK, "max_tokens": 50})
    assert server.requests[-1]["max_completion_tokens"] == 50


def test_a_limit_above_the_models_own_is_lowered(serve, models):
    server = serve(lambda body: refusal("max_tokens is too large") if body["max_tokens"] > 3000 else "Hi.")
    models.complete(NAME, {**ASK, "max_tokens": 8000})
    assert server.requests[-1]["max_tokens"] == 2000


def test_a_refused_schema_is_asked_for_in_words(serve, models, notices):
    server = serve(lambda b: refusal("response_format is not supported") if "response_format" in b else "{}")
    schema = {"type": "object", "required": ["city"]}
    models.complete(
        NAME, {**ASK, "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    )
    formats = [body.get("response_format", {}).get("type") for body in server.requests]
    assert formats == ["json_schema", "json_object", None]
    assert json.dumps(schema) in server.requests[-1]["messages"][0]["content"]
    assert "refuses json_schema" in notices[0]


def test_missing_usage_is_estimated_and_priced(serve):
    serve(Reply(raw={"choices": [{"message": {"content": "word " * 400}}]}))
    with Models(price="0,1000000") as models:
        usage = models.complete(NAME, ASK)["usage"]
    assert usage["estimated"] and usage["prompt_tokens"] > 0
    assert 400 <= usage["completion_tokens"] == usage["cost"] <= 600


def test_prices_are_given_for_all_or_by_name():
    models = Models(price="1,2; openai/big=$10,20; small=0.1,0.2")
    found = [models[name].price for name in ("openai/x", "openai/big", "groq/small", "local", "ollama/x")]
    assert [price and price.input for price in found] == [1, 10, 0.1, None, None]


@pytest.mark.parametrize("price", ["1", "1,2,3", "a,b", "-1,2", "nan,1", "x=1"])
def test_a_bad_price_is_refused(price):
    with pytest.raises(UsageError, match="--price"):
        Models(price=price)


@pytest.mark.parametrize("reply", ["One\u2028line, in several pieces.", call("read", name="a.py")])
def test_a_stream_says_what_a_whole_reply_does(serve, models, reply):
    serve(Reply(status=500), reply)
    streamed, whole = chunks.join(models.stream(NAME, ASK)), models.complete(NAME, ASK)
    assert (streamed["choices"], streamed["usage"]) == (whole["choices"], whole["usage"])


def test_an_endpoint_that_cannot_stream_is_streamed_anyway(serve, models):
    serve(Reply(raw={"choices": [{"message": {"content": "Hi."}}]}))
    assert text(chunks.join(models.stream(NAME, ASK))) == "Hi."


def test_a_stream_that_breaks_is_not_taken_for_a_reply(serve, models):
    serve(Reply("A long answer that is cut.", hang_up=True))
    with pytest.raises(LostRollout, match="broke off"):
        list(models.stream(NAME, ASK))


def test_the_shared_models_follow_a_change_of_address(serve):
    for answer in ("First.", "Second."):
        serve(answer)
        assert text(shared().complete(NAME, ASK)) == answer
