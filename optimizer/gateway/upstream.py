"""Calls to the models that are metered, and that can be abandoned at once."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from optimizer.core.errors import Stopped
from optimizer.core.values import Usage
from optimizer.gateway.meter import Meter
from optimizer.models import Attempts, BadRequest, Models, Price, chunks
from optimizer.models.chunks import Json
from optimizer.models.pool import checked
from optimizer.models.prices import settled_usage

Count = Callable[[Usage], None]
"""Told of every call that was paid for, even one whose reply is thrown away."""


def usage_of(reply: Json) -> Usage:
    usage = reply["usage"]
    return Usage(1, usage["prompt_tokens"], usage["completion_tokens"], usage.get("cost"))


class Upstream:
    def __init__(self, models: Models, meter: Meter) -> None:
        self.cancelled = threading.Event()
        self._models = models
        self._meter = meter
        self._waiters: set[queue.SimpleQueue[Any]] = set()

    def cancel(self) -> None:
        self.cancelled.set()
        for waiter in list(self._waiters):
            waiter.put(Stopped("The run was stopped."))

    def complete(self, model: str, body: Json, attempts: Attempts, count: Count) -> Json:
        checked(body)
        return self._metered(
            model, body, attempts, count, lambda b: self._models.complete(model, b, attempts)
        )

    def stream(self, model: str, body: Json, attempts: Attempts, count: Count) -> Iterator[Json]:
        if self._capped_at(model):  # A reply that the cap cuts short must not have been delivered.
            return chunks.split(self.complete(model, body, attempts, count))

        def produce() -> Iterator[Json]:
            seen: list[Json] = []
            try:
                for chunk in self._models.stream(model, body, attempts):
                    seen.append(chunk)
                    if chunk["choices"]:
                        yield chunk
                    if attempts.stop.is_set():
                        raise Stopped("The call was stopped.")
            finally:
                if seen:  # A stream that broke off was paid for too.
                    whole = chunks.join(seen)
                    usage = usage_of({"usage": settled_usage(body, whole, self._models.price(model))})
                    self._meter.add(usage.cost)
                    count(usage)
            yield seen[-1]

        return self._apart(produce)

    def respond(self, model: str, body: Json, attempts: Attempts, count: Count) -> Json:
        """A call to the endpoint's own Responses API, dressed as a completion with a `response` key."""
        if self._capped_at(model) and (unbounded := _unbounded(body)):
            raise BadRequest(f"What {unbounded} costs cannot be known ahead. Remove it, or --max-cost.")

        def send(sent: Json) -> Json:
            sent = {key: value for key, value in sent.items() if key != "stream"}
            sent["max_output_tokens"] = sent.pop("max_tokens")
            response = self._models.respond(model, {k: v for k, v in sent.items() if v is not None}, attempts)
            cut = (response.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
            choice = {"message": response["output"], "finish_reason": "length" if cut else "stop"}
            reply = {"choices": [choice], "usage": response.get("usage"), "response": response}
            reply["usage"] = settled_usage({"messages": body.get("input")}, reply, self._models.price(model))
            return reply

        limited = {**body, "max_tokens": body.get("max_output_tokens")}
        return self._metered(model, limited, attempts, count, send)

    def _capped_at(self, model: str) -> Price | None:
        if self._meter.limit is None:
            return None
        self._models.require_price(model)
        price = self._models.price(model)
        return price if price and (price.input or price.output) else None

    def _metered(
        self, model: str, body: Json, attempts: Attempts, count: Count, send: Callable[[Json], Json]
    ) -> Json:
        def counted(sent: Json) -> Json:
            reply = send(sent)
            count(usage_of(reply))
            return reply

        def produce() -> Iterator[Json]:
            if price := self._capped_at(model):
                yield self._meter.capped(model, price, body, counted, attempts.stop)
            else:
                reply = counted(body)
                self._meter.add(reply["usage"].get("cost"))
                yield reply

        [reply] = self._apart(produce)
        return reply

    def _apart(self, produce: Callable[[], Iterable[Json]]) -> Iterator[Json]:
        """Runs `produce` in a thread of its own, since a read from a socket cannot be interrupted."""
        waiter: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def run() -> None:
            try:
                for item in produce():
                    waiter.put(item)
                waiter.put(None)
            except BaseException as error:
                waiter.put(error)

        self._waiters.add(waiter)
        try:
            if self.cancelled.is_set():
                raise Stopped("The run was stopped.")
            threading.Thread(target=run, name="model-call", daemon=True).start()
            while (item := waiter.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self._waiters.discard(waiter)


def _unbounded(body: Json) -> str | None:
    """What in a Responses request makes the provider add input that the request does not show."""
    hosted = [
        f'the tool "{t["type"]}"' for t in body.get("tools") or () if t["type"] not in ("function", "custom")
    ]
    stored = [f'"{key}"' for key in ("previous_response_id", "conversation", "prompt") if body.get(key)]
    return next(iter(hosted + stored), None)
