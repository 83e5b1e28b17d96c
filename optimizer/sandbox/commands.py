"""Run a command in a sandbox that can write one folder and reach nothing."""

import os
import re
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optimizer.core.errors import LostRollout, UsageError
from optimizer.sandbox import folders, layout
from optimizer.sandbox.forking import host, wire
from optimizer.sandbox.forking.client import Child
from optimizer.sandbox.policy import Policy


@dataclass(frozen=True)
class Ran:
    """`status` is negative if a signal ended the command. Long `output` is cut in the middle."""

    status: int
    output: str
    timed_out: bool = False


def run_command(
    command: str | Sequence[str], dir: Path, *, timeout: float = 60, loopback: bool = False
) -> Ran:
    """Run a shell line, or a list of arguments, in `dir`. For `loopback`, see `Policy`."""
    arguments = ["/bin/sh", "-c", command] if isinstance(command, str) else [str(each) for each in command]
    if not arguments:
        raise UsageError("run_command was given an empty command.")
    with sandboxed("command", dir, {"arguments": arguments}, loopback=loopback) as (child, places):
        timed_out = False
        try:
            child.receive(timeout)
        except TimeoutError:
            timed_out = True
        child.end()
        assert child.status is not None
        note = "\nKilled: its processes held too much memory." if child.reason == "memory" else ""
        return Ran(child.status, without(places, child.printed) + note, timed_out)


@contextmanager
def sandboxed(
    job: str, dir: Path, order: dict[str, Any], *, loopback: bool
) -> Iterator[tuple[Child, dict[str, str]]]:
    """Yields the child, and steady names for its folders."""
    folder = os.path.realpath(dir)
    if not os.path.isdir(folder):
        raise UsageError(f"{dir}: there is no such folder to run in.")
    lender = host.current()
    spawner = lender.spawner()
    with (
        folders.scratch(spawner.home) as home,
        spawner.spawn(job, Policy(read=lender.toolchains, write=(folder, home), loopback=loopback)) as child,
    ):
        child.send(order | {"dir": folder, "home": home})
        yield child, {folder: ".", home: "$TMPDIR"}
        if child.reason == "unconfined":
            raise LostRollout(f"A sandbox did not start: {child.printed[-500:]}")


def without(places: dict[str, str], text: str) -> str:
    """Replace temporary paths and memory addresses, so that the same run always reads the same."""
    for path in sorted(places, key=len, reverse=True):
        if places[path] == ".":
            text = text.replace(path + "/", "")
        text = text.replace(path, places[path])
    return re.sub(r" at 0x[0-9a-f]{6,}", "", text)


def move_in(folder: str, home: str | None = None) -> None:
    """In a new child: work in `folder`, and keep temporary files in `home`, or else where TMPDIR now says."""
    if home:
        os.environ.update(HOME=home, TMPDIR=home)
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    sys.dont_write_bytecode = True
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = os.environ.get("TMPDIR")
    os.chdir(folder)


def job(channel: socket.socket) -> None:
    order = wire.receive(channel)
    move_in(order["dir"], order["home"])
    layout.export(order["dir"], order["home"])
    # Python ignores these, and a command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(order["arguments"][0], order["arguments"])
    except (OSError, ValueError) as error:
        os.write(2, f"{order['arguments'][0]}: {getattr(error, 'strerror', error)}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
