"""Confine a process with whatever this system offers, and say what that is."""

import ctypes
import os
import resource
import signal
import socket
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from optimizer.core.errors import UsageError
from optimizer.sandbox import macos
from optimizer.sandbox.linux import landlock, namespaces, seccomp, supervisor
from optimizer.sandbox.policy import FILE_SIZE, MEMORY, OTHERWISE, Policy, inside

LINUX = sys.platform == "linux"
_CAP_DAC_OVERRIDE = 2


class Jail:
    """Prepared once, before forking. Each child then calls `enter`."""

    def __init__(self, read: Sequence[str]) -> None:
        self._read = read
        self.supervised = self._isolates = False
        self.enforced: tuple[str, ...] = macos.ENFORCED
        if LINUX:
            self._prepare_linux()
            self._rules = landlock.shared_rules(read)
        else:
            macos.prepare()

    def allow(self, read: Sequence[str]) -> None:
        """Let every later child read these too."""
        self._read = [*self._read, *read]
        if LINUX and read:
            self._rules += landlock.shared_rules(read)

    def _prepare_linux(self) -> None:
        abi = landlock.abi()
        if not abi:
            raise UsageError(
                "No sandbox can start: this kernel offers no Landlock. Use Linux 5.13 or later with landlock "
                f"in its lsm= list; in a container, use a runtime that allows Landlock's calls. {OTHERWISE}"
            )
        if not seccomp.numbers():
            raise UsageError(f"No sandbox can start: it needs 64-bit x86 or ARM. {OTHERWISE}")
        self.supervised = _can_filter(supervised=True)
        if not self.supervised and not (abi >= 4 and _can_filter(supervised=False)):
            raise UsageError(
                "No sandbox can start: this system refuses a seccomp filter with a supervisor, so the "
                f"network would stay open. Use Linux 6.7 or later, outside any other sandbox. {OTHERWISE}"
            )
        self._isolates = self.supervised and _can_isolate()
        self._filters = {kind: seccomp.program(abi, self.supervised, kind) for kind in seccomp.NETWORKS}
        watched = ("gateway-address", "processes") if self.supervised else ("gateway-port",)
        self.enforced = (
            *(f"landlock-{abi}", "seccomp", "files", "metadata", "sockets", *watched),
            *("signals", "memory", "file-size", "no-survivors"),
            *(["own-loopback"] if self._isolates else []),
        )

    def has_own_network(self, layers: Sequence[Policy]) -> bool:
        return self._isolates and self._network(layers) != "none"

    def _network(self, layers: Sequence[Policy]) -> seccomp.Network:
        """A network of its own gives a sandbox no right, so the last layer alone may ask for one."""
        if all(layer.gateway for layer in layers):
            return "gateway"
        return "own" if layers[-1].loopback and self._isolates else "none"

    def enter(self, layers: Sequence[Policy]) -> list[int]:
        """Keep only the rights that all layers give.

        Returns descriptors to hold while the sandbox lives. A supervisor must serve the first.
        """
        _limit(resource.RLIMIT_CORE, 0)
        _limit(resource.RLIMIT_FSIZE, FILE_SIZE)
        if not LINUX:
            macos.enter(self._read, layers)
            return []
        _limit(resource.RLIMIT_DATA, MEMORY)
        network = self._network(layers)
        held = []
        if network == "own":
            layers = _isolate(layers)
        elif self.has_own_network(layers) and layers[-1].gateway:
            namespaces.enter(shared_memory=False)
            held.append(_reserve(layers[-1].gateway[1]))
        calls = seccomp.numbers()
        landlock.syscall(calls["prctl"], seccomp.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        for layer in layers:
            landlock.restrict(self._rules, layer, own_network=network == "own")
        # Root keeps one power, to use files that others own, and Landlock bounds that.
        header = struct.pack("=Ii", 0x20080522, 0)
        try:
            kept = _CAP_DAC_OVERRIDE if os.geteuid() == 0 else 0
            landlock.syscall(calls["capset"], header, struct.pack("=6I", kept, kept, 0, 0, 0, 0))
        except PermissionError:
            landlock.syscall(calls["capset"], header, bytes(24))
        listener = seccomp.install(self._filters[network], self.supervised)
        return [] if listener is None else [listener, *held]


def _reserve(port: int) -> int:
    """Or a service that asks for any free port could be given the gateway's, and never be reached."""
    reserved = socket.socket()
    reserved.bind(("", port))
    return reserved.detach()


def _isolate(layers: Sequence[Policy]) -> Sequence[Policy]:
    """Returns the layers, with the new /dev/shm. There is none if it would hide the sandbox's own folders."""
    shared = namespaces.SHARED_MEMORY
    hides = any(inside(path, [shared]) for path in layers[-1].write)
    namespaces.enter(shared_memory=not hides)
    return layers if hides else [layer._replace(write=(*layer.write, shared)) for layer in layers]


def lead_own_tree() -> None:
    """In a new child: leave the terminal, adopt orphans, and die with the parent."""
    os.setsid()
    if LINUX:
        supervisor.adopt_orphans()
        landlock.libc.prctl(seccomp.PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def _limit(kind: int, value: int) -> None:
    with suppress(ValueError):  # It is lower already.
        resource.setrlimit(kind, (value, value))


def _can_filter(supervised: bool) -> bool:
    """A supervisor must also be able to read the sandbox's memory."""
    code = seccomp.program(landlock.abi(), supervised, "none")

    def install() -> None:
        landlock.syscall(seccomp.numbers()["prctl"], seccomp.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        seccomp.install(code, supervised)

    def can_read(pid: int) -> bool:
        address = ctypes.cast(ctypes.c_char_p(code), ctypes.c_void_p).value or 0
        return not supervised or bool(supervisor.peek(pid, address, 1))

    return _works(install, can_read)


def _can_isolate() -> bool:
    """A supervisor must also be able to borrow the sandbox's sockets, and tell them from others."""

    def isolate() -> None:
        namespaces.enter(shared_memory=True)
        with socket.socket() as own:
            os.dup2(own.fileno(), 0)

    def can_borrow(pid: int) -> bool:
        with supervisor.borrow_socket(pid, 0) as borrowed:
            return namespaces.is_apart(borrowed)

    return _works(isolate, can_borrow)


def _works(in_child: Callable[[], None], in_parent: Callable[[int], bool]) -> bool:
    """Try something in a child, and then look at that child."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            in_child()
            os.write(writer, b"y")
            os.read(os.pipe()[0], 1)
        finally:
            os._exit(0)
    os.close(writer)
    try:
        return os.read(reader, 1) == b"y" and in_parent(pid)
    except OSError:
        return False
    finally:
        os.close(reader)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
