"""Single attempts at one endpoint: JSON in, JSON or events out, within a deadline."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from optimizer.core.chunks import Json
from optimizer.core.faults import MISSHAPEN, Fault
from optimizer.engine.models.streams import DONE, PING, Listener

if TYPE_CHECKING:  # It is slow to import, and most commands call no model.
    import httpx2

_CONNECT_SECONDS = 5.0
_LONGEST_MESSAGE = 600
_MOST_CONNECTIONS = 1000


class Endpoint:
    """Every failure is raised as a `Fault`, whose text never holds the key."""

    def __init__(self, url: str, key: str, *, headers: Mapping[str, str], timeout: float) -> None:
        import httpx2

        parts = urlsplit(url)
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
        self.client = httpx2.AsyncClient(
            trust_env=parts.hostname not in ("127.0.0.1", "localhost", "::1"),
            follow_redirects=True,
            limits=httpx2.Limits(max_connections=_MOST_CONNECTIONS),
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        )

    async def fetch(
        self,
        url: str,
        body: Json | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
    ) -> Any:
        """The reply to a POST of `body`, or to a GET. `headers` replace the endpoint's usual ones."""
        async with self._response(url, body, headers, seconds) as response:
            return await _whole(response)

    async def stream(
        self, url: str, body: Json, listener: Listener, headers: Mapping[str, str] | None = None
    ) -> None:
        """Gives `listener` each event as it arrives. An endpoint that answers whole gives one."""
        async with self._response(url, body, headers, None) as response:
            if "event-stream" not in response.headers.get("content-type", ""):
                whole = await _whole(response)
                for event in whole if isinstance(whole, list) else [whole]:
                    await _give(event, listener)
                return
            rest = b""
            async for piece in response.aiter_bytes():  # `aiter_lines` also breaks at U+2028 inside a string.
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    await _give_line(line, listener)
            await _give_line(rest, listener)

    @asynccontextmanager
    async def _response(
        self, url: str, body: Json | None, headers: Mapping[str, str] | None, seconds: float | None
    ) -> AsyncIterator["httpx2.Response"]:
        import httpx2

        request = self.client.stream(
            "GET" if body is None else "POST",
            url,
            content=None if body is None else json.dumps(body).encode(),
            headers={"Content-Type": "application/json", **(self._headers if headers is None else headers)},
        )
        try:
            async with asyncio.timeout(seconds or self._timeout), request as response:
                self.reached = True
                if not response.is_success:
                    raise Fault.read(response.status_code, _json(await response.aread()), response.headers)
                yield response
        except Fault as refusal:
            raise self.without_secrets(refusal) from None
        except (httpx2.HTTPError, OSError) as error:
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


async def _whole(response: "httpx2.Response") -> Any:
    reply = _json(await response.aread())
    if isinstance(reply, str) and reply.lstrip().startswith("<"):
        raise Fault(502, "a web page instead of JSON", "web_page")
    if not isinstance(reply, dict | list) or (isinstance(reply, dict) and reply.get("error")):
        raise Fault.read(200, reply, response.headers)
    return reply


async def _give_line(line: bytes, listener: Listener) -> None:
    data = line.removeprefix(b"data:").strip()
    if line.startswith(b":"):
        await listener(PING)
    elif line.startswith(b"data:") and data:
        await _give(DONE if data == b"[DONE]" else _json(data), listener)


async def _give(event: Any, listener: Listener) -> None:
    if not isinstance(event, dict) or event.get("error") or event.get("type") == "error":
        raise Fault.read(200, event)
    try:
        await listener(event)
    except MISSHAPEN:
        raise Fault.read(200, event) from None
