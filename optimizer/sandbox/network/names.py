"""A sandbox's view of host names.

It has no DNS, since a query can carry data out. So each name gets a stand-in address, which turns
back into the name when the sandbox connects to it. The gateway looks up the real one, if it is declared.
"""

import re
import socket
import struct
import threading
from contextlib import suppress
from ipaddress import IPv4Address, ip_address
from pathlib import Path

DNS_PORT = 53
_FIRST_STAND_IN = IPv4Address("127.99.0.1")
_MOST_STAND_INS = 4096
_HOST_NAME = re.compile(r"[a-z0-9_.-]+")
_HEADER = struct.Struct("!HHHHHH")
_ANSWERED, _NO_SUCH_NAME = 0x8180, 0x8183
_TYPE_A = b"\0\1"
_RECORD = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4)
"""The name that was asked for, type A, the internet class, no lifetime, and an address's length."""


class Names:
    def __init__(self) -> None:
        self._stand_ins: dict[str, IPv4Address] = {}
        self._lock = threading.Lock()

    def of(self, address: str) -> list[str]:
        """The hosts that a connection to this address may be meant for."""
        with self._lock:
            names = [name for name, stand_in in self._stand_ins.items() if str(stand_in) == address]
        return names or [address, *_listed(address)]

    def serve(self, line: socket.socket) -> None:
        """Answer DNS over TCP, until the sandbox hangs up or asks nonsense."""
        with line, line.makefile("rb") as queries, suppress(OSError, IndexError, struct.error):
            while length := queries.read(2):
                reply = self._reply(queries.read(int.from_bytes(length)))
                line.sendall(len(reply).to_bytes(2) + reply)

    def _reply(self, query: bytes) -> bytes:
        number = _HEADER.unpack_from(query)[0]
        labels, at = [], _HEADER.size
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode("latin-1").lower())
            at += 1 + size
        question = query[_HEADER.size : at + 5]
        if query[at + 1 : at + 3] != _TYPE_A:
            return _HEADER.pack(number, _ANSWERED, 1, 0, 0, 0) + question
        if (stand_in := self._stand_in(".".join(labels))) is None:
            return _HEADER.pack(number, _NO_SUCH_NAME, 1, 0, 0, 0) + question
        return _HEADER.pack(number, _ANSWERED, 1, 1, 0, 0) + question + _RECORD + stand_in.packed

    def _stand_in(self, name: str) -> IPv4Address | None:
        with self._lock:
            has_room = len(self._stand_ins) < _MOST_STAND_INS
            if has_room and _HOST_NAME.fullmatch(name):
                self._stand_ins.setdefault(name, _FIRST_STAND_IN + len(self._stand_ins))
            return self._stand_ins.get(name)


def _listed(address: str) -> list[str]:
    """The names that /etc/hosts gives an address. A sandbox reads that file, and asks no DNS for them."""
    names = []
    with suppress(OSError):
        for line in Path("/etc/hosts").read_text(errors="replace").lower().splitlines():
            words = line.partition("#")[0].split()
            with suppress(ValueError):
                if words and ip_address(words[0]) == ip_address(address):
                    names += words[1:]
    return names
