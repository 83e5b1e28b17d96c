"""Who may ask, and how much they may send. Both are settled before a body is parsed."""

import json
from contextlib import nullcontext
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import IO
from urllib.parse import urlencode

import anyio
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from optimizer.core.errors import Outage
from optimizer_server.sessions import Sessions, is_from_elsewhere

SMALL_BODY = 2**18
"""A larger body waits on disk for its turn, since parsing one takes several times its size."""
ANONYMOUS_BODY = 2**14
_OPEN = ("/health", "/login", "/static/site.css")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "5"}}


def as_json(content: object) -> str:
    """JSON in ASCII, which can carry any string that a client or a program came up with."""
    return json.dumps(content, default=_plain)


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else vars(value)


def reply(content: object, status: int = 200) -> Response:
    return Response(as_json(content), status, _HEADERS.get(status), media_type="application/json")


def problem(status: int, detail: str) -> Response:
    return reply({"detail": detail}, status)


def is_for_programs(path: str) -> bool:
    return path.startswith("/v1/") or path in ("/openapi.json", "/health")


class Guard:
    def __init__(self, app: ASGIApp, *, sessions: Sessions, max_body_mb: float) -> None:
        self._app = app
        self._sessions = sessions
        self._limit = int(max_body_mb * 2**20)
        self._too_large = f"The body is over this server's limit of {max_body_mb:g} MiB (--max-body-mb)."
        self._turn = anyio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        try:
            refusal = await self._refusal(request)
        except Outage:
            refusal = problem(503, "The server cannot reach its database to check this sign-in. Try again.")
        if refusal:
            return await _refuse(refusal, receive, send)
        limit = ANONYMOUS_BODY if scope["path"] in _OPEN else self._limit
        if int(request.headers.get("content-length", 0)) > limit:
            return await _refuse(problem(413, self._too_large), receive, send)
        with SpooledTemporaryFile(SMALL_BODY) as body:
            while (message := await receive())["type"] == "http.request":
                if body.tell() + len(message.get("body", b"")) > limit:
                    rest = receive if message.get("more_body") else None
                    return await _refuse(problem(413, self._too_large), rest, send)
                try:
                    body.write(message.get("body", b""))
                except OSError as error:
                    return await _refuse(
                        problem(503, f"Cannot keep the body: {error.strerror}."), receive, send
                    )
                if not message.get("more_body"):
                    takes_turn = body.tell() > SMALL_BODY and scope["method"] == "POST"
                    async with self._turn if takes_turn else nullcontext():
                        return await self._app(scope, _replaying(body, receive), send)

    async def _refusal(self, request: HTTPConnection) -> Response | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._sessions.is_token(token.encode("latin-1")):
            return None
        path = request.scope["path"]
        reads = request.scope["method"] in ("GET", "HEAD")
        if path in _OPEN or await anyio.to_thread.run_sync(self._sessions.is_signed_in, request):
            if reads or not is_from_elsewhere(request):
                return None
            return problem(403, "Another site's page sent this request. Use the service's own pages.")
        if not is_for_programs(path) or (reads and "text/html" in request.headers.get("accept", "")):
            wanted = f"{path}?{request.url.query}".removesuffix("?") if reads else "/"
            return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)
        return problem(401, "Send the server's token: Authorization: Bearer $OPTIMIZE_API_TOKEN")


def _replaying(body: IO[bytes], receive: Receive) -> Receive:
    async def replay() -> Message:
        if body.closed:
            return await receive()
        with body:
            body.seek(0)
            return {"type": "http.request", "body": body.read()}

    return replay


async def _refuse(response: Response, receive: Receive | None, send: Send) -> None:
    """Answers at once, then discards the body: hung up on in mid-send, a client would never read why."""
    await send(
        {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
    )
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with anyio.move_on_after(10):
        while receive and (await receive()).get("more_body"):
            pass
    await send({"type": "http.response.body"})
