"""Single attempts at one OpenAI-compatible endpoint, through the `openai` client's untyped paths."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from optimizer.models import chunks
from optimizer.models.chunks import Json
from optimizer.models.faults import Fault

_CONNECT_SECONDS = 5.0
_PROBE_SECONDS = 8.0


class Endpoint:
    """Every failure is raised as a `Fault`, whose text never holds the key."""

    def __init__(self, url: str, key: str, *, timeout: float, foreign: bool) -> None:
        """`foreign` keeps the OpenAI account's ids, which the client finds in the environment, from it."""
        parts = urlsplit(url)
        self.address = url, key
        self.shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.has_key = bool(key)
        self.reached = False
        self._secrets = [secret for secret in (key, parts.password) if secret]
        self._client = openai.OpenAI(
            base_url=url,
            api_key=key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(timeout, connect=_CONNECT_SECONDS),
            http_client=openai.DefaultHttpxClient(
                trust_env=parts.hostname not in ("127.0.0.1", "localhost", "::1")
            ),
        )
        if foreign:
            self._client.organization = self._client.project = None

    def close(self) -> None:
        self._client.close()

    def models(self) -> list[Json]:
        with self._faults():
            response = self._client.get(
                "/models", cast_to=httpx2.Response, options={"timeout": _PROBE_SECONDS}
            )
        self.reached = True
        listing = _json(response.content)
        entries = listing.get("data") if isinstance(listing, dict) else listing
        return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []

    def complete(self, body: Json) -> Json:
        with self._faults():
            return _completion(self._post("/chat/completions", body))

    def respond(self, body: Json) -> Json:
        """One call to the Responses API."""
        with self._faults():
            try:
                response = self._post("/responses", body)
            except openai.NotFoundError as error:
                raise Fault(404, f"this request needs its Responses API: {error.message}") from None
            reply = _json(response.content)
            if not isinstance(reply, dict) or reply.get("error") or not isinstance(reply.get("output"), list):
                raise Fault.read(200, reply, response.headers)
            return reply

    def stream(self, body: Json) -> Generator[Json, None, None]:
        with self._faults():
            response = self._post("/chat/completions", body, stream=True)
            try:
                if "event-stream" in response.headers.get("content-type", ""):
                    yield from _events(response)
                else:
                    response.read()
                    yield from chunks.split(_completion(response))
            finally:
                response.close()

    def _post(self, path: str, body: Json, stream: bool = False) -> httpx2.Response:
        content = json.dumps(body).encode()
        response: Any = self._client.post(path, cast_to=httpx2.Response, content=content, stream=stream)
        self.reached = True
        return response  # type: ignore[no-any-return]

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
            return
        except Fault as raised:
            fault = raised
        except openai.APIStatusError as error:
            self.reached = True
            fault = Fault.read(error.status_code, _json(error.response.content), error.response.headers)
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = (error.__cause__ if isinstance(error, openai.OpenAIError) else None) or error
            refused = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            late = isinstance(cause, httpx2.TimeoutException)
            message = "timed out" if late else str(cause) or type(cause).__name__
            fault = Fault(0, message, "timeout" if late else "", connected=not refused)
        fault.message = self._without_secrets(fault.message)[:600]
        raise fault from None

    def _without_secrets(self, text: str) -> str:
        for secret in map(re.escape, self._secrets):
            text = re.sub(secret if len(secret) > 7 else rf"\b{secret}\b", "[key]", text)
        return re.sub(r"\S*\w\*{4,}\w\S*", "[key]", text)  # A key that the endpoint masked only in part.


def _json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return content.decode(errors="replace")


def _completion(response: httpx2.Response) -> Json:
    reply = _json(response.content)
    if isinstance(reply, str) and reply.lstrip().startswith("<"):
        raise Fault(502, "a web page instead of JSON", "web_page")
    choices = reply.get("choices") if isinstance(reply, dict) else None
    if not choices or not isinstance(choices, list):
        raise Fault.read(200, reply, response.headers)
    for choice in choices:
        whole = isinstance(choice, dict) and isinstance(choice.get("message"), dict)
        if not whole or choice.get("finish_reason") == "error":
            raise Fault.read(200, choice, response.headers)
    return dict(reply)


def _events(response: httpx2.Response) -> Iterator[Json]:
    finished = False
    for line in _lines(response):
        if not line.startswith(b"data:") or not line[5:].strip():
            continue
        if line[5:].strip() == b"[DONE]":
            finished = True
            continue  # Reading to the end keeps the connection for the next call.
        chunk = _json(line[5:])
        if not isinstance(chunk, dict) or chunk.get("error"):
            raise Fault.read(200, chunk, response.headers)
        finished |= any(choice.get("finish_reason") for choice in chunk.get("choices") or ())
        yield chunk
    if not finished:
        raise Fault(0, "the stream ended before the reply did")


def _lines(response: httpx2.Response) -> Iterator[bytes]:
    """Not `iter_lines`, which also breaks at U+2028 and the like inside a JSON string."""
    rest = b""
    for data in response.iter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        yield from lines
    yield rest
