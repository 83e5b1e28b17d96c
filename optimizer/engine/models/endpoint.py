"""Single attempts at one endpoint: JSON in, JSON or events out, within a deadline."""

import json
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2

from optimizer.core.chunks import Json
from optimizer.core.faults import Fault
from optimizer.engine.models.apart import Apart

DONE: Json = {}
"""The event that stands for `data: [DONE]`."""
_CONNECT_SECONDS = 5.0
_LONGEST_MESSAGE = 600
_MOST_CONNECTIONS = 1000


class Endpoint:
    """Every failure is raised as a `Fault`, whose text never holds the key."""

    def __init__(self, url: str, key: str, *, headers: Mapping[str, str], timeout: float) -> None:
        parts = urlsplit(url)
        self.address = url, key
        self.url = url
        """Where its OpenAI-compatible routes lie."""
        self.root = re.sub(r"/v\d\w*(/openai)?$", "", url)
        """Where the server's own routes lie."""
        self.shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.key = key
        self.reached = False
        self.answered = False
        self._headers = headers
        self._timeout = timeout
        self._secrets = [secret for secret in (key, parts.password) if secret]
        self._client = httpx2.Client(
            trust_env=parts.hostname not in ("127.0.0.1", "localhost", "::1"),
            follow_redirects=True,
            limits=httpx2.Limits(max_connections=_MOST_CONNECTIONS),
        )

    def close(self) -> None:
        self._client.close()

    def fetch(
        self,
        url: str,
        body: Json | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
    ) -> Any:
        """The reply to a POST of `body`, or to a GET. `headers` replace the endpoint's usual ones."""
        with self._faults(), closing(self._exchange(url, body, headers, seconds)) as received:
            response = self._head(received)
            return _whole(response, received)

    def events(
        self, url: str, body: Json, headers: Mapping[str, str] | None = None
    ) -> Generator[Json, None, None]:
        """The events of a streamed reply. An endpoint that answers whole gives one."""
        with self._faults(), closing(self._exchange(url, body, headers, None)) as received:
            response = self._head(received)
            if "event-stream" not in response.headers.get("content-type", ""):
                whole = _whole(response, received)
                yield from whole if isinstance(whole, list) else [whole]
                return
            for line in _lines(received):
                data = line.removeprefix(b"data:").strip()
                if line.startswith(b"data:") and data:
                    yield DONE if data == b"[DONE]" else _event(data)

    def _exchange(
        self, url: str, body: Json | None, headers: Mapping[str, str] | None, seconds: float | None
    ) -> Generator[Any, None, None]:
        """The response's head, and then its bytes."""
        seconds = seconds or self._timeout
        request = self._client.build_request(
            "GET" if body is None else "POST",
            url,
            content=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json", **(self._headers if headers is None else headers)},
            timeout=httpx2.Timeout(seconds, connect=_CONNECT_SECONDS),
        )

        def read() -> Generator[Any, None, None]:
            with closing(self._client.send(request, stream=True)) as response:
                yield response
                yield from response.iter_bytes()

        return Apart(read).results(seconds)

    def _head(self, received: Iterator[Any]) -> httpx2.Response:
        response: httpx2.Response = next(received)
        self.reached = True
        if not response.is_success:
            raise Fault.read(response.status_code, _json(b"".join(received)), response.headers)
        return response

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
            return
        except Fault as raised:
            fault = raised
        except (httpx2.HTTPError, TimeoutError) as error:
            refused = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            late = isinstance(error, httpx2.TimeoutException | TimeoutError)
            message = "timed out" if late else str(error) or type(error).__name__
            fault = Fault(0, message, "timeout" if late else "", connected=not refused)
        raise self.without_secrets(fault) from None

    def without_secrets(self, fault: Fault) -> Fault:
        text = fault.message
        for secret in map(re.escape, self._secrets):
            text = re.sub(secret if len(secret) > 7 else rf"\b{secret}\b", "[key]", text)
        # A key that the endpoint masked only in part.
        fault.message = re.sub(r"\S*\*{4,}\w\S*", "[key]", text[:_LONGEST_MESSAGE])
        return fault


def _json(content: bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return content.decode(errors="replace")


def _whole(response: httpx2.Response, data: Iterable[bytes]) -> Any:
    reply = _json(b"".join(data))
    if isinstance(reply, str) and reply.lstrip().startswith("<"):
        raise Fault(502, "a web page instead of JSON", "web_page")
    if not isinstance(reply, dict | list) or (isinstance(reply, dict) and reply.get("error")):
        raise Fault.read(200, reply, response.headers)
    return reply


def _event(data: bytes) -> Json:
    event = _json(data)
    if not isinstance(event, dict) or event.get("error") or event.get("type") == "error":
        raise Fault.read(200, event, {})
    return event


def _lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Not `iter_lines`, which also breaks at U+2028 and the like inside a JSON string."""
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from lines
    yield rest
