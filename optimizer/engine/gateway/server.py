"""The gateway's life, its tokens and its routes."""

import base64
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Self
from urllib.parse import parse_qs, urlsplit

from optimizer.core.chunks import Json
from optimizer.core.errors import BudgetSpent, OptimizerError, Stopped, UsageError
from optimizer.core.values import Credentials, Usage
from optimizer.engine.gateway.calls import failure_body
from optimizer.engine.gateway.meter import Meter
from optimizer.engine.gateway.proxy import Proxy, address
from optimizer.engine.gateway.routes import Routes
from optimizer.engine.gateway.session import Session
from optimizer.engine.gateway.upstream import Upstream
from optimizer.engine.gateway.wire import Exchange, Listener, error_body
from optimizer.engine.models import Attempts, BadRequest, Models
from optimizer.engine.models.routing import Routing

# Whatever is worth another try has had it here already.
_FINAL = {"X-Should-Retry": "false"}
_STATUS = {BadRequest: 400, BudgetSpent: 402, UsageError: 403, Stopped: 410}


class Gateway:
    """`model` serves every name that a program asks for, except those in `keep`.

    `named` are the other models that the user named: their providers may serve a program's own names.
    """

    def __init__(
        self,
        models: Models,
        *,
        model: str | None,
        meter: Meter | None = None,
        keep: Collection[str] = (),
        hosts: Sequence[str] = (),
        judge_model: str | None = None,
        embedding_model: str | None = None,
        named: Collection[str | None] = (),
    ) -> None:
        self.meter = meter or Meter()
        self._models = models
        self._proxy = Proxy(hosts)
        self._upstream = Upstream(models, self.meter)
        routing = Routing(model, keep, models.notify, (*named, judge_model), embedding_model)
        self._routes = Routes(self._upstream, routing, judge_model)
        self._sessions: dict[str, Session] = {}
        self._listener = Listener(self._answer)
        self.url = f"http://127.0.0.1:{self._listener.port}/v1"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.cancel()
        self._listener.close()

    def cancel(self) -> None:
        """Pending and later calls fail at once with Stopped."""
        for session in list(self._sessions.values()):
            session.end(Stopped("The run was stopped."))
        self._upstream.cancel()

    @contextmanager
    def session(self, seed: int, model: str | None = None) -> Iterator[Session]:
        """One rollout's credentials, good until the block ends. `model` replaces the gateway's for it."""
        token = secrets.token_hex(20)
        self._sessions[token] = session = Session(Credentials(self.url, token), seed, model)
        try:
            yield session
        finally:
            del self._sessions[token]
            session.end()

    def complete(self, model: str, body: Json) -> tuple[Json, Usage]:
        """A metered call from this process, to exactly the model named."""
        paid: list[Usage] = []
        reply = self._upstream.complete(model, body, Attempts(self._upstream.cancelled), paid.append)
        return reply, sum(paid, Usage())

    def _answer(self, exchange: Exchange) -> None:
        session = None
        try:
            proxied = not exchange.path.startswith("/") and not self._is_own(exchange)
            session = self._sessions.get(_token(exchange, proxied))
            if session is None:
                _refuse(exchange, proxied)
            elif proxied:
                self._proxy.relay(exchange, session, exchange.body())
            else:
                self._route(exchange, session)
        except OptimizerError as error:
            if session and not isinstance(error, BadRequest):
                session.fail(error)
            status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 503)
            exchange.reply(status, failure_body(error), _FINAL)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            exchange.close_connection = True
            problem = f"{error} is missing" if isinstance(error, KeyError) else error
            exchange.reply(400, error_body(f"The request is malformed: {problem}.", "invalid_request_error"))

    def _is_own(self, exchange: Exchange) -> bool:
        """A client that is told of a proxy may send even its model calls through it."""
        return exchange.command != "CONNECT" and address(exchange.path) == address(self.url)

    def _route(self, exchange: Exchange, session: Session) -> None:
        data, parts = exchange.body(), urlsplit(exchange.path)
        if exchange.command == "POST" and self._routes.post(exchange, session, parts.path.rstrip("/"), data):
            return
        match exchange.command, parts.path.removeprefix("/v1").strip("/"):
            case "GET", "describe":
                model = self._routes.serving(session, parse_qs(parts.query).get("model", [""])[0])
                exchange.reply(200, asdict(self._models.describe(model)))
            case "GET", "models":
                model = self._routes.serving(session, None)
                entry = {"id": model, "object": "model", "created": 0, "owned_by": ""}
                exchange.reply(200, {"object": "list", "data": [entry]})
            case "POST", "finish":
                exchange.reply(200, session.finish())
            case _:
                problem = (
                    f"The gateway has no {exchange.command} {parts.path}: it serves text generation and "
                    "embeddings. For another API, give its own client the host and key with "
                    "`access = Access(hosts=[...], env=[...])`."
                )
                exchange.reply(404, error_body(problem, "not_found"))


def _token(exchange: Exchange, proxied: bool) -> str:
    names = (
        ("Proxy-Authorization",) if proxied else ("x-api-key", "x-goog-api-key", "api-key", "Authorization")
    )
    header = next(filter(None, map(exchange.headers.get, names)), "")
    scheme, _, value = header.strip().rpartition(" ")
    if scheme.lower() == "basic":
        return base64.b64decode(value).decode().rpartition(":")[2]
    return value


def _refuse(exchange: Exchange, proxied: bool) -> None:
    exchange.body()
    problem = (
        "This is not the token of a running rollout. Let the client take its key from its usual variable, "
        "such as OPENAI_API_KEY."
    )
    challenge = {"Proxy-Authenticate": 'Basic realm="gateway"'} if proxied else {}
    exchange.reply(407 if proxied else 401, error_body(problem, "invalid_api_key"), challenge)
