"""Where model calls go: to a rollout's gateway, or in plain Python to the models themselves.

The gateway is reached with the standard library, because importing `openai` costs more than a rollout.
"""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from optimizer.core import chunks
from optimizer.core.chunks import Json
from optimizer.core.errors import OptimizerError, Outage
from optimizer.core.faults import BadRequest
from optimizer.core.profile import Profile
from optimizer.engine import models
from optimizer.harness.calls.recording import current_path
from optimizer.harness.protocols.replies import Unthinking


class _Gateway(NamedTuple):
    url: str
    token: str


_idle: dict[tuple[int, _Gateway], HTTPConnection] = {}
"""A connection kept for each process's next call: making one in a sandbox takes its supervisor."""


def describe(model: str) -> Profile:
    if gateway := _gateway():
        return _described(gateway, model)
    shared = models.shared()
    return shared.describe(shared.serving(model))


def complete(model: str, body: Json) -> Json:
    if gateway := _gateway():
        with _request(gateway, "/chat/completions", {**body, "model": model}) as response:
            return dict(json.load(response))
    shared = models.shared()
    return shared.complete(shared.serving(model), body)


def stream(model: str, body: Json, on_text: Callable[[str], object]) -> Json:
    """`complete`, with the reply's text given to `on_text` as it comes."""
    body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    if gateway := _gateway():
        with _request(gateway, "/chat/completions", {**body, "model": model}) as response:
            return chunks.join(_showing(_events(response), on_text))
    shared = models.shared()
    return chunks.join(_showing(shared.stream(shared.serving(model), body), on_text))


def _gateway() -> _Gateway | None:
    url = os.environ.get("OPTIMIZE_GATEWAY_URL")
    return _Gateway(url, os.environ.get("OPTIMIZE_GATEWAY_TOKEN", "")) if url else None


@functools.lru_cache(maxsize=32)
def _described(gateway: _Gateway, model: str) -> Profile:
    with _request(gateway, f"/describe?model={quote(model, safe='')}") as response:
        return Profile(**json.load(response))


@contextmanager
def _request(gateway: _Gateway, route: str, body: Json | None = None) -> Iterator[HTTPResponse]:
    address = urlsplit(gateway.url)
    headers = {"Authorization": f"Bearer {gateway.token}", "Content-Type": "application/json"}
    if path := current_path():
        headers["X-Optimize-Path"] = path
    key = os.getpid(), gateway
    connection = _idle.pop(key, None) or HTTPConnection(address.netloc)
    reusable = False
    try:
        data = None if body is None else json.dumps(body).encode()
        connection.request("POST" if data else "GET", address.path.rstrip("/") + route, data, headers)
        response = connection.getresponse()
        if response.status != 200:
            raise _failure(response.status, response.read().decode(errors="replace"))
        yield response
        reusable = response.isclosed()
    except (ConnectionError, HTTPException) as error:
        raise Outage(
            f"The gateway at {gateway.url} did not answer ({error!r}). Has the run ended?"
        ) from error
    finally:
        if not reusable or _idle.setdefault(key, connection) is not connection:
            connection.close()


def _failure(status: int, text: str) -> OptimizerError:
    try:
        error = json.loads(text)["error"]
        message = error["message"]
    except (ValueError, KeyError, TypeError):
        error = {}
        message = f"The gateway answered {status}: {text[:300]}"
    if status != 400:
        return OptimizerError(message)
    return BadRequest(message, error.get("code") or "", error.get("failed_generation") or "")


def _events(response: HTTPResponse) -> Iterator[Json]:
    for line in response:
        if line.startswith(b"data:"):
            if line[5:].strip() == b"[DONE]":
                return
            chunk = json.loads(line[5:])
            if chunk.get("error"):
                raise _failure(500, json.dumps(chunk))
            yield chunk
    raise Outage("The model's reply broke off before its end. Try again.")


def _showing(stream: Iterable[Json], on_text: Callable[[str], object]) -> Iterator[Json]:
    unthinking = Unthinking()
    for chunk in stream:
        choice = (chunk.get("choices") or [{}])[0]
        piece = (choice.get("delta") or {}).get("content")
        if piece and (shown := unthinking.feed(piece)):
            on_text(shown)
        yield chunk
