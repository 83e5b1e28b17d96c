"""The models that one run uses."""

import atexit
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress

from optimizer.core.chunks import Json
from optimizer.core.errors import Stopped, UsageError
from optimizer.core.profile import Profile
from optimizer.engine.models import chat, discovery, loop
from optimizer.engine.models.model import Attempts, Model, OnOutage
from optimizer.engine.models.prices import parse_prices
from optimizer.engine.models.routing import UNNAMED, Asked, Routing
from optimizer.engine.models.streams import Stream


class Models(dict[str, Model], AbstractContextManager["Models"]):
    """By name. Starts engines and opens clients on first use, and ends them on `close`. Thread-safe."""

    def __init__(
        self,
        *,
        price: str | None = None,
        patience: float = 600,
        notify: Callable[[str], None] | None = None,
        on_outage: OnOutage | None = None,
    ) -> None:
        self.notify = notify or (lambda message: print(message, file=sys.stderr))
        self._prices = parse_prices(price)
        self._patience = patience
        self._on_outage = on_outage
        self._routing = Routing(None, (), self.notify)
        self._lock = threading.Lock()
        self._closed = False

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __missing__(self, name: str) -> Model:
        with self._lock:
            if self._closed:
                raise Stopped("The models were shut down.")
            model = Model(name, self._prices, self._patience, self.notify, self._on_outage)
            return self.setdefault(name, model)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for model in self.values():
            model.close()
            if model.endpoint:
                loop.run(model.endpoint.client.aclose())

    def check(self, name: str) -> None:
        """Raises UsageError for a bad name, key or address, and spends nothing. Starts an embedded model."""
        loop.run(discovery.check(self[name], self[name].connect()))

    def serving(self, asked: str | None) -> str:
        """The model that serves a name in a program run with plain `python`."""
        return self._routing.serving(Asked(asked or UNNAMED, by_harness=True))

    def describe(self, name: str) -> Profile:
        model = self[name]
        if model.provider:
            with suppress(UsageError):  # The first call will say what is wrong.
                model.connect()
        # A listener may ask while it holds a lock for which a notice on the loop is waiting.
        return model.surveyed or loop.run(model.profile())

    def share(self, name: str) -> dict[str, str]:
        return self[name].share()

    def complete(self, name: str, body: Json) -> Json:
        """One chat completion, past the gateway. It has `usage`, with `cost` where the price is known."""
        self[name].connect()
        return loop.run(chat.complete(self[name], body, Attempts()))

    def stream(self, name: str, body: Json) -> Iterator[Json]:
        """`complete` in chunks, the last of which has `usage` and no choices."""
        arrived: queue.SimpleQueue[Json | None] = queue.SimpleQueue()

        async def listen(chunk: Json) -> None:
            arrived.put(chunk)

        self[name].connect()
        stream = Stream(listen)
        call = loop.start(chat.complete(self[name], body, Attempts(stream=stream)))
        call.add_done_callback(lambda _: arrived.put(None))
        try:
            yield from filter(None, iter(arrived.get, None))
            completion = loop.result(call)
        finally:
            call.cancel()
        yield from stream.held
        yield {**completion, "object": "chat.completion.chunk", "choices": []}


_sharing = threading.Lock()


def shared() -> Models:
    """The models of a program run with plain `python`: one set for the process, closed when it exits."""
    with _sharing:
        return _models_of(os.getpid())


@functools.cache
def _models_of(pid: int) -> Models:
    models = Models(price=os.environ.get("OPTIMIZE_PRICE"))
    atexit.register(lambda: models.close() if os.getpid() == pid else None)
    return models
