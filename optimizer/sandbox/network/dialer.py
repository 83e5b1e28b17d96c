"""Plain TCP from a sandbox to a declared host and port.

The supervisor holds the sandbox's `connect` and hands it over. The dialer, in the process that owns the
rollout, opens a tunnel through the gateway and puts that in the place of the sandbox's socket. So a driver
needs no proxy settings, the fork server never learns a token, and the gateway still has the last word.
It also knows for a fact what was refused, whichever process or driver asked and whoever caught the error.
"""

import base64
import errno
import os
import socket
import sys
import threading
from collections.abc import Sequence
from urllib.parse import urlsplit

from optimizer.core.values import Credentials
from optimizer.sandbox.linux.held import HeldCall
from optimizer.sandbox.network.hosts import Hosts, authority
from optimizer.sandbox.network.names import DNS_PORT, Names
from optimizer.sandbox.policy import THIS_MACHINE

PLAIN_TCP = "X-Plain-TCP"
"""The header which tells the gateway that a tunnel is not an HTTP client's."""
_MOST_REFUSED = 20
_PATIENCE_SECONDS = 40
"""Longer than the gateway waits for a host."""


class Dialer:
    """Serves one sandbox."""

    def __init__(self, credentials: Credentials, hosts: Sequence[str]) -> None:
        self.hosts = Hosts(hosts)
        self._credentials = credentials
        self._names = Names()
        self._refused: dict[tuple[str, int], None] = {}
        self._served: set[int] = set()
        """The loopback ports on which it listened, or which it reached by another of this machine's names."""
        self.could_not_listen = False

    @property
    def refused(self) -> list[tuple[str, int]]:
        """The hosts and ports that it was kept from. To wait for a service of its own is not to be."""
        return [
            (host, port)
            for host, port in list(self._refused)
            if not (host in THIS_MACHINE and port in self._served)
        ]

    def start(self) -> socket.socket | None:
        """The line on which a supervisor hands calls over, if any can be served. Closing it ends this."""
        if sys.platform != "linux":
            return None
        here, there = socket.socketpair(type=socket.SOCK_SEQPACKET)
        threading.Thread(target=self._listen, args=(here,), name="dialer", daemon=True).start()
        return there

    def _listen(self, line: socket.socket) -> None:
        with line:
            while call := HeldCall.receive(line):
                answer = self._note_listener if call.name == "listen" else self._connect
                threading.Thread(target=answer, args=(call,), name="dial", daemon=True).start()

    def _note_listener(self, call: HeldCall) -> None:
        """It has a port if the supervisor has let it listen."""
        self._served.add(call.port)
        self.could_not_listen |= not call.port
        call.end(0 if call.port else errno.EACCES)
        os.close(call.listener)

    def _connect(self, call: HeldCall) -> None:
        queries = None
        try:
            if call.port == DNS_PORT:
                queries, connection = socket.socketpair()
            else:
                connection = self._tunnel(call.address, call.port)
            with connection:
                call.swap_in(connection)
            call.end(0)
        except OSError as error:
            call.end(error.errno or errno.ETIMEDOUT)
        finally:
            os.close(call.listener)
        if queries:
            self._names.serve(queries)

    def _tunnel(self, address: str, port: int) -> socket.socket:
        host = self._declared(address, port)
        target = authority(host, port)
        login = base64.b64encode(f"rollout:{self._credentials.token}".encode()).decode()
        plain = f"{PLAIN_TCP}: 1\r\n" if port in self.hosts.tcp_ports(host) else ""
        request = f"CONNECT {target} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n{plain}\r\n"
        gateway = urlsplit(self._credentials.url)
        with socket.create_connection((gateway.hostname, gateway.port or 80), _PATIENCE_SECONDS) as tunnel:
            tunnel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            tunnel.sendall(request.encode())
            if read_status(tunnel).split()[:1] != ["200"]:
                raise OSError(errno.ECONNREFUSED, "the gateway did not reach it")
            return tunnel.dup()

    def _declared(self, address: str, port: int) -> str:
        """HTTP clients reach this machine without the proxy, so a declaration of it needs no port."""
        if not port:  # The models' address while a program is inspected.
            raise OSError(errno.EACCES, "no port")
        names, is_local = self._names.of(address), address in THIS_MACHINE
        for name in names:
            if port in self.hosts.tcp_ports(name) or (is_local and self.hosts.allows(name, port)):
                self._served.update([port] if is_local else [])
                return name
        if len(self._refused) < _MOST_REFUSED:
            self._refused[names[0], port] = None
        # As on any loopback, so that a program can wait for its own service to start.
        raise OSError(errno.ECONNREFUSED if is_local else errno.EACCES, "not declared")


def read_status(tunnel: socket.socket) -> str:
    """The status and reason of a proxy's reply. It reads not a byte more, since a server may speak first."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := tunnel.recv(1)):
        head += byte
    return head.decode("latin-1").partition("\r\n")[0].partition(" ")[2]
