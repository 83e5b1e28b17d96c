"""The models of a program under plain `python`: the engine's, or else one OpenAI-compatible endpoint."""

import functools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from http.client import HTTPException, HTTPResponse
from importlib import metadata
from typing import TYPE_CHECKING, TypeVar
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from optimizer.core import chunks, reasoning
from optimizer.core.chunks import Json
from optimizer.core.errors import OptimizerError, Outage, UsageError
from optimizer.core.faults import BadRequest, Fault
from optimizer.core.profile import Profile, is_small, parameters_in
from optimizer.harness.endpoint import events

if TYPE_CHECKING:
    from optimizer.engine.models import Models

T = TypeVar("T")

_OPENAI = "https://api.openai.com/v1"
_USUAL_CONTEXT = 128_000
_TIMEOUT = 600
_WAITS = (0.5, 1, 2, 4, 8)
_LONGEST_WAIT = 60
_DISPENSABLE = (
    "temperature", "response_format", "tool_choice", "grammar", "reasoning_effort", "stream_options",
)  # fmt: skip
_thinkers: set[str] = set()
"""The models whose thinking has used up a limit."""


@functools.cache
def has_engine() -> bool:
    """Whether we are installed with our dependencies. An application may have a few of them for itself."""
    try:
        for requirement in metadata.requires("prompt-optimizer") or ():
            if ";" not in requirement:
                metadata.distribution(re.split(r"[^\w.-]", requirement)[0])
    except metadata.PackageNotFoundError:
        return False
    return True


class Engine:
    def __init__(self) -> None:
        from optimizer.engine import models

        self._models: Models = models.shared()

    def describe(self, model: str) -> Profile:
        return self._models.describe(self._models.serving(model))

    def complete(self, model: str, body: Json) -> Json:
        return self._models.complete(self._models.serving(model), body)

    def stream(self, model: str, body: Json) -> Iterator[Json]:
        return self._models.stream(self._models.serving(model), body)


class OpenAICompatible:
    def __init__(self) -> None:
        self._url = (os.environ.get("OPENAI_BASE_URL") or _OPENAI).strip().rstrip("/")
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not self._url.startswith(("https://", "http://")):
            raise UsageError("OPENAI_BASE_URL must begin with https:// or http://.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
        if self._url == _OPENAI and not self._key:
            raise UsageError(
                "llm() has no model to call, since prompt-optimizer is installed without its dependencies. "
                "Set OPENAI_API_KEY, or OPENAI_BASE_URL for another OpenAI-compatible endpoint."
            )

    def describe(self, model: str) -> Profile:
        name = _served_name(model)
        context = os.environ.get("OPTIMIZE_CONTEXT") or str(_USUAL_CONTEXT)
        if not context.isdecimal():
            raise UsageError(f"OPTIMIZE_CONTEXT must be a number of tokens, not {context!r}.")
        return Profile(name, small=is_small(parameters_in(name)), context_tokens=int(context))

    def complete(self, model: str, body: Json) -> Json:
        completion = self._retrying(model, _with_room(model, body), _completion)
        return self.complete(model, body) if _needs_room(model, body, completion) else completion

    def stream(self, model: str, body: Json) -> Iterator[Json]:
        arrived = []
        with self._retrying(model, _with_room(model, body), lambda response: response) as response:
            try:
                for chunk in events(response):
                    arrived.append(chunk)
                    yield chunk
            except (OSError, HTTPException) as error:
                raise Outage(f"The model's reply broke off ({error}). Try again.") from None
        completion = chunks.join(arrived)
        is_silent = [choice["message"]["content"] for choice in completion["choices"]] == [None]
        if is_silent and _needs_room(model, body, completion):
            yield from self.stream(model, body)

    def _retrying(self, model: str, body: Json, read: Callable[[HTTPResponse], T]) -> T:
        body = {**body, "model": _served_name(model)}
        waits = iter(_WAITS)
        while True:
            try:
                return self._post(body, read)
            except Fault as fault:
                if fault.cause == "request" and _drop_refused(body, f"{fault.param} {fault.text}"):
                    continue
                wait = next(waits, None) if fault.cause == "passing" else None
                if wait is None:
                    raise self._error(body["model"], fault) from None
                time.sleep(min(fault.retry_after or wait, _LONGEST_WAIT))

    def _post(self, body: Json, read: Callable[[HTTPResponse], T]) -> T:
        headers = {"Content-Type": "application/json", "User-Agent": "prompt-optimizer"}
        request = Request(f"{self._url}/chat/completions", json.dumps(body).encode(), headers)
        if self._key:
            request.add_unredirected_header("Authorization", f"Bearer {self._key}")
        try:
            return read(urlopen(request, timeout=_TIMEOUT))
        except HTTPError as error:
            said = {name.lower(): value for name, value in error.headers.items()}
            raise Fault.read(error.code, _decoded(error.read()), said) from None
        except (OSError, HTTPException) as error:
            raise Fault(0, str(getattr(error, "reason", error))) from None

    def _error(self, model: str, fault: Fault) -> OptimizerError:
        said = f"{model}: {fault.said.replace(self._key, '***') if self._key else fault.said}."
        if fault.cause == "request":
            return BadRequest(said, fault.refusal_code, fault.generation)
        if fault.cause == "passing":
            return Outage(f"{said} It was tried {len(_WAITS) + 1} times. Check OPENAI_BASE_URL.")
        return UsageError(f"{said} Check OPENAI_BASE_URL, OPENAI_API_KEY and OPTIMIZE_MODEL.")


def _with_room(model: str, body: Json) -> Json:
    """As under the engine, a limit is for the answer, and thinking gets room on top of it."""
    if body.get("max_tokens") and (model in _thinkers or body.get("reasoning_effort") not in (None, "none")):
        return {**body, "max_tokens": body["max_tokens"] + reasoning.ROOM}
    return body


def _needs_room(model: str, body: Json, completion: Json) -> bool:
    """Whether the request is to go again with room to think, as this model's later ones then do."""
    had_room = _with_room(model, body) is not body
    if had_room or not (body.get("max_tokens") and reasoning.used_up(completion, body["max_tokens"])):
        return False
    _thinkers.add(model)
    return True


def _served_name(model: str) -> str:
    name = os.environ.get("OPTIMIZE_MODEL") or model
    if name == "default":
        raise UsageError("llm() has no model's name. Set OPTIMIZE_MODEL, or pass model=.")
    return name.removeprefix("openai/")


def _completion(response: HTTPResponse) -> Json:
    with response:
        completion = _decoded(response.read())
    if not (isinstance(completion, dict) and completion.get("choices")):
        raise Fault.read(response.status, completion, {})
    return completion


def _decoded(data: bytes) -> object:
    try:
        return json.loads(data)
    except ValueError:
        return data.decode(errors="replace")[:300]


def _drop_refused(body: Json, refusal: str) -> bool:
    """Take out of `body` the fields that a refusal names. False if it names none that a call can spare."""
    if "max_tokens" in body and "max_completion_tokens" in refusal:
        body["max_completion_tokens"] = body.pop("max_tokens")
        return True
    refused = [name for name in _DISPENSABLE if name in body and name in refusal]
    for name in refused:
        del body[name]
    return bool(refused)
