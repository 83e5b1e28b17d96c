"""A request that goes to its provider in the format in which a program wrote it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from optimizer.core.chunks import Json
from optimizer.core.faults import MISSHAPEN, Fault
from optimizer.engine.models.endpoint import Endpoint
from optimizer.engine.models.model import Model
from optimizer.engine.models.streams import DONE, Stage, Stream


@dataclass
class Forward:
    model: Model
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
    stage: Callable[[Json], Stage] = lambda event: "closing"
    limit: int | None = None
    limit_at: tuple[str, ...] = ()
    """The keys that lead to the limit in `body`."""
    copies: int = 1
    unseen_input: int = 0
    unbounded: list[str] = field(default_factory=list)

    async def attempt(self, endpoint: Endpoint, limit: int | None, stream: Stream | None) -> Json:
        """The completion has the provider's own reply, or its events, under "events"."""
        provider, quirks = self.model.provider, self.model.quirks
        url = (endpoint.root if self.own else endpoint.url) + self.path
        headers = {**provider.own_headers(endpoint.key), **self.headers} if provider and self.own else None
        body = self.body if limit == self.limit else _with(self.body, self.limit_at, limit)
        events: list[Json] = []

        async def take(event: Json) -> None:
            if event and event is not DONE:
                events.append(event)
                if stream:
                    await stream.take(event, self.stage(event))
            elif stream:
                await stream.ping()

        while True:
            sent = quirks.without_refused(body)
            try:
                await endpoint.stream(url, sent, take, headers)
                break
            except Fault as fault:
                if events or not quirks.learn_sampling(body, sent, fault):
                    raise
        try:
            return {**self.read(events), "events": events}
        except MISSHAPEN:
            raise Fault.read(200, events) from None

    def probe(self) -> "Forward":
        return replace(self, body=self.smallest)


def _with(data: Json, keys: tuple[str, ...], value: Any) -> Json:
    key, *inner = keys
    return {**data, key: _with(data.get(key) or {}, tuple(inner), value) if inner else value}
