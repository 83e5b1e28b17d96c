"""A loopback and a /dev/shm of a sandbox's own, in which servers and `multiprocessing` reach nothing else."""

import fcntl
import os
import socket
import struct
from pathlib import Path

from optimizer.sandbox.linux import seccomp
from optimizer.sandbox.linux.landlock import syscall
from optimizer.sandbox.policy import FILE_SIZE

SHARED_MEMORY = "/dev/shm"
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_RECURSIVELY_PRIVATE = 0x4000 | 0x40000
_NO_SETUID_OR_DEVICES = 2 | 4
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_NETWORK_COOKIE = 71


def enter(shared_memory: bool) -> None:
    """Move this process, which must have one thread. The caller then drops the powers that this gave it."""
    calls = seccomp.numbers()
    user, group = os.geteuid(), os.getegid()
    kinds = _NEW_NETWORK | (_NEW_MOUNTS if shared_memory else 0)
    try:
        syscall(calls["unshare"], kinds)
    except PermissionError:
        syscall(calls["unshare"], _NEW_USERS | kinds)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    if shared_memory:
        syscall(calls["mount"], None, b"/", None, _RECURSIVELY_PRIVATE, None)  # Or the next would spread out.
        size = b"size=%d" % FILE_SIZE
        syscall(calls["mount"], b"tmpfs", SHARED_MEMORY.encode(), b"tmpfs", _NO_SETUID_OR_DEVICES, size)


def is_apart(theirs: socket.socket) -> bool:
    """Whether a socket belongs to another network than this process's."""
    with socket.socket() as ours:
        cookies = {each.getsockopt(socket.SOL_SOCKET, _NETWORK_COOKIE, 8) for each in (ours, theirs)}
    return len(cookies) == 2
