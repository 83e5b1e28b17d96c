"""A connection to an MCP server, for synchronous callers. It lasts as long as the process.

It takes the application's own `mcp`, 1.8 or later. Versions 1 and 2 name their fields differently, so what
comes back is given as the protocol's JSON.
"""

import atexit
import functools
import inspect
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TextIO
from urllib.parse import urlsplit

import mcp
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp.client import streamable_http

from optimizer.core.chunks import Json

_PASSED_ON = (
    "TMPDIR", "LANG", "PYTHONDONTWRITEBYTECODE", "SSL_CERT_FILE", "SSL_CERT_DIR",
    "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
)  # fmt: skip
"""What a server needs in a sandbox, beyond the few variables that the `mcp` package gives it."""
_SHOWN_OF_LOG = 600
_LOST = (None, -32000, -32600, 32600)
"""Codes of errors: none at all, a closed connection, and in two forms a session that the server dropped."""
_TIMED_OUT_IN_VERSION_1 = 408
"""Over HTTP it is the only sign of a broken connection."""


class Unreachable(Exception):
    """The server gave no result."""


@dataclass(frozen=True)
class Address:
    command: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    url: str = ""
    headers: tuple[tuple[str, str], ...] = ()

    @property
    def shown(self) -> str:
        """Without the parts that may hold a key."""
        if self.url:
            return urlsplit(self.url).netloc.rpartition("@")[2]
        return os.path.basename(self.command[0])

    @property
    def mend(self) -> str:
        if self.url:
            return f'Check the URL and the headers. A rollout needs Access(hosts=["{self.shown}"]).'
        return "Check that the command runs by itself. A rollout needs its files in Access(folders=[...])."


class Connection:
    """It opens when first used, and again after it has broken."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.name = address.shown
        self._address = address
        self._timeout = timeout
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._open: tuple[BlockingPortal, Any] | None = None
        self._log: TextIO = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        atexit.register(self._log.close)
        atexit.register(self.close)

    def list_tools(self) -> list[Json]:
        page = self._request(lambda client: client.list_tools())
        tools = list(page["tools"])
        cursors = set()
        while (cursor := page.get("nextCursor")) and cursor not in cursors:
            cursors.add(cursor)
            page = self._request(lambda client: client.list_tools(cursor=cursor))
            tools += page["tools"]
        return tools

    def call_tool(self, name: str, arguments: Json) -> Json:
        return self._request(lambda client: client.call_tool(name, arguments))

    def close(self) -> None:
        with self._lock, suppress(Exception):  # A broken connection reports its fault once more.
            self._open = None
            self._stack.close()

    def _request(self, request: Callable[[Any], Awaitable[Any]]) -> Json:
        def send() -> Json:
            portal, client = self._opened()
            return dict(portal.call(request, client).model_dump(mode="json", by_alias=True))

        try:
            # In an empty context, or the client's own tasks would count as branches of the calling agent.
            return Context().run(send)
        except Exception as error:
            if self._open is None or self._is_lost(error):
                self.close()
            raise Unreachable(f"The MCP server {self.name} failed: {self._cause(error)}") from error

    def _is_lost(self, error: Exception) -> bool:
        code = getattr(getattr(error, "error", None), "code", None)
        if code == _TIMED_OUT_IN_VERSION_1:
            return bool(self._address.url)
        return code in _LOST or type(error).__name__ == "SessionNotFoundError"

    def _opened(self) -> tuple[BlockingPortal, Any]:
        with self._lock:
            if self._open is None:
                portal = self._stack.enter_context(start_blocking_portal())
                client = self._stack.enter_context(portal.wrap_async_context_manager(self._client()))
                self._open = portal, client
            return self._open

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        library: Any = mcp
        async with AsyncExitStack() as stack:
            transport = await self._over_http(stack) if self._address.url else self._over_stdio()
            if hasattr(library, "Client"):
                client = library.Client(transport, read_timeout_seconds=self._timeout)
                server = (await stack.enter_async_context(client)).server_info
            else:
                reader, writer, *_ = await stack.enter_async_context(transport)
                client = library.ClientSession(reader, writer, timedelta(seconds=self._timeout))
                await stack.enter_async_context(client)
                server = (await client.initialize()).serverInfo
            self.name = server.name if server else self.name
            yield client

    def _over_stdio(self) -> Any:
        program, *arguments = self._address.command
        env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | dict(self._address.env)
        return mcp.stdio_client(
            mcp.StdioServerParameters(command=program, args=arguments, env=env), self._log
        )

    async def _over_http(self, stack: AsyncExitStack) -> Any:
        module: Any = streamable_http
        url, headers = self._address.url, dict(self._address.headers)
        if not hasattr(module, "streamable_http_client"):
            return module.streamablehttp_client(url, headers, timedelta(seconds=self._timeout))
        httpx = getattr(module, "httpx2", None) or module.httpx
        client = await stack.enter_async_context(httpx.AsyncClient(headers=headers, timeout=self._timeout))
        taken = inspect.signature(module.streamable_http_client).parameters
        options = dict.fromkeys(taken.keys() & {"keep_open_on_network_error"}, True)
        return module.streamable_http_client(url, http_client=client, **options)

    def _cause(self, error: BaseException) -> str:
        while hasattr(error, "exceptions"):
            error = error.exceptions[0]
        cause = f"{(str(error) or type(error).__name__).removesuffix('.')}."
        if self._open is not None:
            return cause
        self._log.seek(0)
        printed = self._log.read().strip()[-_SHOWN_OF_LOG:]
        self._log.truncate(0)
        return f"{cause} It printed:\n{printed}" if printed else cause


@functools.cache
def connect(address: Address, timeout: float) -> Connection:
    """One for each server, however often a program names it."""
    return Connection(address, timeout)


os.register_at_fork(after_in_child=connect.cache_clear)
