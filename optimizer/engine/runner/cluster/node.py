"""The actor on each node. It keeps the shipped files, and runs rollouts in that node's sandboxes."""

import asyncio
import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from optimizer.core.errors import LostRollout, OptimizerError, UsageError
from optimizer.core.values import Credentials, Outcome, Task
from optimizer.engine.program.python import examined
from optimizer.engine.program.targets import Source
from optimizer.engine.runner import Runner
from optimizer.engine.runner.cluster.archives import extract
from optimizer.engine.runner.cluster.tunnel import Frame, Tunnel
from optimizer.engine.runner.launcher import Shipped
from optimizer.sandbox import folders
from optimizer.sandbox.python import Python
from optimizer.worker.messages import StandIn

POLL_SECONDS = 1.0
MOST_CALLS = 10_000
"""More than a node has rollouts, so that the tunnel's calls never wait behind them."""


def release() -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("prompt-optimizer")
    return "unknown"


def _python(drivers: Python) -> Python:
    """The one that this node names. Or else the driver's counterpart: the same path, or our own."""
    if named := os.environ.get("OPTIMIZE_PYTHON"):
        return examined(named, "Its OPTIMIZE_PYTHON")
    if not drivers.runtime:
        return Python.running()
    if not os.path.exists(drivers.executable):
        raise UsageError(
            f"It lacks {drivers.executable}. Set OPTIMIZE_PYTHON to the program's before `ray start`."
        )
    return examined(drivers.executable, "Its")


@dataclass(frozen=True)
class Kit:
    """All that a node needs to know of a run."""

    release: str
    source: Source
    shipped: Shipped
    archive: bytes
    """The project's files and the declared relative folders, each at its absolute path on the driver."""
    env: Mapping[str, str]
    sandbox: bool
    timeout: float


@dataclass(frozen=True)
class Order:
    patch: Mapping[str, bytes]
    task: Task
    archives: Mapping[str, Any]
    """For `files` and `hidden`, if they are folders: the Ray object that holds a tar archive of each."""
    credentials: Credentials
    seed: int
    goal: str
    stand_in: StandIn | None


class Node:
    def __init__(self) -> None:
        self._tunnel = Tunnel()
        self._threads = ThreadPoolExecutor(MOST_CALLS)
        self._waits: tuple[Mapping[int, float], float] = {}, time.monotonic()
        self._unpacking = threading.Lock()
        self._unpacked: set[str] = set()
        self._folder = folders.make()
        self._runner: Runner | None = None

    def prepare(self, kit: Kit) -> tuple[str, ...]:
        """Returns what this node's sandbox enforces."""
        if kit.release != release():
            raise UsageError(
                f"It has release {release()}, and the driver {kit.release}. Install the same one."
            )
        # At its own depth, so that a declared "../data" still lies beside it.
        extract(kit.archive, Path(self._folder, "program"))
        root = Path(f"{self._folder}/program{kit.shipped.root}")
        source = replace(kit.source, root=root, python=_python(kit.source.python))
        os.environ.update(kit.env)
        self._runner = Runner(source, sandbox=kit.sandbox, timeout=kit.timeout, shipped=kit.shipped)
        return self._runner.enforced

    async def run(self, number: int, order: Order) -> Outcome | OptimizerError:
        gateway = urlsplit(order.credentials.url)
        port = await self._tunnel.relay(gateway.port or 80)
        credentials = replace(order.credentials, url=gateway._replace(netloc=f"127.0.0.1:{port}").geturl())
        try:
            return await asyncio.wrap_future(self._threads.submit(self._run, number, order, credentials))
        except (UsageError, LostRollout) as error:
            return error
        except Exception as error:
            return LostRollout(f"A node could not run a rollout: {error!r}")

    async def collect(self) -> list[Frame]:
        return await self._tunnel.collect(POLL_SECONDS)

    async def deliver(self, frames: list[Frame], waits: Mapping[int, float] | None) -> None:
        if waits is not None:
            self._waits = waits, time.monotonic()
        await self._tunnel.deliver(frames)

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        folders.remove(self._folder)

    def __ray_shutdown__(self) -> None:
        self.close()

    def _run(self, number: int, order: Order, credentials: Credentials) -> Outcome:
        assert self._runner is not None
        places: dict[str, Any] = {name: self._unpack(archive) for name, archive in order.archives.items()}
        return self._runner.run(
            order.patch, replace(order.task, **places), credentials,
            seed=order.seed, goal=order.goal, stand_in=order.stand_in, waiting=lambda: self._waited(number),
        )  # fmt: skip

    def _waited(self, number: int) -> float:
        """Time since the driver last reported counts as waiting, so a slow network causes no time-out."""
        waits, reported = self._waits
        return waits.get(number, 0.0) + time.monotonic() - reported

    def _unpack(self, archive: Any) -> Path:
        import ray

        target = Path(self._folder, "tasks", archive.hex())
        with self._unpacking:
            if target.name not in self._unpacked:
                folders.remove(str(target))
                extract(ray.get(archive), target)
                self._unpacked.add(target.name)
        return target
