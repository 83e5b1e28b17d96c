"""One named model: where it is served, what it costs, and a request sent to it until it is answered."""

import asyncio
import hashlib
import json
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from optimizer.core.chunks import Json
from optimizer.core.errors import LostRollout, Stopped, UsageError
from optimizer.core.faults import Fault
from optimizer.core.profile import Profile
from optimizer.engine.models import discovery, names, prices
from optimizer.engine.models.embedded import weights
from optimizer.engine.models.embedded.engine import Engine, setting
from optimizer.engine.models.endpoint import Endpoint
from optimizer.engine.models.prices import Account, Price, Unpriced
from optimizer.engine.models.quirks import Quirks
from optimizer.engine.models.retries import Retries, explain
from optimizer.engine.models.streams import Stream

_ENDPOINT_SECONDS = 600
_EMBEDDED_SECONDS = 3600
OnOutage = Callable[[str, str | None], object]
"""Is told a model's name, with why it does not answer, and again with None once it does."""


class Outgoing(Protocol):
    """A request on its way to a model: a `Chat`, or a `Forward` in another format."""

    body: Json
    limit: int | None
    """On the tokens of each reply."""
    copies: int
    """How many replies it asks for."""
    unseen_input: int
    """Tokens that the provider adds from an earlier reply."""
    unbounded: list[str]
    """What in it makes the provider bill for more than it shows."""

    async def attempt(self, endpoint: Endpoint, limit: int | None, stream: Stream | None) -> Json:
        """The reply as a chat completion. Raises Fault."""

    def probe(self) -> "Outgoing":
        """The smallest request that goes the same way."""


@dataclass
class Attempts:
    """What a caller and the attempts at its call tell each other."""

    payers: Sequence[Account] = ()
    """Each is charged for every request that is billed, even one whose reply is thrown away."""
    stream: Stream | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    account: Account = field(default_factory=Account)
    """Of this call alone."""
    held_up: bool = False
    """Whether the call has had to wait for an endpoint that failed, or for room under the cap."""


class Model:
    def __init__(
        self,
        name: str,
        given: dict[str, Price],
        patience: float,
        notify: Callable[[str], None],
        on_outage: OnOutage | None = None,
    ) -> None:
        """`given` are the user's prices."""
        names.check_allowed(name)
        self.name = name
        self.provider = None if names.is_embedded(name) else names.provider(name)
        self.id = name.partition("/")[2] if self.provider else name
        """The name that the endpoint is asked for."""
        self.free = self.provider is None or self.provider.free
        self.patience = patience
        self.notify = notify
        self.endpoint: Endpoint | None = None
        self.engine: Engine | None = None
        self.quirks = Quirks(name, notify)
        self.surveyed: Profile | None = None
        self.warned_at = -float("inf")
        """When the user was last told of an outage."""
        self._on_outage = on_outage
        self._outage: str | None = None
        self._given = given
        self._objection: str | None = None
        self._surveying = asyncio.Lock()
        self._checking = asyncio.Lock()
        self._connecting = threading.Lock()
        self._closed = False

    async def send(self, request: Outgoing, attempts: Attempts, limit: int | None = None) -> Json:
        """The reply as a chat completion. It always has `usage`, with `cost` where the price is known.

        `limit` takes the place of the request's own.
        """
        endpoint = self.endpoint or await asyncio.to_thread(self.connect)
        stream, retries = attempts.stream, None
        while not (self._closed or attempts.stop.is_set()):
            if stream:  # One that broke off before is held to its end, so that it can be tried again.
                broken = self.quirks.broken_streams
                stream.restart(whole=bool(broken) and _identity(request) in broken)
            try:
                return await self.attempt(endpoint, request, limit or request.limit, attempts)
            except Fault as raised:
                fault = endpoint.without_secrets(raised)
            if self._closed:
                break
            if stream and stream.begun:
                if fault.cause != "passing":
                    raise explain(self, fault, endpoint)
                self.quirks.broken_streams.add(_identity(request))
                raise LostRollout(f"The reply of {self.name} broke off: {fault.message}. Try again.")
            retries = retries or Retries(self, request, attempts)
            await retries.wait_after(fault, endpoint)
            endpoint = await asyncio.to_thread(self.connect)
        raise Stopped(f"The call to {self.name} was stopped.")

    async def attempt(
        self, endpoint: Endpoint, request: Outgoing, limit: int | None, attempts: Attempts
    ) -> Json:
        stream = attempts.stream
        try:
            completion = await request.attempt(endpoint, limit, stream)
        except BaseException:
            if stream and stream.written:  # What was written before a stream broke off is billed too.
                self._charge(
                    request, {"choices": [{"message": {"content": "".join(stream.written)}}]}, attempts
                )
            raise
        endpoint.answered = True
        self.tell_outage(None)
        return {**completion, "usage": self._charge(request, completion, attempts)}

    def tell_outage(self, cause: str | None) -> None:
        if self._on_outage and cause != self._outage:
            self._outage = cause
            self._on_outage(self.name, cause)

    def _charge(self, request: Outgoing, completion: Json, attempts: Attempts) -> Json:
        usage = prices.settled_usage(request.body, completion, self.price)
        for account in (attempts.account, *attempts.payers):
            account.add(usage, free=self.free)
        for name, used in completion.get("delegated", ()):  # Requests that the provider made on the way.
            other = name and Model(f"{self.name.partition('/')[0]}/{name}", self._given, 0, self.notify)
            (other or self)._charge(request, {"choices": [], "usage": used}, attempts)
        return usage

    @property
    def price(self) -> Price | None:
        """From --price, or else from the list. A model on this machine has one only if given by its name."""
        if named := self._given.get(self.name) or self._given.get(self.id):
            return named
        if self.free:
            return None
        self_hosted = self.surveyed and self.surveyed.server in discovery.SELF_HOSTED
        listed = None if self_hosted else self._list_price
        # A price given without a name is that of a chat model, and not of the embeddings beside it.
        return listed if listed and not listed.output else self._given.get("") or listed

    @cached_property
    def _list_price(self) -> Price | None:
        return prices.list_price(self.id, self.provider) if self.provider else None

    def require_price(self, needed_by: str = "--max-cost") -> None:
        """Raises Unpriced if what its calls cost could not be counted."""
        if self.price is None and not self.free:
            raise Unpriced(
                f"{needed_by} needs the price of {self.name}, which is not known. Pass it in dollars per "
                f"million input and output tokens: --price IN,OUT or --price '{self.name}=IN,OUT'."
            )

    async def profile(self) -> Profile:
        """The endpoint is asked about itself once. Neither downloads nor starts an embedded model."""
        async with self._surveying:
            with suppress(UsageError):  # The first call will say what is wrong.
                self.surveyed = self.surveyed or await discovery.survey(self)
        return self.surveyed or discovery.guess(self.name, self.provider)

    async def objection(self) -> str:
        """Why it cannot be used, or "" if it can. That is found out once, and costs nothing."""
        async with self._checking:
            if self._objection is None:
                try:
                    await discovery.check(self, await asyncio.to_thread(self.connect))
                    self._objection = ""
                except UsageError as error:
                    self._objection = str(error)
            return self._objection

    def connect(self) -> Endpoint:
        """Reads the address anew, since a user's tests may point one name at server after server.

        It blocks while an embedded model is downloaded and started, if need be.
        """
        with self._connecting:
            url, key = self._address()
            if self.endpoint and (self.endpoint.url, self.endpoint.key) == (url, key):
                return self.endpoint
            if self.endpoint:
                self.quirks, self.surveyed = Quirks(self.name, self.notify), None
            timeout = setting(
                "OPTIMIZE_REQUEST_TIMEOUT", _ENDPOINT_SECONDS if self.provider else _EMBEDDED_SECONDS
            )
            headers = self.provider.headers(key) if self.provider else {"Authorization": f"Bearer {key}"}
            self.endpoint = Endpoint(url, key, headers=headers, timeout=timeout)
            if self.engine:
                self.notify(f"{self.name} runs on {self.engine.hardware}.")
            return self.endpoint

    def share(self) -> dict[str, str]:
        """Variables that make a child process use this process's engine instead of starting its own."""
        if self.provider:
            return {}
        with self._connecting:
            url, key = self._address()
        if self.engine:
            self.engine.keep_running()
        return {self._share_variable: f"{url} {key}"}

    def close(self) -> None:
        self._closed = True
        if self.engine:
            self.engine.close()

    @property
    def _share_variable(self) -> str:
        return "OPTIMIZE_ENGINE_" + hashlib.sha256(self.name.encode()).hexdigest()[:8].upper()

    def _address(self) -> tuple[str, str]:
        if self.provider:
            return self.provider.address()
        if shared := os.environ.get(self._share_variable):
            url, _, key = shared.partition(" ")
            return url, key
        self.engine = self.engine or Engine(weights.locate(self.name, self.notify))
        if self._closed:
            self.engine.close()
        return self.engine.url(), self.engine.key


def _identity(request: Outgoing) -> int:
    return hash(json.dumps(request.body, default=str))
