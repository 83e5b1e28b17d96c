"""Where this process gets the tighter sandboxes in which model-written code runs.

A plain process starts a fork server of its own. A sandboxed one cannot, and is lent a scoped socket.
"""

import atexit
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from optimizer.sandbox.forking.client import ForkServer, Spawner
from optimizer.sandbox.python import Python

JOBS = {"command": "optimizer.sandbox.commands:job", "pytest": "optimizer.sandbox.pytest.job:job"}
_REMEMBERED = 4096


class Host(Protocol):
    python: Python
    toolchains: tuple[str, ...]
    """Declared folders that hold programs on PATH, which commands may read."""

    def spawner(self) -> Spawner: ...

    def recall(self, key: str) -> Any:
        """What `remember` was given for this key, perhaps in an earlier rollout, or None."""

    def remember(self, key: str, value: Any) -> None: ...


class OwnHost:
    """Starts its fork server on first use, and again if that dies."""

    toolchains: tuple[str, ...] = ()

    def __init__(
        self, python: Python | None = None, *, sandbox: bool = True, secret: Sequence[str] = ()
    ) -> None:
        self.python = python or Python.running()
        self._sandbox, self._secret = sandbox, secret
        self._server: ForkServer | None = None
        self._memory: dict[str, Any] = {}
        self._lock = threading.Lock()

    def start(self, load: Sequence[str] = ()) -> ForkServer:
        with self._lock:
            if self._server and not self._server.alive():
                self._server.close()
                self._server = None
            if not self._server:
                self._server = ForkServer(
                    JOBS, self.python, load=load, sandbox=self._sandbox, secret=self._secret
                )
            return self._server

    def spawner(self) -> Spawner:
        server = self.start()
        server.enforced()
        return server

    def alive(self) -> bool:
        return self._server is None or self._server.alive()

    def recall(self, key: str) -> Any:
        return self._memory.get(key)

    def remember(self, key: str, value: Any) -> None:
        if len(self._memory) < _REMEMBERED:
            self._memory[key] = value

    def close(self) -> None:
        with self._lock:
            if self._server:
                self._server.close()
                self._server = None


_host: Host | None = None
_lock = threading.Lock()


def use(host: Host) -> None:
    global _host
    _host = host


@contextmanager
def using(host: Host) -> Iterator[None]:
    global _host
    usual, _host = _host, host
    try:
        yield
    finally:
        _host = usual


def current() -> Host:
    global _host
    with _lock:
        if _host is None:
            _host = own = OwnHost()
            pid = os.getpid()
            atexit.register(lambda: own.close() if os.getpid() == pid else None)
        return _host
