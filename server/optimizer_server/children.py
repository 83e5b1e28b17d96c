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
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_FORKING = multiprocessing.get_context("forkserver")
_FOR_FORK_SERVER = {
    "OPENBLAS_NUM_THREADS": "1",  # NumPy would start threads, and a process that forks must have only one.
    "PYTHONSAFEPATH": "1",  # A file in the working folder must not pass for a module.
}
_STARTING = threading.Lock()


class Crashed(Exception):
    """The child ended without a reply."""


class Child(Generic[T]):
    def __init__(self, function: Callable[..., T], *arguments: object) -> None:
        """Raises OSError or EOFError if no process can be started."""
        self._pipe, theirs = _FORKING.Pipe()
        self._process = _FORKING.Process(target=_work, args=(theirs, function, arguments), daemon=True)
        with theirs, _STARTING:
            self._process.start()

    def reply(self, timeout: float) -> T | None:
        """What the child's function returned, or None if it is still at work."""
        try:
            return self._pipe.recv() if self._pipe.poll(timeout) else None
        except (EOFError, OSError) as error:
            raise Crashed from error

    def stop(self) -> None:
        """Ask it to stop, as SIGTERM asks the command."""
        with suppress(OSError):
            self._pipe.send_bytes(b"stop")

    def kill(self) -> None:
        """For one that has not replied, and may be too busy to see the pipe close."""
        assert self._process.pid
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._pipe.close()


def warm_up(modules: list[str]) -> None:
    """Returns once a child starts with these modules imported."""
    os.environ.update(_FOR_FORK_SERVER)
    _FORKING.set_forkserver_preload(modules)
    Child(os.getpid).close()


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
