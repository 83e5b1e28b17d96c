"""Answers the system calls that a sandbox's filter holds for a look.

A filter cannot follow a pointer, and a process can change what one points to after a check. So a call with
a path or an address is never let through: the supervisor makes it itself, on its own copy of the arguments.
"""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ipaddress import IPv6Address
from typing import NoReturn

from optimizer.sandbox import processes
from optimizer.sandbox.linux import held, namespaces, seccomp
from optimizer.sandbox.linux.landlock import libc, syscall
from optimizer.sandbox.policy import PROCESSES, THIS_MACHINE, Policy, inside

_RECEIVE = 0xC0502100
_LONGEST_ADDRESS = 128
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _SA_RESTART = -100, 0x100, 0x10000000


def _int(word: int) -> int:
    return (word + (1 << 31)) % (1 << 32) - (1 << 31)


def peek(pid: int, address: int, size: int) -> bytes:
    fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(fd, size, address)
    finally:
        os.close(fd)


def borrow_socket(pid: int, fd: int) -> socket.socket:
    """The very socket that a thread of another process holds."""
    process = os.pidfd_open(int(processes.status(pid).get("Tgid", pid)))
    try:
        borrowed = syscall(seccomp.numbers()["pidfd_getfd"], process, fd, 0)
    finally:
        os.close(process)
    try:
        return socket.socket(fileno=borrowed)
    except OSError:
        os.close(borrowed)
        raise


def _internet(address: bytes) -> tuple[str, int]:
    family, port = struct.unpack_from("=H", address)[0], int.from_bytes(address[2:4], "big")
    if family == socket.AF_INET:
        return socket.inet_ntoa(address[4:8]), port
    if family == socket.AF_INET6:
        six = IPv6Address(address[8:24])
        return str(six.ipv4_mapped or six), port
    raise OSError(errno.EACCES, "not TCP")


class _HandedOver(Exception):
    """Another process answers this call."""


class Supervisor:
    def __init__(
        self,
        listener: int,
        pid: int,
        layers: Sequence[Policy],
        *,
        own_network: bool = False,
        dialer: socket.socket | None = None,
    ) -> None:
        """`dialer` is the line to whoever serves connections that are not for the gateway."""
        self._own_network, self._dialer = own_network, dialer
        if dialer:
            dialer.setblocking(False)
        self.listener, self._root, self._layers = listener, pid, layers
        self._names = {number: name for name, number in seccomp.numbers().items()}
        self._tasks = 1
        self._has_gateway = all(layer.gateway for layer in layers)
        self._listening: set[tuple[str, int]] = set()

    def answer(self) -> None:
        """Serve one waiting call."""
        notice = bytearray(80)
        try:
            fcntl.ioctl(self.listener, _RECEIVE, notice)
        except OSError:  # Its process died first.
            return
        key, pid, _, number, _, _, *arguments = struct.unpack("=QIIiIQ6Q", notice)
        error, proceed = 0, False
        try:
            proceed = self._serve(self._names[number], key, pid, arguments)
        except _HandedOver:
            return
        except OSError as refusal:
            error = refusal.errno or errno.EPERM
        except (ValueError, OverflowError, struct.error):
            error = errno.EINVAL
        held.end(self.listener, key, error, proceed)

    def _serve(self, name: str, key: int, pid: int, arguments: list[int]) -> bool:
        """Make the call, refuse it by raising, or return True to let the kernel make it."""
        if name in ("connect", "bind"):
            address = peek(pid, arguments[1], min(arguments[2] % (1 << 32), _LONGEST_ADDRESS))
            if name == "bind":
                self._bind(pid, _int(arguments[0]), address)
            elif self._has_gateway and not self._is_own_service(*_internet(address)):
                self._connect(key, pid, _int(arguments[0]), address)
            else:
                self._connect_within(pid, _int(arguments[0]), address)
            return False
        if name == "listen":
            self._listen(key, pid, _int(arguments[0]), _int(arguments[1]))
            return False
        if name in seccomp.METADATA:
            self._change(name, pid, arguments)
            return False
        if name in seccomp.SIGNALS:
            self._check_signal(pid, _int(arguments[0]))
        elif name == "rt_sigaction":
            self._restart_after(pid, arguments[1])
        else:
            self._count_task()
        return True

    def _count_task(self) -> None:
        # RLIMIT_NPROC would count all the user's processes, and exempts root.
        if self._tasks >= PROCESSES:
            self._tasks = sum(len(processes.threads(each)) for each in processes.tree(self._root))
            if self._tasks >= PROCESSES:
                raise OSError(errno.EAGAIN, "too many processes")
        self._tasks += 1

    def _restart_after(self, pid: int, action: int) -> None:
        # SIGCHLD can interrupt a fork while it waits here. A shell does not expect that, so have it restart.
        if action:
            with suppress(OSError), open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
                handler, flags = struct.unpack("=QQ", os.pread(memory.fileno(), 16, action))
                if handler > 1:
                    os.pwrite(memory.fileno(), struct.pack("=Q", flags | _SA_RESTART), action + 8)

    def _check_signal(self, pid: int, target: int) -> None:
        target = abs(target) or os.getpgid(pid)
        if not any(target in processes.threads(each) for each in processes.tree(self._root)):
            raise OSError(errno.EPERM if os.path.exists(f"/proc/{target}") else errno.ESRCH, "outside")

    def _bind(self, pid: int, fd: int, address: bytes) -> None:
        """With no network of its own this does nothing: libraries bind to probe, and `listen` is refused."""
        _internet(address)  # A Unix socket's path would be made with this process's rights.
        if self._own_network:
            with self._own_socket(pid, fd) as own:
                syscall(seccomp.numbers()["bind"], own.fileno(), address, len(address))

    def _listen(self, key: int, pid: int, fd: int, backlog: int) -> None:
        if not self._own_network:
            self._hand_over(held.HeldCall(self.listener, key, "listen", fd, 0, "", 0))
        with self._own_socket(pid, fd) as own:
            own.listen(backlog)
            if self._has_gateway:
                self._listening.add(place := own.getsockname()[:2])
                self._hand_over(held.HeldCall(self.listener, key, "listen", fd, 0, *place))

    def _is_own_service(self, host: str, port: int) -> bool:
        return self._layers[-1].gateway != (host, port) and any(
            port == own_port and host in (own_host, *THIS_MACHINE) for own_host, own_port in self._listening
        )

    def _hand_over(self, call: held.HeldCall) -> NoReturn:
        if self._dialer is None:
            raise OSError(errno.EACCES, "not the gateway")
        call.hand_over(self._dialer)
        raise _HandedOver

    def _connect(self, key: int, pid: int, fd: int, address: bytes) -> None:
        wanted = _internet(address)
        with open(f"/proc/{pid}/fdinfo/{fd}", "rb", buffering=0) as file:
            flags = int(file.read().split()[3], 8)
        call = held.HeldCall(self.listener, key, "connect", fd, flags, *wanted)
        if any(layer.gateway != wanted for layer in self._layers):
            self._hand_over(call)
        with socket.socket() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(False)
            error = connection.connect_ex(wanted)
            call.swap_in(connection)
        if error and (error != errno.EINPROGRESS or flags & os.O_NONBLOCK):
            raise OSError(error, os.strerror(error))

    def _own_socket(self, pid: int, fd: int) -> socket.socket:
        """A sandbox may have been passed a socket that was made outside its network."""
        with borrow_socket(pid, fd) as borrowed:
            if not namespaces.is_apart(borrowed):
                raise OSError(errno.EACCES, "outside")
            return socket.socket(fileno=borrowed.detach())

    def _connect_within(self, pid: int, fd: int, address: bytes) -> None:
        """In a network of its own any address is safe, but for the path of a Unix socket."""
        with ExitStack() as stack:
            own = stack.enter_context(self._own_socket(pid, fd)).fileno()
            path = address[2:].partition(b"\0")[0]
            if path and struct.unpack_from("=H", address)[0] == socket.AF_UNIX:
                file = os.open(os.path.join(b"/proc/%d/cwd" % pid, path), os.O_PATH)
                stack.callback(os.close, file)
                address = address[:2] + self._writable(file).encode()
            blocking = os.get_blocking(own)
            os.set_blocking(own, False)  # This process serves every sandbox, and may wait for none.
            stack.callback(os.set_blocking, own, blocking)
            try:
                syscall(seccomp.numbers()["connect"], own, address, len(address))
            except BlockingIOError as pending:
                if not blocking or pending.errno != errno.EINPROGRESS:
                    raise
                with suppress(BlockingIOError):  # On loopback, asking again tells how it ended.
                    syscall(seccomp.numbers()["connect"], own, address, len(address))

    def _writable(self, fd: int) -> str:
        """A path to exactly this open file, which must lie where the sandbox may write."""
        path = f"/proc/self/fd/{fd}"
        real = os.readlink(path)
        if not all(inside(real, layer.write) for layer in self._layers):
            raise OSError(errno.EACCES, "outside")
        return path

    def _change(self, name: str, pid: int, arguments: list[int]) -> None:
        """Change the mode or times of a file in a folder that the sandbox may write."""
        if name in ("fchmod", "fchown"):
            folder, pointer, rest = _int(arguments[0]), 0, arguments[1:]
        elif name.endswith("at"):
            folder, pointer, rest = _int(arguments[0]), arguments[1], arguments[2:]
        else:
            folder, pointer, rest = _AT_FDCWD, arguments[0], arguments[1:]
        flags = {"utimensat": rest[1], "fchownat": rest[2], "lchown": _AT_SYMLINK_NOFOLLOW}.get(name, 0)
        path = peek(pid, pointer, 4096).partition(b"\0")[0] if pointer else b""
        with ExitStack() as stack:
            fd = os.open(f"/proc/{pid}/" + ("cwd" if folder == _AT_FDCWD else f"fd/{folder}"), os.O_PATH)
            stack.callback(os.close, fd)
            if path:
                if path.startswith(b"/proc/self/"):
                    path = path.replace(b"self", b"%d" % pid, 1)
                follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
                fd = os.open(path, os.O_PATH | follow, dir_fd=fd)
                stack.callback(os.close, fd)
            file = self._writable(fd)
            if "chmod" in name:
                os.chmod(file, rest[0] & 0o1777)
            elif name == "utimensat":
                times = peek(pid, rest[0], 32) if rest[0] else None
                syscall(seccomp.numbers()[name], _AT_FDCWD, file.encode(), times, 0)
            elif "utime" in name:
                times = peek(pid, rest[0], 16 if name == "utime" else 32) if rest[0] else None
                syscall(seccomp.numbers()[name], file.encode(), times)
            # A change of owner succeeds and does nothing: there is only one user here.


def adopt_orphans() -> None:
    libc.prctl(seccomp.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
