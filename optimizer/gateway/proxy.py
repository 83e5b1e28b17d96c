"""An HTTP proxy to the hosts that a program declares, and to no others."""

import contextlib
import socket
import threading
from collections.abc import Sequence
from urllib.parse import urlsplit

from optimizer.core.errors import UsageError
from optimizer.gateway.session import Session
from optimizer.gateway.wire import Exchange

_HOP_BY_HOP = {
    "connection", "content-length", "expect", "host", "keep-alive", "proxy-authorization",
    "proxy-connection", "te", "transfer-encoding", "upgrade",
}  # fmt: skip
_TEXT = {"Content-Type": "text/plain; charset=utf-8"}


def address(text: str) -> tuple[str, int | None]:
    """The host and port of a URL or a HOST:PORT. Raises ValueError."""
    parts = urlsplit(text if "://" in text else f"//{text}")
    if not parts.hostname or not parts.hostname.isprintable() or " " in parts.hostname:
        raise ValueError(f"{text!r} names no host")
    return parts.hostname.rstrip("."), parts.port


class Proxy:
    def __init__(self, hosts: Sequence[str]) -> None:
        self._allowed = []
        for host in hosts:
            try:
                self._allowed.append(address(host))
            except ValueError:
                raise UsageError(
                    f'Access(hosts=...) holds "{host}". Write a host as "example.com", "*.example.com" '
                    'or "example.com:8080".'
                ) from None

    def allows(self, host: str, port: int) -> bool:
        return any(
            only in (None, port) and (name == host or (name.startswith("*.") and host.endswith(name[1:])))
            for name, only in self._allowed
        )

    def relay(self, exchange: Exchange, session: Session, body: bytes) -> None:
        tunnel = exchange.command == "CONNECT"
        if not tunnel and not exchange.path.startswith("http://"):
            raise ValueError("the proxy reaches https addresses by CONNECT")
        host, port = address(exchange.path)
        port = port or (443 if tunnel else 80)
        exchange.close_connection = True
        if not self.allows(host, port):
            denial = (
                f"The program may not reach {host}:{port}. To allow it, add "
                f'`access = Access(hosts=["{host}"])` to the program.'
            )
            if denial not in session.denials and len(session.denials) < 20:
                session.denials.append(denial)
            # Of a refused CONNECT, clients show only the status line.
            exchange.reply(403, denial.encode(), _TEXT, reason=denial)
            return
        try:
            remote = socket.create_connection((host, port), timeout=30)
        except OSError as error:
            problem = f"{host}:{port} cannot be reached: {error}"
            exchange.reply(502, problem.encode(), _TEXT, reason=problem)
            return
        with remote:
            remote.settimeout(None)
            session.tunnels.add(remote)
            try:
                if session.ended.is_set():
                    return
                if tunnel:
                    exchange.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                    _both_ways(exchange, remote)
                else:
                    remote.sendall(_request(exchange, body))
                    _pass_back(remote, exchange)
            finally:
                session.tunnels.discard(remote)


def _request(exchange: Exchange, body: bytes) -> bytes:
    parts = urlsplit(exchange.path)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    lines = [f"{exchange.command} {target} HTTP/1.1", f"Host: {parts.netloc.rpartition('@')[2]}"]
    lines += [
        f"{name}: {value}" for name, value in exchange.headers.items() if name.lower() not in _HOP_BY_HOP
    ]
    if body or exchange.command in ("POST", "PUT", "PATCH"):
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "Connection: close", "", ""]).encode("latin-1") + body


def _pass_back(remote: socket.socket, exchange: Exchange) -> None:
    """Passes the response on, telling the client that this connection ends with it."""
    with remote.makefile("rb") as response:
        exchange.wfile.write(response.readline(65536) + b"Connection: close\r\n")
        while data := response.read1(65536):
            exchange.wfile.write(data)


def _both_ways(exchange: Exchange, remote: socket.socket) -> None:
    def outward() -> None:
        with contextlib.suppress(OSError):
            while data := exchange.rfile.read1(65536):
                remote.sendall(data)
            remote.shutdown(socket.SHUT_WR)

    thread = threading.Thread(target=outward, name="tunnel", daemon=True)
    thread.start()
    try:
        while data := remote.recv(65536):
            exchange.wfile.write(data)
    finally:
        for end in (exchange.connection, remote):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        thread.join()
