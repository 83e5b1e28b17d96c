"""The gateway's life, its port, its tokens and its routes. No part of a request's path is ever passed on."""

import asyncio
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from typing import Any
from urllib.parse import parse_qs

from optimizer.core.chunks import Json
from optimizer.core.errors import BudgetSpent, OptimizerError, Stopped, UsageError
from optimizer.core.faults import MISSHAPEN, BadRequest
from optimizer.core.values import Credentials, Usage
from optimizer.engine.gateway.call import Call, ChatCompletions, Client, Upstream
from optimizer.engine.gateway.formats.anthropic import Messages
from optimizer.engine.gateway.formats.embeddings import EmbedContents, Embeddings
from optimizer.engine.gateway.formats.gemini import GenerateContent
from optimizer.engine.gateway.formats.interactions import Interaction
from optimizer.engine.gateway.formats.responses import Responses
from optimizer.engine.gateway.proxy import Proxy
from optimizer.engine.gateway.session import Session
from optimizer.engine.models import Models, chat, loop
from optimizer.engine.models.meter import Meter
from optimizer.engine.models.model import Attempts
from optimizer.engine.models.names import PROVIDERS
from optimizer.engine.models.routing import Routing

_OPENAI = re.compile(
    rf"POST (?:/(?!openai)(?P<provider>{'|'.join(PROVIDERS)}))?"
    r"(?:/v1|(?P<azure>/openai)(?:/v1|/deployments/(?P<deployment>[^/]+))?)?"
    r"/(?P<route>chat/completions|responses|embeddings)"
)
_ANTHROPIC = re.compile(r"POST /v1/messages(?P<counting>/count_tokens)?")
_GEMINI = re.compile(
    r"POST /(?P<version>v1|v1beta|v1alpha)/models/(?P<model>[^:]+):"
    r"(?P<method>generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents)"
)
_INTERACTIONS = re.compile(r"POST /(?P<version>v1|v1beta|v1alpha)/interactions")
_KEY_HEADERS = ("x-api-key", "x-goog-api-key", "api-key", "authorization")
_STATUS = {BadRequest: 400, BudgetSpent: 402, UsageError: 403, Stopped: 410}
_FINAL = {"x-should-retry": "false"}  # Whatever is worth another try has had it here already.
_KEEP_ALIVE_SECONDS = 10**7  # A client may come back to its connection after a tool of any length.
_STOPPED = "The run was stopped."


class Gateway(AbstractContextManager["Gateway"]):
    """It serves a program's names as `Routing` says.

    A metric's calls go to `judge_model`, or else to the model that they name, or else to `reflector`.
    """

    def __init__(
        self,
        models: Models,
        *,
        model: str | None,
        provider: str | None = None,
        meter: Meter | None = None,
        keep: Collection[str] = (),
        hosts: Sequence[str] = (),
        judge_model: str | None = None,
        reflector: str | None = None,
        embedding_model: str | None = None,
        named: Collection[str | None] = (),
    ) -> None:
        self.meter = meter or Meter()
        routing = Routing(
            model, keep, models.notify, (*named, judge_model, reflector), embedding_model, provider
        )
        self._upstream = Upstream(models, routing, self.meter, judge_model, reflector)
        self._sessions: dict[str, Session] = {}
        self._proxy = Proxy(hosts, self._sessions)
        self._calls: set[asyncio.Task[Any]] = set()
        self._connections: set[Any] = set()
        self._cancelled = False
        self._server = loop.run(self._listen())
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/v1"

    def __exit__(self, *exception: object) -> None:
        self.cancel()
        loop.run(self._stop_listening())

    def cancel(self) -> None:
        """Pending and later calls fail at once with Stopped."""
        if self._cancelled:
            return
        self._cancelled = True
        for session in list(self._sessions.values()):
            session.end(Stopped(_STOPPED))
        for call in list(self._calls):
            call.get_loop().call_soon_threadsafe(call.cancel)

    @contextmanager
    def session(self, seed: int, model: str | None = None) -> Iterator[Session]:
        """One rollout's credentials, good until the block ends. `model` comes before the gateway's."""
        token = secrets.token_hex(20)
        self._sessions[token] = session = Session(Credentials(self.url, token), seed, model)
        try:
            yield session
        finally:
            del self._sessions[token]
            session.end()

    def complete(self, model: str, body: Json) -> tuple[Json, Usage]:
        """A metered call from this process, to exactly the model named."""
        upstream, attempts = self._upstream, Attempts([self.meter])

        async def call() -> Json:
            with self._cancellable():
                return await chat.complete(upstream.models[model], body, attempts, upstream.send)

        return loop.run(call()), attempts.account.usage

    async def _answer(self, scope: Json, receive: Any, send: Any) -> None:
        """The ASGI application."""
        client = Client(scope, receive, send)
        key = next(filter(None, map(client.headers.get, _KEY_HEADERS)), "")
        session = self._sessions.get(key.rpartition(" ")[2])
        if session is None:
            problem = (
                "This is not the token of a running rollout. Let the client take its key from its usual "
                "variable, such as OPENAI_API_KEY."
            )
            await client.reply(401, _error(problem, "invalid_api_key"))
            return
        try:
            with self._cancellable():
                await self._route(scope, client, session)
        except OptimizerError as error:
            session.fail(error)
            status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 503)
            await client.reply(status, _failure(error), _FINAL)
        except (*MISSHAPEN, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            await client.reply(400, _error(f"The request is malformed: {cause}.", "invalid_request_error"))

    async def _route(self, scope: Json, client: Client, session: Session) -> None:
        route = f"{scope['method']} {scope['path'].rstrip('/')}"
        call = Call(self._upstream, session, client)
        if path := _OPENAI.fullmatch(route):
            await _openai(call, path, await client.json(), session)
        elif path := _ANTHROPIC.fullmatch(route):
            request = Messages(await client.json(), client.headers)
            await (call.count_tokens(request) if path["counting"] else call.generate(request))
        elif path := _GEMINI.fullmatch(route):
            await _gemini(call, path, await client.json())
        elif path := _INTERACTIONS.fullmatch(route):
            await call.generate(Interaction(await client.json(), path["version"], session.conversations))
        elif route == "GET /v1/describe":
            [asked] = parse_qs(scope["query_string"].decode()).get("model", [""])
            await client.reply(200, asdict(await (await call.route(asked)).profile()))
        elif route in ("GET /v1/models", "GET /models"):
            name = self._upstream.routing.default
            entries = [{"id": name, "object": "model", "created": 0, "owned_by": ""}] if name else []
            await client.reply(200, {"object": "list", "data": entries})
        elif route == "POST /v1/finish":
            await client.reply(200, session.finish())
        else:
            problem = (
                f"The gateway has no {route}: it serves text generation and embeddings. For another API, "
                "give its own client the host and key with `access = Access(hosts=[...], env=[...])`. Such "
                "calls are in no cost, and under no cap."
            )
            await client.reply(404, _error(problem, "not_found"))

    @contextmanager
    def _cancellable(self) -> Iterator[None]:
        call = asyncio.current_task()
        assert call
        self._calls.add(call)
        try:
            if self._cancelled:
                raise Stopped(_STOPPED)
            yield
        except asyncio.CancelledError:
            raise Stopped(_STOPPED) from None
        finally:
            self._calls.discard(call)

    async def _listen(self) -> asyncio.Server:
        """Not `uvicorn.Server`, which would not share its port with the proxy."""
        from uvicorn.config import Config
        from uvicorn.protocols.http.h11_impl import H11Protocol
        from uvicorn.server import ServerState

        config = Config(
            self._answer,
            interface="asgi3",
            http=H11Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        state = ServerState()
        self._connections = state.connections

        def connect() -> asyncio.Protocol:
            http = H11Protocol(config, state, {})
            http.access_log = False
            return _Doorway(http, self._proxy)

        return await asyncio.get_running_loop().create_server(connect, "127.0.0.1", 0, backlog=1024)

    async def _stop_listening(self) -> None:
        self._server.close()
        if self._calls:
            await asyncio.wait(self._calls)
        for connection in list(self._connections):
            connection.transport.close()


class _Doorway(asyncio.Protocol):
    """Gives a connection to the proxy if its first request names a host, and else to the HTTP server."""

    def __init__(self, http: asyncio.Protocol, proxy: Proxy) -> None:
        self._http = http
        self._proxy = proxy
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._received += data
        target = self._received.partition(b" ")[2]
        if not target and len(self._received) < len("OPTIONS /"):
            return
        protocol = self._http
        if not target.startswith(b"/"):
            protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._proxy.serve)
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(self._received)


async def _openai(call: Call, path: re.Match[str], body: Json, session: Session) -> None:
    sdk = path["provider"] or ("azure" if path["azure"] else "openai")
    if path["deployment"]:
        body["model"] = path["deployment"]
    if path["route"] == "embeddings":
        await call.embed(Embeddings(body, sdk))
    elif path["route"] == "responses":
        await call.generate(Responses(body, sdk, session.conversations))
    else:
        await call.generate(ChatCompletions(body, sdk))


async def _gemini(call: Call, path: re.Match[str], body: Json) -> None:
    version, model, method = path.group("version", "model", "method")
    if "embed" in method.lower():
        await call.embed(EmbedContents(body, version, model, method))
    elif method == "countTokens":
        await call.count_tokens(GenerateContent(body, version, model, method))
    else:
        await call.generate(GenerateContent(body, version, model, method))


def _failure(error: OptimizerError) -> Json:
    if not isinstance(error, BadRequest):
        return _error(str(error), type(error).__name__)
    body = _error(str(error), error.code)
    if error.generation:
        body["error"]["failed_generation"] = error.generation
    return body


def _error(message: str, code: str) -> Json:
    return {"error": {"message": message, "type": code, "code": code, "param": None}}
