"""The models that one run uses, and which of them serves the name that a program asks for."""

import atexit
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress

from optimizer.core.chunks import Json
from optimizer.core.errors import Stopped, UsageError
from optimizer.core.profile import Profile
from optimizer.engine.models import chat, discovery, loop
from optimizer.engine.models.model import Attempts, Model
from optimizer.engine.models.names import is_embedded, is_qualified
from optimizer.engine.models.prices import parse_prices
from optimizer.engine.models.streams import Stream


class Models(AbstractContextManager["Models"]):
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
        self._models: dict[str, Model] = {}
        self._lock = threading.Lock()
        self._closed = False

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Model:
        with self._lock:
            if name not in self._models:
                if self._closed:
                    raise Stopped("The models were shut down.")
                self._models[name] = Model(name, self._prices, self._patience, self.notify)
            return self._models[name]

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for model in self._models.values():
            model.close()
            if model.endpoint:
                loop.run(model.endpoint.client.aclose())

    def check(self, name: str) -> None:
        """Raises UsageError for a bad name, key or address, and spends nothing. Starts an embedded model."""
        loop.run(discovery.check(self[name], self[name].connect()))

    def serving(self, asked: str | None) -> str:
        """The model that serves a name in a program run with plain `python`."""
        return self._routing.serving(asked)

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


class Routing:
    """`model`, or else OPTIMIZE_MODEL, serves every name except those in `keep`.

    A key never spends by itself: a provider serves a program's own bare name only if one of its models is
    among those that the user `named`.
    """

    def __init__(
        self,
        model: str | None,
        keep: Collection[str],
        notify: Callable[[str], None],
        named: Collection[str | None] = (),
        embedding_model: str | None = None,
    ) -> None:
        self._model = model
        self._keep = {name for name in keep if isinstance(name, str)}
        self._notify = notify
        self._named = [*named, *self._keep, embedding_model]
        self._embedding_model = embedding_model
        self._told: set[tuple[str, str]] = set()

    def serving(self, asked: str | None, model: str | None = None, sdk: str = "openai") -> str:
        """`model` takes the place of the user's choice for this one call. `sdk` is the provider whose
        SDK made it."""
        chosen = model or self._chosen
        if not asked or asked == "default":
            return chosen or "local"
        served = self._choose(asked, chosen, sdk)
        self._tell(asked, served, "" if chosen else f" To use it, pass --model openai/{asked}.")
        return served

    def embedding(self, asked: str, sdk: str) -> str:
        """Vectors of two models cannot be compared, so `model` has no say in who makes them."""
        if self._embedding_model:
            self._tell(asked, self._embedding_model, "")
            return self._embedding_model
        if is_qualified(asked):
            return asked
        if self._is_named(sdk):
            return f"{sdk}/{asked}"
        raise UsageError(
            f'The program asks for embeddings from "{asked}", but no {sdk} model was named, and a key never '
            f"spends by itself. Pass --embedding-model {sdk}/{asked}."
        )

    @property
    def _chosen(self) -> str | None:
        return self._model or os.environ.get("OPTIMIZE_MODEL")

    def _choose(self, asked: str, chosen: str | None, sdk: str) -> str:
        if asked in self._keep and is_qualified(asked):
            return asked
        if f"{sdk}/{asked}" in self._keep:  # DSPy drops the prefix before it sends the name.
            return f"{sdk}/{asked}"
        if chosen and asked in self._keep and not is_embedded(chosen):
            return f"{chosen.partition('/')[0]}/{asked}"
        if chosen:
            return chosen
        if is_qualified(asked):
            return asked
        if sdk == "openai":
            return "local"
        if self._is_named(sdk):
            return f"{sdk}/{asked}"
        raise unnamed(sdk, asked)

    def _is_named(self, provider: str) -> bool:
        return any(name and name.startswith(f"{provider}/") for name in (self._chosen, *self._named))

    def _tell(self, asked: str, served: str, hint: str) -> None:
        replaced = asked not in (served, served.partition("/")[2])
        if replaced and (asked, served) not in self._told:
            self._told.add((asked, served))
            self._notify(f'The program asks for "{asked}"; {served} serves it.{hint}')


def unnamed(provider: str, model: str) -> UsageError:
    return UsageError(
        f"The program calls {provider} through its SDK, but no model was named, and a key never spends by "
        f"itself. Pass --model {provider}/{model}, or --model with any other model to have its calls "
        "translated."
    )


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
