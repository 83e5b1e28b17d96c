"""The driver's side of one node."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from optimizer.core.errors import LostRollout, UsageError
from optimizer.core.values import Outcome
from optimizer.engine.models import loop
from optimizer.engine.runner.cluster.node import MOST_CALLS, Kit, Node, Order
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
        self._lost = Future[None]()
        self._numbers = itertools.count()
        self._waiting: dict[int, Callable[[], float]] = {}
        self._tunnel = Tunnel()
        # It reserves no CPU: a rollout mostly waits for a model, and --workers already bounds them.
        here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        actor = ray.remote(Node).options(num_cpus=0, max_concurrency=MOST_CALLS, scheduling_strategy=here)
        self._actor: Any = actor.remote()
        self._thread = threading.Thread(target=self._live, args=(kit,), daemon=True)
        self._thread.start()

    @property
    def ready(self) -> bool:
        return self.enforced is not None and self.trouble is None

    def run(self, order: Order, waiting: Callable[[], float]) -> Outcome:
        number = next(self._numbers)
        self._waiting[number] = waiting
        self._tunnel.gateways.add(urlsplit(order.credentials.url).port or 80)
        try:
            ending: Outcome | Exception = self._result(self._actor.run.remote(number, order), seconds=None)
        finally:
            del self._waiting[number]
        if isinstance(ending, Exception):
            raise ending
        # A node that is going down may take a rollout's process first, which looks like the program's fault.
        if ending.fault:
            self._result(self._actor.deliver.remote([], None))
        return ending

    def lose(self, cause: str) -> None:
        self.trouble, self.lost_at = self.trouble or f"{self._name}: {cause}", time.monotonic()
        with suppress(InvalidStateError):  # It was lost before.
            self._lost.set_result(None)
        self._changed()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _result(self, call: Any, seconds: float | None = SILENCE_SECONDS) -> Any:
        """Any failure loses the whole node: once a frame is missing, no rollout there has a fair trial."""
        reply = call.future()
        wait([reply, self._lost], seconds, FIRST_COMPLETED)
        if not reply.done():
            self.lose(f"It gave no answer for {seconds} s.")
        elif error := reply.exception():
            self.lose(_brief(error))
        if self.trouble:
            raise LostRollout(self.trouble)
        return reply.result()

    def _live(self, kit: Kit) -> None:
        with self._lost_on_failure():
            self.enforced = self._result(self._actor.prepare.remote(kit), START_SECONDS)
            self._changed()
            threading.Thread(target=self._receive, daemon=True).start()
            self._send()
        with suppress(RayError):
            ray.get(self._actor.close.remote(), timeout=10)
        ray.kill(self._actor)
        loop.run(self._tunnel.close())

    def _send(self) -> None:
        reported = 0.0
        while True:
            frames, waits = loop.run(self._tunnel.collect(REPORT_SECONDS)), None
            if time.monotonic() - reported >= REPORT_SECONDS:
                reported = time.monotonic()
                waits = {number: waiting() for number, waiting in self._waiting.copy().items()}
            self._result(self._actor.deliver.remote(frames, waits))

    def _receive(self) -> None:
        with self._lost_on_failure():
            while True:
                loop.run(self._tunnel.deliver(self._result(self._actor.collect.remote())))

    @contextmanager
    def _lost_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.lose(_brief(error))


def _brief(error: BaseException) -> str:
    if isinstance(cause := getattr(error, "cause", None), UsageError):
        return str(cause)
    if "No module named" in (text := str(error)):
        missing = text.rpartition("No module named")[2].split()[0]
        return f"It lacks the module {missing}. Install prompt-optimizer on every node."
    return text.strip().rpartition("\n")[2][:300] or type(error).__name__
