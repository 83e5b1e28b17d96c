"""What every reply keeps to: it names no place on the server, and no browser or proxy stores it."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from markupsafe import escape
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from optimizer.engine.journal.home import Home
from optimizer.sandbox.python import Python

LONGEST_PATH = 4096
_APPLIED = ("values", "targets")
"""What a client writes into its program, and so must get as it was measured."""


class Paths:
    """Puts a job's files as its upload has them, and a library's as they are imported."""

    def __init__(self, home: Home, python: Python, database: str) -> None:
        own, job = _spellings(str(home.path)), r"[\w.-]+"
        libraries = {*python.path, *Python.running().path, *python.runtime.values()}
        # A folder as short as /app says nothing of the server, and may well stand in a user's text.
        telling = sorted((path for path in libraries if path.count("/") > 1), key=len, reverse=True)
        rules = [
            (_spellings(database), "of the service"),
            (f"{own}/runs/{job}/(?:staged|project)(?=/)", ""),
            (f"{own}/jobs/{job}/files/", ""),
            (f"{own}/(?:jobs/{job}/files|runs/{job}/work)", "."),
            (own if home.path.parent != Path("/") else f"{own}(?=/(?:jobs|runs)/)", "$OPTIMIZE_HOME"),
            (rf"{_spellings(os.path.realpath(tempfile.gettempdir()))}(?:/optimize-[\w-]+)+", "$TMPDIR"),
            (_spellings(python.executable), "$OPTIMIZE_PYTHON"),
            *((f"{_spellings(path)}/", "") for path in telling),
        ]
        self._rules = [(re.compile(pattern.encode()), name.encode()) for pattern, name in rules]

    def hide(self, text: bytes) -> bytes:
        for pattern, name in self._rules:
            text = pattern.sub(name, text)
        return text

    def hide_in_json(self, text: bytes) -> bytes:
        return text if self.hide(text) == text else json.dumps(self.hide_in(json.loads(text))).encode()

    def hide_in(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {name: item if name in _APPLIED else self.hide_in(item) for name, item in data.items()}
        if isinstance(data, list):
            return list(map(self.hide_in, data))
        if isinstance(data, str):
            return self.hide(data.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        return data

    def hide_in_parts(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        """Of JSON that may be cut anywhere. The end of each part waits for the next."""
        waiting = b""
        for part in parts:
            text = waiting + part
            end = max(text.rfind(b'"') + 1, len(text) - LONGEST_PATH)
            yield self.hide(text[:end])
            waiting = text[end:]
        yield self.hide(waiting)


def _spellings(path: str) -> str:
    """A pattern for it in plain text, in JSON and in HTML."""
    spellings = dict.fromkeys((path, json.dumps(path)[1:-1], str(escape(path))))
    return f"(?:{'|'.join(map(re.escape, spellings))})"


class Privacy:
    """An event stream passes as it is, and hides its own paths. A patch is never altered."""

    def __init__(self, app: ASGIApp, *, paths: Paths) -> None:
        self._app = app
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held: list[Message] = []

        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Cache-Control"] = "no-store"
                is_patch = scope["path"].endswith("/diff") and message["status"] == 200
                if "content-length" in headers and not is_patch:
                    return held.append(message)
            elif held:
                headers = MutableHeaders(scope=held[0])
                is_json = headers.get("content-type") == "application/json"
                message["body"] = (self._paths.hide_in_json if is_json else self._paths.hide)(message["body"])
                headers["Content-Length"] = str(len(message["body"]))
                await send(held.pop())
            await send(message)

        await self._app(scope, receive, send_privately)
