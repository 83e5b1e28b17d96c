"""Each job and each check of an upload gets a process, forked from one that has the engine imported.

The server holds one end of a pipe to each child. A child that sees it close kills its own process group, so
no job outlives its server.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
_FORKING = multiprocessing.get_context("forkserver")
_FOR_FORK_SERVER = {
    "OPENBLAS_NUM_THREADS": "1",  # NumPy would start threads, and a process that forks must have only one.
    "PYTHONSAFEPATH": "1",  # A file in the working folder must not pass for a module.
}
_STARTING = threading.Lock()


class Child(Generic[T]):
    def __init__(self, function: Callable[..., T], *arguments: object) -> None:
        """Raises OSError or EOFError if no process can be started."""
        self._pipe, theirs = _FORKING.Pipe()
        self._process = _FORKING.Process(target=_work, args=(theirs, function, arguments), daemon=True)
        with theirs, _STARTING:
            self._process.start()

    def has_ended(self, timeout: float) -> bool:
        return self._pipe.poll(timeout)

    def stop(self) -> None:
        """Ask it to stop, as SIGTERM asks the command."""
        with suppress(OSError):
            self._pipe.send_bytes(b"stop")

    def result(self, timeout: float) -> T | None:
        """What its function returned. None if it died, or if it is still at work then, and so is killed."""
        assert self._process.pid
        with self._pipe, suppress(EOFError, OSError):
            if self._pipe.poll(timeout):
                return cast(T, self._pipe.recv())
            os.killpg(self._process.pid, signal.SIGKILL)  # It may be too busy to see the pipe close.
        return None


def warm_up() -> None:
    """Returns once a child starts with all that `preload` loads."""
    os.environ.update(_FOR_FORK_SERVER)
    _FORKING.set_forkserver_preload(["optimizer_server.preload"])
    Child(os.getpid).result(timeout=10)


def _work(pipe: Connection, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
    os.setsid()  # Ctrl-C at the terminal means drain, which is the server's to do.
    os.set_inheritable(pipe.fileno(), False)
    os.environ.pop("PYTHONSAFEPATH", None)
    threading.Thread(target=_obey, args=(pipe,), daemon=True).start()
    reply = function(*arguments)
    with suppress(ConnectionError):
        pipe.send(reply)
    os._exit(0)


def _obey(pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        while pipe.recv_bytes():
            os.kill(os.getpid(), signal.SIGTERM)
    os.killpg(0, signal.SIGKILL)
