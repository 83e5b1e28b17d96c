"""All the models that one run uses, by name."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Self

from optimizer.core.chunks import Json
from optimizer.core.errors import Stopped, UsageError
from optimizer.core.profile import Profile
from optimizer.engine.models.backend import Backend
from optimizer.engine.models.chat import Chat, Pay
from optimizer.engine.models.forwarding import Forward, forward
from optimizer.engine.models.prices import Price, parse_prices
from optimizer.engine.models.retries import Attempts
from optimizer.engine.models.routing import Routing


class Models:
    """Starts embedded engines and opens clients on first use, and ends them on `close`. Thread-safe."""

    def __init__(
        self,
        *,
        price: str | None = None,
        patience: float = 600,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        self.notify = notify or (lambda message: print(message, file=sys.stderr))
        self._prices = parse_prices(price)
        self._patience = patience
        self._routing = Routing(None, (), self.notify)
        self._backends: dict[str, Backend] = {}
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for backend in self._backends.values():
            backend.close()

    def check(self, name: str) -> None:
        """Raises UsageError for a bad name, key or address, and spends nothing. Starts an embedded model."""
        self._backend(name).check()

    def serving(self, asked: str | None) -> str:
        """The model that serves a name in a program run with plain `python`."""
        return self._routing.serving(asked)

    def describe(self, name: str) -> Profile:
        return self._backend(name).profile()

    def price(self, name: str) -> Price | None:
        """From --price, or else from the list. A model on this machine has one only if given by its name."""
        return self._backend(name).price

    def require_price(self, name: str, needed_by: str = "--max-cost") -> None:
        """Raises UsageError if a cost cap could not be kept on this model."""
        if self.price(name) is None and not self._backend(name).free:
            raise UsageError(
                f"{needed_by} needs the price of {name}, which is not known. Pass it in dollars per million "
                f"input and output tokens: --price IN,OUT or --price '{name}=IN,OUT'."
            )

    def share(self, name: str) -> dict[str, str]:
        """Variables that make a child process use this process's engine instead of starting its own."""
        return self._backend(name).share()

    def complete(
        self, name: str, body: Json, attempts: Attempts | None = None, pay: Pay | None = None
    ) -> Json:
        """One chat completion. It always has `usage`, with `cost` where the price is known."""
        return Chat(self._backend(name), body, attempts).complete(pay)

    def stream(self, name: str, body: Json, attempts: Attempts | None = None) -> Iterator[Json]:
        """A completion's chunks, the last of which has `usage` and no choices."""
        return Chat(self._backend(name), body, attempts).stream()

    def forward(self, name: str, request: Forward, attempts: Attempts) -> Json:
        """One call in another format, as a chat completion with the provider's own reply under "events"."""
        return forward(self._backend(name), request, attempts)

    def _backend(self, name: str) -> Backend:
        with self._lock:
            if name not in self._backends:
                if self._closed:
                    raise Stopped("The models were shut down.")
                self._backends[name] = Backend(name, self._prices, self._patience, self.notify)
            return self._backends[name]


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
