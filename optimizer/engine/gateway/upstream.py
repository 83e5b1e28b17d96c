"""Calls to the models that are metered, and that can be abandoned at once."""

from collections.abc import Callable, Generator, Iterator
from threading import Event

from optimizer.core import chunks
from optimizer.core.chunks import Json
from optimizer.core.errors import Stopped
from optimizer.core.values import Usage
from optimizer.engine.gateway.formats.base import Request
from optimizer.engine.gateway.formats.embeddings import Batch, Vector
from optimizer.engine.gateway.meter import Demand, Meter
from optimizer.engine.gateway.vectors import VectorCache
from optimizer.engine.models import Attempts, BadRequest, Models, Price, names, tokens
from optimizer.engine.models.apart import Apart
from optimizer.engine.models.chat import Send

Count = Callable[[Usage], None]
"""Told of every call that was paid for, even one whose reply is thrown away."""

_HOSTED_IN_CHAT = ("web_search_options", "plugins", "models")


class Upstream:
    def __init__(self, models: Models, meter: Meter) -> None:
        self.models = models
        self.cancelled = Event()
        self.without_route: set[tuple[str, str]] = set()
        """The models whose endpoint turned out to lack an API, and that API."""
        self._meter = meter
        self._vectors = VectorCache()
        self._running: set[Apart[Json]] = set()
        self._unpriced: dict[str, bool] = {}
        """Each model that was called without a price, and whether the user has been told."""

    def cancel(self) -> None:
        self.cancelled.set()
        for call in list(self._running):
            call.interrupt(Stopped("The run was stopped."))

    def complete(self, model: str, body: Json, attempts: Attempts, count: Count) -> Json:
        def pay(sent: Json, send: Send) -> Json:
            name, limit = tokens.limit_of(sent)
            unlimited = {key: value for key, value in sent.items() if key not in tokens.LIMITS}

            def limited(granted: int | None) -> Json:
                return send(sent if granted == limit else {**unlimited, name: granted})

            return self._metered(model, Demand(sent, limit, sent.get("n") or 1), limited, attempts, count)

        self._refuse_under_a_cap(model, _unbounded(body))
        return self._whole(lambda: self.models.complete(model, body, attempts, pay))

    def stream(self, model: str, body: Json, attempts: Attempts, count: Count) -> Iterator[Json]:
        if self._capped_at(model):  # A reply that the cap cuts short must not have been delivered.
            return chunks.split(self.complete(model, body, attempts, count))

        def produce() -> Generator[Json, None, None]:
            seen: list[Json] = []
            try:
                for chunk in self.models.stream(model, body, attempts):
                    seen.append(chunk)
                    if chunk["choices"]:
                        yield chunk
                    if attempts.stop.is_set():
                        raise Stopped("The call was stopped.")
            finally:
                if seen and seen[-1]["choices"]:  # A stream that broke off was paid for too.
                    attempts.paid(tokens.settled_usage(body, chunks.join(seen), self.models.price(model)))
                elif seen:
                    attempts.paid(seen[-1]["usage"])
            yield seen[-1]

        self._pay_on_the_side(model, attempts, count)
        return self._apart(produce)

    def forward(self, model: str, request: Request, attempts: Attempts, count: Count) -> Json:
        """A call in the provider's own format, as a completion with the provider's reply under "events"."""
        provider, _, name = model.partition("/")
        for other in request.other_models():
            names.check_allowed(f"{provider}/{other}")
        self._refuse_under_a_cap(model, request.unbounded())

        def send(granted: int | None) -> Json:
            return self.models.forward(model, request.forward(name, granted), attempts)

        demand = Demand(request.body, request.limit, request.copies, request.unseen_input)
        return self._whole(lambda: self._metered(model, demand, send, attempts, count))

    def embed(self, model: str, batch: Batch, attempts: Attempts, count: Count) -> list[Vector]:
        def fetch(inputs: list[object]) -> list[Vector]:
            request = batch.forward(inputs)
            demand = Demand(request.body, None, copies=0)
            reply = self._metered(
                model, demand, lambda _: self.models.forward(model, request, attempts), attempts, count
            )
            return list(reply["vectors"])

        return list(self._whole(lambda: {"vectors": self._vectors.get(model, batch, fetch)})["vectors"])

    def _capped_at(self, model: str) -> Price | None:
        if self._meter.limit is None:
            return None
        self.models.require_price(model)
        price = self.models.price(model)
        return price if price and (price.input or price.output) else None

    def _refuse_under_a_cap(self, model: str, unbounded: list[str]) -> None:
        if unbounded and self._capped_at(model):
            raise BadRequest(f"What {unbounded[0]} costs cannot be known ahead. Remove it, or --max-cost.")

    def _metered(
        self, model: str, demand: Demand, send: Callable[[int | None], Json], attempts: Attempts, count: Count
    ) -> Json:
        def counted(granted: int | None) -> Json:
            reply = send(granted)
            count(_usage(reply["usage"]))
            return reply

        self._pay_on_the_side(model, attempts, count)
        if price := self._capped_at(model):
            return self._meter.capped(model, price, demand, counted, attempts.stop)
        reply = send(demand.limit)
        attempts.paid(reply["usage"])
        return reply

    def _pay_on_the_side(self, model: str, attempts: Attempts, count: Count) -> None:
        """Makes `attempts.paid` count a call for which the meter had set nothing aside."""

        def paid(usage: Json) -> None:
            self._meter.add(usage.get("cost"))
            count(_usage(usage))
            if "cost" not in usage and not self.models.describe(model).free:
                self._unpriced.setdefault(model, False)
            self._tell_of_a_partial_cost()

        attempts.paid = paid

    def _tell_of_a_partial_cost(self) -> None:
        for model, told in list(self._unpriced.items()):
            if self._meter.spent and not told:
                self._unpriced[model] = True
                self.models.notify(
                    f"The price of {model} is not known, so the cost leaves its calls out. "
                    f"Pass --price '{model}=IN,OUT'."
                )

    def _whole(self, call: Callable[[], Json]) -> Json:
        def produce() -> Generator[Json, None, None]:
            yield call()

        [reply] = self._apart(produce)
        return reply

    def _apart(self, produce: Callable[[], Generator[Json, None, None]]) -> Iterator[Json]:
        call = Apart(produce)
        self._running.add(call)
        try:
            if self.cancelled.is_set():
                raise Stopped("The run was stopped.")
            yield from call.results()
        finally:
            self._running.discard(call)


def _usage(usage: Json) -> Usage:
    return Usage(1, usage["prompt_tokens"], usage["completion_tokens"], usage.get("cost"))


def _unbounded(body: Json) -> list[str]:
    """What in a chat request makes the provider bill for more than the request shows."""
    kinds = [tool.get("type") or "function" for tool in body.get("tools") or ()]
    hosted = [f'the tool "{kind}"' for kind in kinds if kind not in ("function", "custom")]
    return hosted + [f'"{key}"' for key in _HOSTED_IN_CHAT if body.get(key) not in (None, [])]
