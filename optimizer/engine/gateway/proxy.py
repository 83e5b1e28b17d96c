"""An HTTP proxy to the hosts that a program declares, and to no others."""

import base64
import contextlib
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from optimizer.core.values import Credentials
from optimizer.engine.gateway.session import Session
from optimizer.engine.gateway.wire import Exchange, Listener
from optimizer.sandbox.network.dialer import PLAIN_TCP, read_status
from optimizer.sandbox.network.hosts import Hosts
from optimizer.sandbox.network.hosts import address as address

_PORTS = {"http": 80, "https": 443}
_CONNECT_SECONDS = 30
_HOP_BY_HOP = {
    "connection", "content-length", "expect", "host", "keep-alive", "proxy-authorization",
    "proxy-connection", "te", "transfer-encoding", "upgrade",
}  # fmt: skip
_TEXT = {"Content-Type": "text/plain; charset=utf-8"}


class Proxy(Hosts):
    def relay(self, exchange: Exchange, session: Session, body: bytes) -> None:
        tunnel = exchange.command == "CONNECT"
        if not tunnel and not exchange.path.startswith("http://"):
            raise ValueError("the proxy reaches https addresses by CONNECT")
        host, port = address(exchange.path)
        scheme = "https" if tunnel else "http"
        port = port or _PORTS[scheme]
        plain = tunnel and PLAIN_TCP in exchange.headers
        exchange.close_connection = True
        if not (port in self.tcp_ports(host) if plain else self.allows(host, port)):
            denial = (
                f"The program may not reach {host}:{port}. To allow it, add "
                f'`access = Access(hosts=["{host}"])` to the program.'
            )
            if denial not in session.denials and len(session.denials) < 20:
                session.denials.append(denial)
            # Of a refused CONNECT, clients show only the status line.
            exchange.reply(403, denial.encode(), _TEXT, reason=denial)
            return
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        via = None if plain else _users_proxy(scheme, target)  # A database driver would not use it either.
        try:
            remote = _through(via, target if tunnel else None) if via else _connect(host, port)
        except OSError as error:
            route = " through your own proxy" if via else ""
            problem = f"{target} cannot be reached{route}: {error}"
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
                    remote.sendall(_request(exchange, body, via))
                    _pass_back(remote, exchange)
            finally:
                session.tunnels.discard(remote)


@contextlib.contextmanager
def proxy_only(hosts: Sequence[str]) -> Iterator[Credentials]:
    """A gateway that leads to the declared hosts and to no model, for while a program is imported."""
    proxy, token = Proxy(hosts), secrets.token_hex(20)

    def answer(exchange: Exchange) -> None:
        exchange.close_connection = True
        login = exchange.headers.get("Proxy-Authorization", "")
        if exchange.path.startswith("/"):
            return  # To a model's client, this is an endpoint that cannot be reached.
        if secrets.compare_digest(login.encode(), _login("rollout", token).encode()):
            with contextlib.suppress(ValueError):
                proxy.relay(exchange, session, exchange.body())
        else:
            exchange.reply(407, b"", {"Proxy-Authenticate": 'Basic realm="gateway"'})

    listener = Listener(answer)
    session = Session(Credentials(f"http://127.0.0.1:{listener.port}/v1", token), seed=0)
    try:
        yield session.credentials
    finally:
        session.end()
        listener.close()


def _users_proxy(scheme: str, target: str) -> SplitResult | None:
    proxies = getproxies()
    url = proxies.get(scheme) or proxies.get("all")
    if not url or proxy_bypass(target):
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


def _connect(host: str | None, port: int) -> socket.socket:
    remote = socket.create_connection((host, port), timeout=_CONNECT_SECONDS)
    remote.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return remote


def _through(proxy: SplitResult, target: str | None) -> socket.socket:
    """A connection to the user's proxy, and with a `target` a tunnel through it."""
    try:
        port = proxy.port or _PORTS["http"]
    except ValueError:  # Its message may quote a password.
        raise OSError("the proxy's address has no valid port. Percent-encode any password in it") from None
    if proxy.scheme != "http":
        raise OSError(f"the proxy is {proxy.scheme}://. Name an http:// one, or add this host to NO_PROXY")
    with contextlib.ExitStack() as on_failure:
        remote = on_failure.enter_context(_connect(proxy.hostname, port))
        if target:
            remote.sendall(_head([f"CONNECT {target} HTTP/1.1", f"Host: {target}", *_authorization(proxy)]))
            if not (status := read_status(remote)).startswith("2"):
                raise OSError(f"it answered {status or 'nothing'}")
        on_failure.pop_all()
    return remote


def _login(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _authorization(proxy: SplitResult | None) -> list[str]:
    if proxy is None or proxy.username is None:
        return []
    return [f"Proxy-Authorization: {_login(unquote(proxy.username), unquote(proxy.password or ''))}"]


def _head(lines: list[str]) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def _request(exchange: Exchange, body: bytes, via: SplitResult | None) -> bytes:
    parts = urlsplit(exchange.path)
    host = parts.netloc.rpartition("@")[2]
    target = (
        (f"http://{host}" if via else "") + (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    )
    lines = [f"{exchange.command} {target} HTTP/1.1", f"Host: {host}", *_authorization(via)]
    lines += [
        f"{name}: {value}" for name, value in exchange.headers.items() if name.lower() not in _HOP_BY_HOP
    ]
    if body or exchange.command in ("POST", "PUT", "PATCH"):
        lines.append(f"Content-Length: {len(body)}")
    return _head([*lines, "Connection: close"]) + body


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
