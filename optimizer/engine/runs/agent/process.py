"""The engine's end of an agent's process."""

import os
import select
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from optimizer.core.errors import OptimizerError
from optimizer.sandbox.forking import wire
from optimizer.worker.messages import pack

MAX_MESSAGE = 256 * 2**20


class Died(OptimizerError):
    """The process ended without saying how the program did."""


class AgentProcess:
    def __init__(self, env: Mapping[str, str], cwd: Path, *, attached: bool, quiet_stdout: bool) -> None:
        """`attached` gives it this process's standard input, so that a handler can ask the person."""
        self._line, their_line = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        theirs = (their_line.detach(), lifeline)
        self._buffer = bytearray()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-B", "-m", "optimizer.worker.agent.child", *map(str, theirs)],
                env=env,
                cwd=cwd,
                pass_fds=theirs,
                stdin=None if attached else subprocess.DEVNULL,
                stdout=2 if quiet_stdout else None,
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):
            wire.send(self._line, pack(message))

    def receive(self, timeout: float) -> dict[str, Any] | None:
        """Its next message, or None if that is not there yet."""
        alive = self._process.poll() is None
        if select.select([self._line], [], [], timeout)[0]:
            chunk = b""
            with suppress(ConnectionError):
                chunk = self._line.recv(2**20)
            self._buffer += chunk
            try:
                if message := wire.take(self._buffer, MAX_MESSAGE):
                    return message
            except ValueError:
                raise Died(
                    f"A call's data is unreadable, or larger than {MAX_MESSAGE >> 20} MiB. "
                    "Keep large data in a file instead."
                ) from None
            alive = bool(chunk)
        if alive:
            return None
        self.wait(5)
        code = self._process.returncode
        how = f"was killed by signal {-code}" if code and code < 0 else f"exited with status {code}"
        raise Died(f"The program's process {how} before main returned.")

    def wait(self, seconds: float) -> bool:
        """Whether it has exited."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """End it, if it is still at work, with whatever it has started."""
        started = []
        if self._process.poll() is None:
            with suppress(psutil.Error):
                started = psutil.Process(self._process.pid).children(recursive=True)
        self._line.close()
        os.close(self._lifeline)
        self.wait(0.5)  # It goes by itself once the lifeline closes, which lets a sandbox clear up.
        self._process.kill()
        self._process.wait()
        for each in started:
            with suppress(psutil.Error):
                each.kill()
