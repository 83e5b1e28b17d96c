"""Start a fork server, and talk to the children that it forks."""

import json
import os
import select
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from optimizer.core.errors import LostRollout, Stopped, UsageError
from optimizer.sandbox import folders
from optimizer.sandbox.forking import wire
from optimizer.sandbox.policy import Policy, environment
from optimizer.sandbox.python import Python, linked

if TYPE_CHECKING:
    from optimizer.sandbox.network.dialer import Dialer

_KEPT = 16 << 10
"""Bytes kept from each end of what a child prints."""
_LOST = "The sandbox's fork server ended unexpectedly."
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from optimizer.sandbox.forking.server import main; "
    "main(sys.argv[1], int(sys.argv[2]))"
)


class Child:
    """A sandboxed process. Leaving the `with` block ends it and all that it started."""

    def __init__(self, leash: socket.socket, channel: socket.socket, output: int, stop: int | None) -> None:
        self.channel = channel
        self.largest = wire.LARGEST
        """The most bytes that one of its messages may have."""
        self.status: int | None = None
        self.reason: str | None = None
        """Why the server ended it: "asked", "memory", or "unconfined" if its sandbox did not start."""
        self._leash, self._output, self._stop = leash, output, stop
        self._inbox, self._outbox = bytearray(), bytearray()
        self._head, self._tail, self._printed = b"", b"", 0
        self._poll = select.poll()
        channel.setblocking(False)
        for fd in (leash.fileno(), channel.fileno(), output, stop):
            if fd is not None:
                self._poll.register(fd, select.POLLIN)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *error: object) -> None:
        try:
            with suppress(LostRollout):
                self.end(patience=0.5 if any(error) else 30)
        finally:
            self._leash.close()
            self.channel.close()
            os.close(self._output)

    @property
    def printed(self) -> str:
        cut = self._printed - len(self._head) - len(self._tail)
        gap = f"\n[... {cut} bytes cut ...]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")

    def send(self, message: Any) -> None:
        """Never blocks: what does not fit is written while `receive` waits."""
        self._outbox += wire.encode(message)
        self._flush()

    def receive(self, seconds: float) -> dict[str, Any] | None:
        """The next message, or None once the child has ended. Raises TimeoutError or ValueError."""
        deadline = time.monotonic() + seconds
        while (message := wire.take(self._inbox, self.largest)) is None and self.status is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            ready = dict(self._poll.poll(min(left, 3600) * 1000))
            if self._stop in ready:
                raise Stopped("The run was stopped.")
            if self._output in ready:
                self._read_output()
            if ready.get(self.channel.fileno(), 0) & select.POLLOUT:
                self._flush()
            elif self.channel.fileno() in ready:
                self._read_channel()
            elif self._leash.fileno() in ready:
                self._read_leash()
        return message

    def sweep(self) -> None:
        """End every process that the child started."""
        if self.status is None:
            with suppress(OSError):
                self._leash.send(b"k")
            self._read_leash()

    def nudge(self) -> None:
        """Send the child SIGUSR2."""
        with suppress(OSError):
            self._leash.send(b"n")

    def end(self, patience: float = 30) -> None:
        if self.status is None:
            with suppress(OSError):
                self._leash.shutdown(socket.SHUT_WR)
            self._leash.settimeout(patience)
            while self.status is None:
                self._read_leash()

    def _flush(self) -> None:
        try:
            del self._outbox[: self.channel.send(self._outbox)]  # In place, as a message may be huge.
        except BlockingIOError:
            pass
        except OSError:
            self._outbox.clear()
        self._poll.register(self.channel, select.POLLIN | (select.POLLOUT if self._outbox else 0))

    def _read_channel(self) -> None:
        try:
            data = self.channel.recv(1 << 16)
        except OSError:
            data = b""
        self._inbox += data
        if not data:
            self._poll.unregister(self.channel)

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return False
        room = _KEPT - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_KEPT:]
        self._printed += len(data)
        if not data:
            with suppress(KeyError):
                self._poll.unregister(self._output)
        return bool(data)

    def _read_leash(self) -> None:
        try:
            message = wire.receive(self._leash)
        except (EOFError, OSError):
            raise LostRollout(_LOST) from None
        if "status" in message:
            self.status, self.reason = message["status"], message["reason"]
            for _ in range(32):
                if not self._read_output():
                    break


class Spawner:
    """One end of a fork server's control socket. Safe to share between threads."""

    home: str | None = None
    """A folder for temporary files that is removed even if this process is killed."""

    def __init__(self, control: socket.socket) -> None:
        self.control = control

    def spawn(
        self, job: str, policy: Policy, stop: int | None = None, dialer: "Dialer | None" = None
    ) -> Child:
        """When `stop` becomes readable, waiting on the child raises Stopped."""
        channel, far = socket.socketpair()
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        line = None
        if dialer:
            policy = policy._replace(local_ports=dialer.hosts.local_ports())
            line = dialer.start()
        try:
            fds = [far.fileno(), writer, *([line.fileno()] if line else [])]
            return Child(self._order(b"f", policy, job, fds), channel, reader, stop)
        except BaseException:
            channel.close()
            os.close(reader)
            raise
        finally:
            far.close()
            os.close(writer)
            if line:
                line.close()

    def scoped(self, policy: Policy) -> socket.socket:
        """A control socket that is safe to hand to a sandbox: its children never get more than `policy`."""
        return self._order(b"s", policy, "", [])

    def _order(self, kind: bytes, policy: Policy, job: str, fds: list[int]) -> socket.socket:
        leash, far = socket.socketpair()
        with far:
            order = wire.encode({"job": job, "policy": policy})
            if leash.send(order, socket.MSG_DONTWAIT) < len(order):
                leash.close()
                raise UsageError("The declared folders need too many sandbox rules. Declare narrower ones.")
            try:
                socket.send_fds(self.control, [kind], [far.fileno(), *fds])
            except OSError:
                leash.close()
                raise LostRollout(_LOST) from None
        return leash


class ForkServer(Spawner):
    """A fork server of this process's own. It warms in the background, and removes `home` when it ends."""

    home: str

    def __init__(
        self,
        jobs: Mapping[str, str],
        python: Python,
        *,
        load: Sequence[str] = (),
        warm: Sequence[Sequence[Any]] = (),
        modules: Sequence[str] = (),
        sandbox: bool = True,
        secret: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        console: int | None = None,
    ) -> None:
        """`jobs` names the "module:function" that each kind of child runs; those in `load` are imported at
        once, after the calls in `warm`. `modules` are packages that children may read wherever they lie.

        With a `console`, the descriptor to print to, its children share our terminal and variables.
        """
        import subprocess

        self.home = folders.make()
        attached = console is not None
        runtime = linked(python.runtime, f"{self.home}/runtime")
        lent = linked(python.lent, f"{self.home}/lent")
        path = [*runtime, *python.path, *lent]
        shown = [*runtime, *lent, *python.runtime.values(), *python.lent.values()]
        settings = {"jobs": jobs, "load": load, "warm": warm, "modules": modules, "shown": shown}
        with open(f"{self.home}/settings.json", "w") as file:
            json.dump(settings | {"sandbox": sandbox, "secret": secret, "attached": attached}, file)
        variables = (
            {**os.environ, "PYTHONHASHSEED": "0"} if attached else environment(self.home, python.executable)
        )
        self.runtime = runtime
        """The import root that shows our runtime, if its Python lacks it."""
        control, far = socket.socketpair()
        super().__init__(control)
        with far, open(f"{self.home}/log", "wb") as log:
            self.process = subprocess.Popen(
                [python.executable, "-u", "-c", _START, self.home, str(far.fileno()), *path],
                stdin=None if attached else subprocess.DEVNULL,
                stdout=console if attached else log,
                stderr=None if attached else log,
                cwd=self.home,
                env=variables | dict(env or {}),
                pass_fds=[far.fileno()],
                start_new_session=not attached,
            )
        self._log = open(f"{self.home}/log", errors="replace")  # noqa: SIM115
        self._hello: dict[str, Any] | None = None
        self._lock = threading.Lock()

    def enforced(self) -> tuple[str, ...]:
        """What the sandbox enforces here. Raises UsageError if none can start."""
        with self._lock:
            if self._hello is None:
                try:
                    self._hello = wire.receive(self.control)
                except (EOFError, OSError):
                    raise LostRollout(f"{_LOST} {self._log.read()[-2000:]}".strip()) from None
        if "error" in self._hello:
            raise UsageError(self._hello["error"])
        return tuple(self._hello["enforced"])

    def alive(self) -> bool:
        return self.process.poll() is None or "error" in (self._hello or {})

    def close(self) -> None:
        import subprocess

        self.control.close()
        self.process.terminate()  # It may still be warming, and deaf to its socket.
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._log.close()
        folders.remove(self.home)
