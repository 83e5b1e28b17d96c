"""Where model calls go: to a rollout's gateway, or under plain `python` to the models themselves.

The gateway is reached with the standard library, because importing `openai` costs more than a rollout.
"""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Protocol
from urllib.parse import quote, urlsplit

from optimizer.core import chunks
from optimizer.core.chunks import Json
from optimizer.core.errors import OptimizerError, Outage
from optimizer.core.faults import BadRequest
from optimizer.core.profile import Profile
from optimizer.harness.calls.tree import current
from optimizer.harness.protocols.replies import Unthinking


class Endpoint(Protocol):
    def describe(self, model: str) -> Profile: ...
    def complete(self, model: str, body: Json) -> Json: ...
    def stream(self, model: str, body: Json) -> Iterator[Json]: ...


def describe(model: str) -> Profile:
    return _endpoint().describe(model)


def complete(model: str, body: Json, on_text: Callable[[str], object] | None = None) -> Json:
    """The completion. `on_text` is given the reply's text as it comes."""
    if on_text is None:
        return _endpoint().complete(model, body)
    body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    return chunks.join(_showing(_endpoint().stream(model, body), on_text))


def _endpoint() -> Endpoint:
    if url := os.environ.get("OPTIMIZE_GATEWAY_URL"):
        return _Gateway(url, os.environ.get("OPTIMIZE_GATEWAY_TOKEN", ""))
    from optimizer.harness import standalone

    return standalone.Engine() if standalone.has_engine() else standalone.OpenAICompatible()


@dataclass(frozen=True)
class _Gateway:
    url: str
    token: str

    def describe(self, model: str) -> Profile:
        return _described(self, model)

    def complete(self, model: str, body: Json) -> Json:
        with self.request("/chat/completions", {**body, "model": model}) as response:
            return dict(json.load(response))

    def stream(self, model: str, body: Json) -> Iterator[Json]:
        with self.request("/chat/completions", {**body, "model": model}) as response:
            yield from events(response)

    @contextmanager
    def request(self, route: str, body: Json | None = None) -> Iterator[HTTPResponse]:
        address = urlsplit(self.url)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        headers["X-Optimize-Harness"] = "1"  # An SDK's request is left as it is.
        if (frame := current.get()) and frame.path:
            headers["X-Optimize-Path"] = frame.path
        key = os.getpid(), self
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
                f"The gateway at {self.url} did not answer ({error!r}). Has the run ended?"
            ) from error
        finally:
            if not reusable or _idle.setdefault(key, connection) is not connection:
                connection.close()


_idle: dict[tuple[int, _Gateway], HTTPConnection] = {}
"""A connection kept for each process's next call: making one in a sandbox takes its supervisor."""


@functools.lru_cache(maxsize=32)
def _described(gateway: _Gateway, model: str) -> Profile:
    with gateway.request(f"/describe?model={quote(model, safe='')}") as response:
        return Profile(**json.load(response))


def _failure(status: int, text: str) -> OptimizerError:
    try:
        error = json.loads(text)["error"]
        message = error["message"]
    except (ValueError, KeyError, TypeError):
        error = {}
        message = f"The endpoint answered {status}: {text[:300]}"
    if status != 400:
        return OptimizerError(message)
    return BadRequest(message, error.get("code") or "", error.get("failed_generation") or "")


def events(response: Iterable[bytes]) -> Iterator[Json]:
    """The chunks of a streamed completion."""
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
