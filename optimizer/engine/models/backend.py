"""One named model: where it is served, what it can do and what it costs."""

import difflib
import hashlib
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from optimizer.core.chunks import Json
from optimizer.core.errors import UsageError
from optimizer.core.faults import Fault
from optimizer.core.profile import SMALL_BELOW, Profile
from optimizer.engine.models import discovery, names, prices
from optimizer.engine.models.embedded import weights
from optimizer.engine.models.embedded.engine import Engine, context_tokens, setting, slots
from optimizer.engine.models.prices import Price
from optimizer.engine.models.quirks import Quirks
from optimizer.engine.models.retries import FIRST_CONTACT_SECONDS, Retries

if TYPE_CHECKING:
    from optimizer.engine.models.endpoint import Endpoint

_ENDPOINT_SECONDS = 600
_EMBEDDED_SECONDS = 3600
_ANTHROPIC_VERSION = "2023-06-01"
_ROOMY_CONTEXT = 8192


@dataclass
class _Connection:
    """What holds for as long as the model's address stays the same."""

    endpoint: "Endpoint"
    quirks: Quirks
    profile: Profile | None = None
    listing: list[Json] = field(default_factory=list)
    denial: Fault | None = None
    """What the endpoint said instead of listing its models."""
    checked: bool = False


class Backend:
    def __init__(
        self, name: str, given: dict[str, Price], patience: float, notify: Callable[[str], None]
    ) -> None:
        """`given` are the user's prices."""
        names.check_allowed(name)
        self.name = name
        self.provider = None if names.is_embedded(name) else names.provider(name)
        self.id = name.partition("/")[2] if self.provider else name
        """The name that the endpoint is asked for."""
        self.retries = Retries(name, self.provider, lambda: self._connect().endpoint, patience, notify)
        self._given = given
        self._notify = notify
        self._lock = threading.Lock()
        self._surveying = threading.Lock()
        self._engine: Engine | None = None
        self._connection: _Connection | None = None

    @property
    def quirks(self) -> Quirks:
        return self._connect().quirks

    @property
    def free(self) -> bool:
        return self.provider is None or self.provider.free

    @property
    def price(self) -> Price | None:
        if named := self._given.get(self.name) or self._given.get(self.id):
            return named
        if self.free:
            return None
        profile = self._connection and self._connection.profile
        listed = None if profile and profile.server in discovery.SELF_HOSTED else self._list_price
        # A price given without a name is that of a chat model, and not of the embeddings beside it.
        return listed if listed and not listed.output else self._given.get("") or listed

    @cached_property
    def _list_price(self) -> Price | None:
        return prices.list_price(self.id, self.provider) if self.provider else None

    def profile(self) -> Profile:
        """Asks an endpoint about itself once, and neither downloads nor starts an embedded model."""
        if self.provider is None:
            small = (weights.parameters(self.name) or 0) < SMALL_BELOW
            return Profile(
                self.name, small, context_tokens(), grammar=True, free=True, batch=slots(), server="llama.cpp"
            )
        try:
            profile = self._survey().profile
        except UsageError:  # The first call will say what is wrong.
            profile = None
        profile = profile or discovery.guess(self.name, self.provider)
        return replace(profile, context_tokens=setting("OPTIMIZE_CONTEXT", profile.context_tokens, least=256))

    def check(self) -> None:
        """Raises UsageError for a wrong address, key, region or name, and spends nothing."""
        connection = self._survey() if self.provider else self._connect()
        if self.provider and not connection.checked:
            if fault := self._objection(connection):
                explained = self.retries.explain(fault, connection.endpoint)
                raise UsageError(f"{explained}{self._alike(connection.listing)}")
            connection.checked = True

    def own_headers(self, key: str) -> dict[str, str]:
        """The credentials for the provider's own format."""
        assert self.provider
        if self.provider.prefix == "gemini":
            return {"x-goog-api-key": key}
        if self.provider.prefix != "anthropic":
            return self._headers(key)
        is_token = self.provider.key_variable == "ANTHROPIC_AUTH_TOKEN"
        credential = self._headers(key) if is_token else {"x-api-key": key}
        return {**credential, "anthropic-version": _ANTHROPIC_VERSION}

    def share(self) -> dict[str, str]:
        if self.provider:
            return {}
        url, key = self._address()
        if self._engine:
            self._engine.keep_running()
        return {self._share_variable: f"{url} {key}"}

    def close(self) -> None:
        self.retries.closed = True
        if self._engine:
            self._engine.close()
        if self._connection:
            self._connection.endpoint.close()

    @property
    def _share_variable(self) -> str:
        return "OPTIMIZE_ENGINE_" + hashlib.sha256(self.name.encode()).hexdigest()[:8].upper()

    def _address(self) -> tuple[str, str]:
        """The base URL and the key. An embedded model is downloaded and started if need be."""
        if self.provider:
            return self.provider.address()
        if shared := os.environ.get(self._share_variable):
            url, _, key = shared.partition(" ")
            return url, key
        with self._lock:
            self._engine = self._engine or Engine(weights.locate(self.name, self._notify))
            self.retries.own_engine = True
        if self.retries.closed:
            self._engine.close()
        return self._engine.url(), self._engine.key

    def _headers(self, key: str) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {key or 'none'}"}
        if self.name.startswith("azure/"):
            headers["api-key"] = key
        if self.name.startswith("openai/"):
            ids = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
            headers |= {header: os.environ[name] for header, name in ids.items() if os.environ.get(name)}
        return headers

    def _connect(self) -> _Connection:
        """The address is read for each call: a user's tests may point one name at server after server."""
        from optimizer.engine.models.endpoint import Endpoint

        url, key = address = self._address()
        with self._lock:
            if self._connection is None or self._connection.endpoint.address != address:
                seconds = _ENDPOINT_SECONDS if self.provider else _EMBEDDED_SECONDS
                timeout = setting("OPTIMIZE_REQUEST_TIMEOUT", seconds)
                endpoint = Endpoint(url, key, headers=self._headers(key), timeout=timeout)
                self._connection = _Connection(endpoint, Quirks(self.name, self._notify))
                if self._engine:
                    self._notify(f"{self.name} runs on {self._engine.hardware}.")
            return self._connection

    def _survey(self) -> _Connection:
        assert self.provider
        connection = self._connect()
        with self._surveying:
            if connection.profile is None:
                self._list_models(connection)
                guessed = discovery.guess(self.name, self.provider)
                connection.profile = discovery.survey(guessed, connection.endpoint, connection.listing)
                self._warn_of_a_small_context(connection.profile)
        return connection

    def _list_models(self, connection: _Connection) -> None:
        endpoint = connection.endpoint
        deadline = time.monotonic() + FIRST_CONTACT_SECONDS
        while True:
            try:
                reply = self._ask(endpoint, "/models")
            except Fault as fault:
                if fault.cause == "unreachable" and time.monotonic() < deadline:
                    time.sleep(0.5)
                    continue
                if not endpoint.reached and (fault.cause == "unreachable" or fault.code == "timeout"):
                    raise self.retries.explain(fault, endpoint) from None
                connection.denial = fault
            else:
                entries = reply.get("data") if isinstance(reply, dict) else reply
                entries = entries if isinstance(entries, list) else []
                connection.listing = [entry for entry in entries if isinstance(entry, dict)]
            endpoint.reached = True
            return

    def _ask(self, endpoint: "Endpoint", route: str) -> object:
        own = self.own_headers(endpoint.key) if self.name.startswith("anthropic/") else None
        return endpoint.fetch(endpoint.url + route, headers=own, seconds=discovery.ASKING_SECONDS)

    def _objection(self, connection: _Connection) -> Fault | None:
        """The list of models is optional and may leave out aliases, so only a refusal counts."""
        endpoint, denial = connection.endpoint, connection.denial
        denied = denial is not None and denial.cause in ("key", "region") and not _is_scoped(denial)
        unlisted = bool(connection.listing) and not discovery.entry_of(self.id, connection.listing)
        # Azure lists models, and is asked for deployments.
        if not (denied or unlisted or self.name.startswith("azure/")):
            return None
        try:
            if unlisted and self.name.startswith("anthropic/"):  # It looks at a request's messages first.
                self._ask(endpoint, f"/models/{quote(self.id, safe='')}")
        except Fault as fault:
            if fault.names_no_model:
                return fault
        try:  # No endpoint bills a request without messages, and most look at its key and its model first.
            empty = {"model": self.id, "messages": []}
            endpoint.fetch(f"{endpoint.url}/chat/completions", empty, seconds=discovery.ASKING_SECONDS)
        except Fault as fault:
            if fault.names_no_model or fault.cause in ("key", "region"):
                return fault
        return None

    def _alike(self, listing: list[Json]) -> str:
        listed = [str(entry.get("id")).removeprefix("models/") for entry in listing]
        alike = [name for name in difflib.get_close_matches(self.id, listed) if name != self.id]
        return f" It lists {', '.join(alike)}." if alike and not self.name.startswith("azure/") else ""

    def _warn_of_a_small_context(self, profile: Profile) -> None:
        if profile.server == "ollama" and profile.context_tokens < _ROOMY_CONTEXT:
            self._notify(
                f"Ollama gives {self.name} a context of {profile.context_tokens:,} tokens, and silently "
                "drops what does not fit. For more, start it with OLLAMA_CONTEXT_LENGTH=16384."
            )


def _is_scoped(fault: Fault) -> bool:
    """A key may be allowed to chat but not to read the list of models."""
    return "scope" in fault.text or "permission" in fault.text
