"""A few tiny calls to one model, made through a gateway as a rollout makes them."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from unittest.mock import patch

import httpx2

from optimizer.core.errors import OptimizerError
from optimizer.core.values import Usage
from optimizer.engine.gateway import Gateway
from optimizer.engine.models import BadRequest, Models, Profile
from optimizer.engine.reports.numbers import counted, dollars
from optimizer.harness.guards import LimitReached
from optimizer.harness.loop import llm
from optimizer.sandbox.checkup import Check

_PATIENCE_SECONDS = 10
_MOST_TOKENS = 200
_QUESTION = "What is the capital of France? Answer in one sentence."
_CODE = "4719"
_STRONGER = "Name a stronger model with --model."


class _Unmet(OptimizerError):
    """The call was answered, but not as it should be."""


@dataclass
class _Capital:
    city: str


def check_model(name: str, notify: Callable[[str], None]) -> Iterator[Check]:
    with Models(price=os.environ.get("OPTIMIZE_PRICE"), patience=_PATIENCE_SECONDS, notify=notify) as models:
        try:
            models.check(name)
        except OptimizerError as error:
            yield Check(f"{name} is reached", False, str(error))
            return
        profile = models.describe(name)
        yield Check(f"{name} is reached", True, _described(profile))
        usage = Usage()
        with Gateway(models, model=name) as gateway:
            for title, attempt, mend in _attempts(profile):
                with gateway.session(0) as session:
                    url, token = session.credentials.url, session.credentials.token
                    with patch.dict(os.environ, OPTIMIZE_GATEWAY_URL=url, OPTIMIZE_GATEWAY_TOKEN=token):
                        check = _tried(title, attempt, mend)
                usage += session.usage
                yield check
                if session.failure:  # The key, the quota or the endpoint: the next call would fare no better.
                    return
        yield _price(models, profile, usage)


def _attempts(profile: Profile) -> Iterator[tuple[str, Callable[[], str], str]]:
    """Each has a title, a call that returns what it found, and the mend if the model itself falls short."""
    other = "json" if profile.tool_calls and not profile.small else "native"
    yield "A plain call", _plain, "Check that it is a model for chat."
    yield "A tool loop", _tool_loop, f'Try llm(..., protocol="{other}"). {_STRONGER}'
    yield "A schema", _schema, _STRONGER
    yield "A stream", _stream, "Leave out on_text= and stream=True."
    provider, _, model = profile.name.partition("/")
    body: object
    unaffected = "Programs that use llm() or the openai SDK do not need it."
    if provider == "anthropic":
        messages = [{"role": "user", "content": _QUESTION}]
        body = {"model": model, "max_tokens": _MOST_TOKENS, "messages": messages}
        yield "The anthropic SDK's format", lambda: _post("/messages", body), unaffected
    if provider == "gemini":
        contents = [{"role": "user", "parts": [{"text": _QUESTION}]}]
        body = {"contents": contents, "generationConfig": {"maxOutputTokens": _MOST_TOKENS}}
        yield (
            "The google-genai SDK's format",
            lambda: _post(f"/models/{model}:generateContent", body),
            unaffected,
        )


def _tried(title: str, attempt: Callable[[], str], mend: str) -> Check:
    try:
        return Check(title, True, attempt())
    except (_Unmet, BadRequest, LimitReached) as error:
        return Check(title, False, f"{error} {mend}")
    except OptimizerError as error:
        return Check(title, False, str(error))


def _plain() -> str:
    if not llm(_QUESTION, max_tokens=_MOST_TOKENS).strip():
        raise _Unmet("The reply was empty.")
    return ""


def _tool_loop() -> str:
    asked = []

    def door_code(door: str) -> str:
        """Look up the code of a door."""
        asked.append(door)
        return _CODE

    question = "What is the code of the front door? Look it up with the tool, and then tell me."
    answer = llm(question, tools=[door_code], max_tokens=_MOST_TOKENS, max_steps=3)
    if not asked:
        raise _Unmet(f"It answered {answer[:80]!r} without calling the tool.")
    return "" if _CODE in answer else f"It went round, but the answer left out the result: {answer[:80]!r}"


def _schema() -> str:
    llm("What is the capital of France?", returns=_Capital, max_tokens=_MOST_TOKENS)
    return ""


def _stream() -> str:
    pieces: list[str] = []
    llm(_QUESTION, on_text=pieces.append, max_tokens=_MOST_TOKENS)
    if not pieces:
        raise _Unmet("No text came.")
    return f"It came in {counted(len(pieces), 'piece')}."


def _post(route: str, body: object) -> str:
    url = os.environ["OPTIMIZE_GATEWAY_URL"] + route
    headers = {"Authorization": f"Bearer {os.environ['OPTIMIZE_GATEWAY_TOKEN']}"}
    response = httpx2.post(url, json=body, headers=headers, timeout=None, trust_env=False)
    if not response.is_success:
        raise _Unmet(response.json()["error"]["message"])
    return ""


def _described(profile: Profile) -> str:
    protocol = "small" if profile.small else "native" if profile.tool_calls else "json"
    size = "A small model" if profile.small else "A model"
    return f'{size} with a context of {profile.context_tokens:,} tokens. Tools use the "{protocol}" protocol.'


def _price(models: Models, profile: Profile, usage: Usage) -> Check:
    title = "Its price is known"
    if price := models[profile.name].price:
        rates = f"${price.input:g} in and ${price.output:g} out, for a million tokens."
        return Check(title, True, f"{rates} These {usage.model_calls} calls cost {dollars(usage.cost)}.")
    if profile.free:
        return Check(title, True, "It is free.")
    return Check(title, None, f"It is not in the list, so --max-cost needs --price '{profile.name}=IN,OUT'.")
