"""A runner that spreads rollouts over a cluster's nodes.

Every model call still passes through the driver, so its CPU bounds the rollouts a second.
"""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import LostRollout, Outage, Stopped, UsageError
from optimizer.core.values import Credentials, Outcome, Task
from optimizer.engine.program.targets import Source
from optimizer.engine.runner import Runner, environment
from optimizer.engine.runner.cluster.archives import archive
from optimizer.engine.runner.cluster.node import Kit, Order, release
from optimizer.engine.runner.launcher import Shipped
from optimizer.sandbox import folders
from optimizer.worker import disk
from optimizer.worker.messages import StandIn

try:
    import ray

    from optimizer.engine.runner.cluster.link import Link
except ImportError as error:
    raise UsageError("--ray needs Ray: pip install 'prompt-optimizer[ray]'") from error

NO_NODE_SECONDS = 120
RETRY_SECONDS = 5
SURVEY_SECONDS = 2


class RayRunner(Runner):
    """Nodes may come and go while it runs. The program's import is inspected in a sandbox on the driver."""

    def __init__(self, source: Source, *, address: str, **settings: Any) -> None:
        self._address = address
        self._links: dict[str, Link] = {}
        self._archives: dict[str, Any] = {}
        self._lost_on: dict[tuple[str, int], Link] = {}
        self._kit: Kit | None = None
        self._surveyed = 0.0
        self._cancelled = False
        self._state, self._packing = threading.Condition(), threading.Lock()
        self._connected_here = False
        super().__init__(source, **settings)
        try:
            self._connected_here = _connect(address)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.cancel()
        super().close()
        deadline = time.monotonic() + 15
        for link in self._links.values():
            link.join(deadline - time.monotonic())
        if self._connected_here:
            ray.shutdown()

    def cancel(self) -> None:
        super().cancel()
        with self._state:
            self._cancelled = True
            for link in self._links.values():
                link.lose("The run was stopped.")
            self._state.notify_all()

    def hide(self, paths: Sequence[Path]) -> None:
        """Keep these out of what is shipped. Nodes that have been sent files already start afresh."""
        super().hide(paths)
        with self._packing, self._state:
            for link in self._links.values():
                link.lose("Its files changed.")
            self._kit, self._links, self._archives, self._surveyed = None, {}, {}, 0.0

    def hide_tasks(self, tasks: Sequence[Task], path: Path | str | None) -> None:
        super().hide_tasks(tasks, path)
        self.hide([])

    @property
    def enforced(self) -> tuple[str, ...]:
        """What is enforced on every node that has started. Raises UsageError if none can."""
        with self._state:
            self._survey()
            while any(not (each.ready or each.trouble) for each in self._links.values()):
                self._state.wait(1)
            ready = [each.enforced or () for each in self._links.values() if each.ready]
            if not ready:
                raise UsageError(self._why_no_node())
        return tuple(each for each in ready[0] if all(each in other for other in ready))

    def run(
        self,
        patch: Mapping[str, bytes],
        task: Task,
        credentials: Credentials,
        *,
        seed: int,
        goal: str,
        stand_in: StandIn | None = None,
        waiting: Callable[[], float] | None = None,
        finish: Callable[[], dict[str, Any]] | None = None,
    ) -> Outcome:
        """One rollout, on the node with the fewest for its size. Raises LostRollout if that node is lost.

        `finish` goes unused: the node asks the gateway itself, through the tunnel.
        """
        places = {"files": task.files, "hidden": task.hidden}
        archives = {name: self._ship(each) for name, each in places.items() if isinstance(each, str | Path)}
        order = Order(patch, task, archives, credentials, seed, goal, stand_in)
        link = self._choose(key := (task.id, seed))
        try:
            return link.run(order, waiting or (lambda: 0.0))
        except LostRollout:
            if self._cancelled:
                raise Stopped("The run was stopped.") from None
            # Only the node that saw a rollout killed once can tell that a second time is the program's fault.
            self._lost_on[key] = link
            raise
        finally:
            with self._state:
                link.load -= 1

    def _choose(self, key: tuple[str, int]) -> Link:
        deadline = time.monotonic() + NO_NODE_SECONDS
        with self._state:
            while not self._cancelled:
                self._survey()
                if ready := [each for each in self._links.values() if each.ready]:
                    link = self._lost_on.pop(key, None)
                    if link is None or link not in ready:
                        link = min(ready, key=lambda link: link.load / link.cpus)
                    link.load += 1
                    return link
                if time.monotonic() > deadline:
                    raise Outage(self._why_no_node())
                self._state.wait(1)
        raise Stopped("The run was stopped.")

    def _survey(self) -> None:
        """Start on nodes that are new, or that were lost a while ago and are still alive."""
        if self._cancelled or (now := time.monotonic()) - self._surveyed < SURVEY_SECONDS:
            return
        self._surveyed, self._kit = now, self._kit or self._pack_kit()
        try:
            nodes = ray.nodes()
        except ray.exceptions.RayError:
            return  # The nodes that are at work do not need the head.
        for node in nodes:
            link = self._links.get(node["NodeID"])
            due = link is None or (link.trouble and now - link.lost_at > RETRY_SECONDS)
            if due and node["Alive"] and node["Resources"].get("CPU"):
                self._links[node["NodeID"]] = Link(node, self._kit, self._changed)

    def _changed(self) -> None:
        with self._state:
            self._state.notify_all()

    def _why_no_node(self) -> str:
        causes = [each.trouble for each in self._links.values() if each.trouble]
        return f"No node of the Ray cluster at {self._address} can run rollouts. " + (
            causes[-1] if causes else "Start one with a CPU: ray start --address ADDRESS --num-cpus N"
        )

    def _pack_kit(self) -> Kit:
        source = replace(self._source, sites={})
        with disk.writing(), folders.scratch() as scratch:
            self._stage.export(scratch)
            packed = archive(scratch)
        shipped = Shipped(
            self._stage.root, self._launcher.from_file, self._answer_columns, self._answer_files
        )
        env = environment.declared(source.access)
        return Kit(release(), source, shipped, packed, env, self._launcher.confined, self._timeout)

    def _ship(self, folder: str | Path) -> Any:
        """A folder enters Ray's object store once, and a node fetches it when it first needs it."""
        with self._packing:
            if str(folder) not in self._archives:
                with disk.writing(), folders.scratch() as scratch:
                    self._stage.copy(folder, scratch, patch=None)
                    self._archives[str(folder)] = ray.put(archive(scratch))
            return self._archives[str(folder)]


def _connect(address: str) -> bool:
    """Join the cluster, unless this process already has. True if it had not."""
    if ray.is_initialized():
        return False
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    host, _, port = address.rpartition("://")[2].rpartition(":")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":
            if not (host and port.isdecimal() and int(port) < 2**16):
                raise ValueError("an address is HOST:PORT, or auto")
            # Ray itself would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(getattr(error, "strerror", None) or error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(
            f"Cannot join the Ray cluster at {address}: {cause}. Run on one of its nodes, and pass the "
            "address that `ray start --head` printed."
        ) from None
    finally:
        # Ray's own handler would exit at once, where a run must record that it stopped.
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
    return True
