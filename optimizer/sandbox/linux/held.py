"""A system call that the filter holds until someone with the sandbox's listener answers it."""

import fcntl
import json
import os
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

_SEND, _ADD_FD = 0xC0182101, 0x40182103
_AT_THAT_NUMBER = 1
_LONGEST_MESSAGE = 256


def end(listener: int, key: int, error: int, proceed: bool = False) -> None:
    """Let the call fail with `error`, succeed if that is 0, or `proceed` to the kernel."""
    with suppress(OSError):  # Its process died first.
        _tell(listener, _SEND, struct.pack("=QqiI", key, 0, -error, proceed))


def _tell(listener: int, request: int, data: bytes) -> None:
    while True:
        with suppress(InterruptedError):  # Python does not retry an ioctl when another child ends.
            fcntl.ioctl(listener, request, data)
            return


class HeldCall(NamedTuple):
    """A `connect` or a `listen`, which the owner of the rollout answers."""

    listener: int
    key: int
    name: str
    fd: int
    """The socket's number in the sandbox, and `flags` are those that it was opened with."""
    flags: int
    address: str
    port: int

    def swap_in(self, connection: socket.socket) -> None:
        """Put `connection` in the place of the sandbox's socket."""
        connection.setblocking(not self.flags & os.O_NONBLOCK)
        fields = (self.key, _AT_THAT_NUMBER, connection.fileno(), self.fd, self.flags & os.O_CLOEXEC)
        _tell(self.listener, _ADD_FD, struct.pack("=QIIII", *fields))

    def end(self, error: int) -> None:
        end(self.listener, self.key, error)

    def hand_over(self, line: socket.socket) -> None:
        socket.send_fds(line, [json.dumps(self[1:]).encode()], [self.listener])

    @classmethod
    def receive(cls, line: socket.socket) -> "HeldCall | None":
        """None once the supervisor has gone. The caller closes the listener."""
        message, listeners, _, _ = socket.recv_fds(line, _LONGEST_MESSAGE, 1)
        return cls(listeners[0], *json.loads(message)) if listeners else None
