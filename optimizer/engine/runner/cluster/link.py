"""The driver's side of one node."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optimizer.core.errors import LostRollout, UsageError
from optimizer.core.values import Outcome
from optimizer.engine.runner.cluster.node import Kit, Node, Order
from optimizer.engine.runner.cluster.tunnel import Tunnel

SILENCE_SECONDS = 60
"""A node that has not answered for this long is lost, whatever Ray believes."""
START_SECONDS = 300
REPORT_SECONDS = 0.25


class Link:
    def __init__(self, node: dict[str, Any], kit: Kit, changed: Callable[[], None]) -> None:
        self.cpus: float = node["Resources"]["CPU"]
        self.load = 0
        self.enforced: tuple[str, ...] | None = None
        """None until the node is ready."""
        self.trouble: str | None = None
        """Why the node is lost. A link is never used again after that."""
        self.lost_at = 0.0
        self._name, self._changed = f"Ray node {node['NodeManagerAddress']} ({node['NodeID'][:8]})", changed
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._running: dict[int, tuple[Future[Outcome], Callable[[], float]]] = {}
        self._reported = 0.0
        self._tunnel = Tunnel()
        # It reserves no CPU: a rollout mostly waits for a model, and --workers already bounds them.
        here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        self._actor: Any = (
            ray.remote(Node).options(num_cpus=0, max_concurrency=8, scheduling_strategy=here).remote()
        )
        self._thread = threading.Thread(target=self._live, args=(kit,), daemon=True)
        self._thread.start()

    @property
    def ready(self) -> bool:
        return self.enforced is not None and self.trouble is None

    def run(self, order: Order, waiting: Callable[[], float]) -> Outcome:
        number, ending = next(self._numbers), Future[Outcome]()
        with self._lock:
            if self.trouble:
                raise LostRollout(self.trouble)
            self._running[number] = ending, waiting
            self._tunnel.gateways.add(urlsplit(order.credentials.url).port or 80)
        self._attempt(lambda: _get(self._actor.begin.remote(number, order)))
        outcome = ending.result()
        # A node that is going down may take a rollout's process first, which looks like the program's fault.
        if outcome.fault and not self._attempt(lambda: _get(self._actor.deliver.remote([], None))):
            raise LostRollout(self.trouble)
        return outcome

    def lose(self, cause: str) -> None:
        with self._lock:
            self.trouble, self.lost_at = self.trouble or f"{self._name}: {cause}", time.monotonic()
            running, self._running = self._running, {}
        for ending, _ in running.values():
            ending.set_exception(LostRollout(self.trouble))
        self._changed()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _live(self, kit: Kit) -> None:
        def prepare() -> None:
            preparing, deadline = self._actor.prepare.remote(kit), time.monotonic() + START_SECONDS
            while (
                not self.trouble and time.monotonic() < deadline and not ray.wait([preparing], timeout=0.1)[0]
            ):
                pass
            self.enforced = ray.get(preparing, timeout=0)

        steps = (self._send, self._receive, self._conclude) if self._attempt(prepare) else ()
        self._changed()
        threads = [threading.Thread(target=self._repeat, args=(step,), daemon=True) for step in steps]
        for thread in threads:
            thread.start()
        if threads:
            threads[0].join()
        with suppress(RayError):
            ray.get(self._actor.close.remote(), timeout=10)
        ray.kill(self._actor)
        for thread in threads:
            thread.join()
        self._tunnel.close()

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self.trouble:
            self._attempt(step)

    def _attempt(self, step: Callable[[], object]) -> bool:
        """Any failure loses the whole node: once a frame is missing, no rollout there has a fair trial."""
        try:
            step()
        except Exception as error:
            cause = getattr(error, "cause", None)
            self.lose(str(cause) if isinstance(cause, UsageError) else _brief(error))
        return self.trouble is None

    def _send(self) -> None:
        frames, waits = self._tunnel.collect(REPORT_SECONDS), None
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            with self._lock:
                waits = {number: waiting() for number, (_, waiting) in self._running.items()}
        _get(self._actor.deliver.remote(frames, waits))

    def _receive(self) -> None:
        self._tunnel.deliver(_get(self._actor.collect.remote()))

    def _conclude(self) -> None:
        for number, result in _get(self._actor.ended.remote()):
            with self._lock:
                if number in self._running:
                    ending, _ = self._running.pop(number)
                    (ending.set_result if isinstance(result, Outcome) else ending.set_exception)(result)


def _get(reference: Any) -> Any:
    return ray.get(reference, timeout=SILENCE_SECONDS)


def _brief(error: Exception) -> str:
    if "No module named" in (text := str(error)):
        missing = text.rpartition("No module named")[2].split()[0]
        return f"It lacks the module {missing}. Install prompt-optimizer on every node."
    return text.strip().rpartition("\n")[2][:300] or type(error).__name__
