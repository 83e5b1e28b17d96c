"""An HTTP proxy to the hosts that a program declares, and to no others."""

import asyncio
import base64
import secrets
from asyncio import StreamReader, StreamWriter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import h11

from optimizer.core.values import Credentials
from optimizer.engine.gateway.session import Session
from optimizer.engine.models import loop
from optimizer.sandbox.network.dialer import PLAIN_TCP
from optimizer.sandbox.network.hosts import Hosts, authority, refusal
from optimizer.sandbox.network.hosts import address as address

_PORTS = {"http": 80, "https": 443}
_CONNECT_SECONDS = 30
_MOST_DENIALS = 20
_PIECE = 65536
_END_OF_HEAD = b"\r\n\r\n"
_HOP_BY_HOP = {
    b"connection", b"expect", b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te",
    b"upgrade",
}  # fmt: skip


class _Refusal(Exception):
    """Its arguments are a status and a sentence."""


class Proxy:
    def __init__(self, hosts: Sequence[str], sessions: Mapping[str, Session]) -> None:
        """`sessions` are by their tokens."""
        self._hosts = Hosts(hosts)
        self._sessions = sessions

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        """One connection, which ends with its first request. Either end may go away at any time."""
        with closing(writer), suppress(OSError, EOFError, asyncio.CancelledError):
            try:
                await self._relay(reader, writer)
            except _Refusal as refused:
                writer.write(_response(*refused.args))
            except (ValueError, h11.ProtocolError, asyncio.LimitOverrunError) as error:
                writer.write(_response(400, f"The request is malformed: {error}."))
            writer.write_eof()
            while await reader.read(_PIECE):  # To close with a body unread would reset the connection.
                pass

    async def _relay(self, reader: StreamReader, writer: StreamWriter) -> None:
        head = await reader.readuntil(_END_OF_HEAD)
        tunnel = head.startswith(b"CONNECT ")
        client = h11.Connection(h11.SERVER)
        # Not every client sends a Host with CONNECT, as HTTP/1.1 demands.
        client.receive_data(head.replace(b"HTTP/1.1", b"HTTP/1.0", 1) if tunnel else head)
        request = client.next_event()
        assert isinstance(request, h11.Request)
        url, headers = request.target.decode(), dict(request.headers)
        if url.startswith("/"):
            return  # With no gateway behind it, this is to a model's client an endpoint that does not answer.
        if not tunnel and not url.startswith("http://"):
            raise ValueError("the proxy reaches https addresses by CONNECT")
        scheme = "https" if tunnel else "http"
        host, port = address(url)
        port = port or _PORTS[scheme]
        if not tunnel and (host, port) == writer.get_extra_info("sockname"):
            via = None  # A client that is told of a proxy may send even its model calls through it.
        else:
            plain = tunnel and PLAIN_TCP.lower().encode() in headers
            self._admit(headers.get(b"proxy-authorization", b""), host, port, plain)
            via = None if plain else _users_proxy(scheme, host, port)  # A database driver would use none.
        from_remote, to_remote = await _connect(host, port, via, tunnel)
        with closing(to_remote):
            if tunnel:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                await _send_on(request, via, client, reader, writer, to_remote)
            outward = asyncio.create_task(_copy(reader, to_remote, only_its_end=not tunnel))
            try:
                if not tunnel and (status := await from_remote.readline()):
                    writer.write(status + b"Connection: close\r\n")
                await _copy(from_remote, writer)
            finally:
                outward.cancel()
                await asyncio.wait([outward])

    def _admit(self, login: bytes, host: str, port: int, plain: bool) -> None:
        """Raises _Refusal, or ties this connection's life to its session's."""
        token = base64.b64decode(login.rpartition(b" ")[2]).decode().rpartition(":")[2]
        session = self._sessions.get(token)
        if session is None:
            raise _Refusal(407, "This is not the token of a running rollout.")
        if not (port in self._hosts.tcp_ports(host) if plain else self._hosts.allows(host, port)):
            if (host, port) not in session.denials and len(session.denials) < _MOST_DENIALS:
                session.denials.append((host, port))
            raise _Refusal(403, refusal(host, port, host))
        session.end_with_it(asyncio.current_task())


@contextmanager
def proxy_only(hosts: Sequence[str]) -> Iterator[Credentials]:
    """A gateway that leads to the declared hosts and to no model, for while a program is imported."""
    sessions: dict[str, Session] = {}
    server = loop.run(asyncio.start_server(Proxy(hosts, sessions).serve, "127.0.0.1", 0))
    credentials = Credentials(
        f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", secrets.token_hex(20)
    )
    sessions[credentials.token] = Session(credentials, seed=0)
    try:
        yield credentials
    finally:
        sessions.pop(credentials.token).end()
        server.get_loop().call_soon_threadsafe(server.close)


def _response(status: int, sentence: str) -> bytes:
    """Of a refused CONNECT, clients show only the status line, so the sentence stands there too."""
    body = sentence.encode()
    lines = [
        f"HTTP/1.1 {status} {' '.join(sentence.split())}",
        "Content-Type: text/plain; charset=utf-8",
        f"Content-Length: {len(body)}",
        'Proxy-Authenticate: Basic realm="gateway"',
        "Connection: close",
    ]
    return "\r\n".join(lines).encode("latin-1", "replace") + _END_OF_HEAD + body


def _users_proxy(scheme: str, host: str, port: int) -> SplitResult | None:
    proxies = getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    if not url or proxy_bypass(authority(host, port)):
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


async def _connect(
    host: str, port: int, via: SplitResult | None, tunnel: bool
) -> tuple[StreamReader, StreamWriter]:
    target = authority(host, port)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await (
                _through(via, target if tunnel else None) if via else asyncio.open_connection(host, port)
            )
    except (OSError, EOFError) as error:
        route = " through your own proxy" if via else ""
        raise _Refusal(502, f"{target} cannot be reached{route}: {str(error) or 'timed out'}") from None


async def _through(proxy: SplitResult, target: str | None) -> tuple[StreamReader, StreamWriter]:
    """A connection to the user's proxy, and with a `target` a tunnel through it."""
    try:
        port = proxy.port or _PORTS["http"]
    except ValueError:  # Its message may quote a password.
        raise OSError("the proxy's address has no valid port. Percent-encode any password in it") from None
    if proxy.scheme != "http":
        raise OSError(f"the proxy is {proxy.scheme}://. Name an http:// one, or add this host to NO_PROXY")
    reader, writer = await asyncio.open_connection(proxy.hostname, port)
    if target:
        request = h11.Request(method="CONNECT", target=target, headers=[("Host", target), *_login(proxy)])
        writer.write(h11.Connection(h11.CLIENT).send(request))
        head = await reader.readuntil(_END_OF_HEAD)
        status = head.decode("latin-1").partition("\r\n")[0].partition(" ")[2]
        if not status.startswith("2"):
            writer.close()
            raise OSError(f"it answered {status}")
    return reader, writer


def _login(proxy: SplitResult | None) -> list[tuple[str, str]]:
    if proxy is None or proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [("Proxy-Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")]


async def _send_on(
    request: h11.Request,
    via: SplitResult | None,
    client: h11.Connection,
    reader: StreamReader,
    writer: StreamWriter,
    to_remote: StreamWriter,
) -> None:
    """This request and its body, and nothing that follows: the user's proxy would take that anywhere."""
    url = urlsplit(request.target.decode())
    host = url.netloc.rpartition("@")[2]
    target = (f"http://{host}" if via else "") + (url.path or "/") + (f"?{url.query}" if url.query else "")
    dropped = _HOP_BY_HOP | ({b"content-length"} if b"transfer-encoding" in dict(request.headers) else set())
    kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
    added = [(name.encode(), value.encode()) for name, value in [("Host", host), *_login(via)]]
    event: object = h11.Request(
        method=request.method, target=target, headers=[*added, *kept, (b"Connection", b"close")]
    )
    if client.they_are_waiting_for_100_continue:
        writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    remote = h11.Connection(h11.CLIENT)
    while remote.our_state in (h11.IDLE, h11.SEND_BODY):
        if isinstance(event, h11.Event):
            to_remote.write(remote.send(event) or b"")
            await to_remote.drain()
        else:
            client.receive_data(await reader.read(_PIECE))
        event = client.next_event()


async def _copy(source: StreamReader, sink: StreamWriter, *, only_its_end: bool = False) -> None:
    with suppress(OSError):
        while data := await source.read(_PIECE):
            if not only_its_end:
                sink.write(data)
                await sink.drain()
    with suppress(OSError):
        sink.write_eof()
