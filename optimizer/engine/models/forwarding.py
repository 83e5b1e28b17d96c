"""A request that goes to its provider in the format in which a program wrote it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from optimizer.core.chunks import Json
from optimizer.core.faults import Fault
from optimizer.engine.models import tokens
from optimizer.engine.models.backend import Backend
from optimizer.engine.models.retries import Attempts

if TYPE_CHECKING:
    from optimizer.engine.models.endpoint import Endpoint


@dataclass(frozen=True)
class Forward:
    path: str
    """Below the server's root if it is `own`, and else beside the chat completions."""
    body: Json
    read: Callable[[list[Json]], Json]
    """The reply, or a stream's events, as a chat completion. Raises Fault unless they are whole."""
    smallest: Json
    """The least that can be asked at this path."""
    own: bool = False
    """Whether the format is the provider's own, with its own credentials, and not OpenAI's."""
    headers: Mapping[str, str] = field(default_factory=dict)


def forward(backend: Backend, request: Forward, attempts: Attempts) -> Json:
    """A priced chat completion, with the provider's own reply or events under "events"."""

    def send(endpoint: "Endpoint", body: Json) -> Json:
        url = (endpoint.root if request.own else endpoint.url) + request.path
        headers = {**backend.own_headers(endpoint.key), **request.headers} if request.own else None
        while True:
            sent = backend.quirks.without_refused(body)
            try:
                events = [event for event in endpoint.events(url, sent, headers) if event]
                break
            except Fault as fault:
                if not backend.quirks.learn_sampling(body, sent, fault):
                    raise
        try:
            completion = request.read(events)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise Fault.read(200, events, {}) from None
        usage = tokens.settled_usage({"messages": body}, completion, backend.price)
        return {**completion, "usage": usage, "events": events}

    def probe(endpoint: "Endpoint") -> None:
        attempts.paid(send(endpoint, request.smallest)["usage"])

    backend.profile()  # A server that turns out to be the user's own is not priced from the list.
    return backend.retries.call(lambda endpoint: send(endpoint, request.body), probe, attempts)
