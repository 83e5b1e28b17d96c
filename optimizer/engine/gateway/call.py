"""The path of every model call: decoded, routed, reserved for, sent with retries, and recorded."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from optimizer.core.chunks import Json
from optimizer.core.errors import LostRollout, OptimizerError, Stopped, UsageError
from optimizer.core.faults import CONTENT_FILTER, MALFORMED_CALL, BadRequest, NoRoute
from optimizer.core.values import Step
from optimizer.engine.gateway.formats.base import Event, Request, Translatable, text_of
from optimizer.engine.gateway.formats.embeddings import EmbedContents, Embeddings
from optimizer.engine.gateway.session import GAVE_UP, Session
from optimizer.engine.gateway.vectors import VectorCache
from optimizer.engine.models import Models, chat, is_embedded, tokens
from optimizer.engine.models.meter import Meter
from optimizer.engine.models.model import Attempts, Model, Outgoing
from optimizer.engine.models.routing import UNNAMED, Asked, Routing
from optimizer.engine.models.streams import PING, Stream

_MOST_BYTES = 64 << 20
_SECONDS_BETWEEN_PINGS = 0.25
_INPUTS_RECORDED = 5
_CHARACTERS_RECORDED = 500
_CONTINUE = {"role": "user", "content": "Write that reply again from its first character, and complete it."}
_NO_PREFILL = (
    "The program begins the model's reply for it, which {model} cannot continue. It is asked to complete the "
    "reply instead, as the program would have to ask it."
)


@dataclass
class Upstream:
    """What all of a gateway's calls share."""

    models: Models
    routing: Routing
    meter: Meter
    judge_model: str | None
    reflector: str | None
    vectors: VectorCache = field(default_factory=VectorCache)
    unpriced: dict[str, bool] = field(default_factory=dict)
    """Each model that was called without a price, and whether the user has been told."""

    async def route(self, session: Session, asked: Asked) -> Model:
        if session.grading:  # Rollouts on different models are compared by one judge.
            return self.models[self.judge_model or await self._judge(session, asked)]
        return self.models[self.routing.serving(asked, session.model)]

    async def _judge(self, session: Session, asked: Asked) -> str:
        """The model that the metric names, if it may be used, and else the reflector."""
        if own := self.routing.own(asked):
            if not (objection := await self._objection(own)):
                return own
            cause = f'The metric asks for "{asked.name}", which cannot be used. {objection}'
        elif asked.name == UNNAMED:
            cause = "The metric names no model."
        else:
            cause = f'The metric asks for "{asked.name}", but its provider was not named.'
        reflector = self.reflector or self.routing.default
        if reflector is None:
            raise UsageError(f"{cause} Pass --judge-model PROVIDER/NAME.")
        mend = "A model may favour its own work: name another with --judge-model."
        session.notices[f"{cause} So the reflector's model, {reflector}, grades. {mend}"] = None
        return reflector

    async def _objection(self, name: str) -> str:
        try:
            return await self.models[name].objection()
        except UsageError as error:  # It is not among the allowed models.
            return str(error)

    async def send(self, model: Model, request: Outgoing, attempts: Attempts) -> Json:
        if self.meter.limit is not None:
            return await self.meter.send(model, request, attempts)
        completion = await model.send(request, attempts)
        if "cost" not in completion["usage"] and not model.free:
            self.unpriced.setdefault(model.name, False)
        for name, told in self.unpriced.items():
            if self.meter.spent and not told:
                self.unpriced[name] = True
                self.models.notify(
                    f"The price of {name} is not known, so neither is the whole cost. "
                    f"Pass --price '{name}=IN,OUT'."
                )
        return completion


class Call:
    """One request of a rollout's."""

    def __init__(self, upstream: Upstream, session: Session, client: "Client") -> None:
        self._upstream = upstream
        self._session = session
        self._client = client
        self._path = client.headers.get("x-optimize-path", "")
        self._by_harness = "x-optimize-harness" in client.headers
        self._attempts = Attempts([session.account, upstream.meter], stop=session.ended)
        self._choice: Json = {}

    async def route(self, name: str | None, sdk: str = "openai") -> Model:
        return await self._upstream.route(self._session, Asked(name or UNNAMED, sdk, self._by_harness))

    async def generate(self, request: Request) -> None:
        self._client.error_event = request.error_event
        request.chat = self._session.without_copies(request.chat)
        model = await self.route(request.chat.get("model"), request.sdk)
        with self._recorded("model", model.name, request.chat):
            rest = await self._unchanged(model, request)
            if rest is None:
                rest = await self._translated(model, request)
            await self._notice_giving_up()
        if request.streamed:
            await self._client.stream(rest, last=True)
        else:
            await self._client.reply(200, rest[0])

    async def _unchanged(self, model: Model, request: Request) -> list[Event] | None:
        """What is left to deliver of the provider's own reply. None if it lacks the request's format."""
        if not (isinstance(request, Translatable) and request.goes_unchanged_to(model)):
            return None
        await model.profile()  # A server that turns out to be the user's own is not priced from the list.
        stream = self._open_stream(request, lambda event: [event])
        try:
            completion = await self._upstream.send(model, request.forward(model), self._attempts)
        except NoRoute:
            if request.sdk in ("anthropic", "gemini"):
                raise
            model.quirks.has_responses = False
            return None
        self._choice = completion["choices"][0]
        request.note(completion["events"], completion)
        return request.stream_of(stream.held) if stream else list(completion["events"])

    async def _translated(self, model: Model, request: Request) -> list[Event]:
        """What is left to deliver of a chat completion, in the request's format."""
        if request.lost:
            needs = f"which needs the {request.api} that {model.name} lacks"
            raise BadRequest(f"The request has {request.lost[0]}, {needs}.")
        chat.check(request.chat)
        seed = self._session.seed_for(self._path, request.chat)
        request.id = f"{seed:08x}"
        sent, origin = dict(request.chat), self._origin(model, request)
        if origin != "own_model":
            sent["messages"] = self._session.with_thoughts(sent["messages"])
            sent["seed"] = seed if sent.get("seed") is None else sent["seed"]
        if request.prefill:
            sent["messages"] = [*sent["messages"], _CONTINUE]
            self._session.notices[_NO_PREFILL.format(model=model.name)] = None
        stream = None if request.prefill else self._open_stream(request, request.events_for)
        completion = await chat.complete(model, sent, self._attempts, self._upstream.send, origin)
        self._choice = completion["choices"][0]
        self._session.remember_thoughts(sent["messages"][-1], completion)
        if request.prefill:
            message = self._choice["message"]
            message["content"] = text_of(message).removeprefix(request.prefill)
        reply = request.reply_from(completion)
        if isinstance(request, Translatable):
            request.note([reply], completion)
        if not request.streamed:
            return [reply]
        held = stream.held if stream else []
        return [event for chunk in held for event in request.events_for(chunk)] + request.ending(reply)

    def _origin(self, model: Model, request: Request) -> chat.Origin:
        if self._by_harness:
            return "harness"
        if request.sdk in ("anthropic", "gemini"):
            return "translation"
        is_own = model.provider and request.chat.get("model") in (model.id, model.name)
        return "own_model" if is_own and isinstance(request, ChatCompletions) else "other_model"

    def _open_stream(self, request: Request, translate: Callable[[Json], list[Event]]) -> Stream | None:
        async def pass_on(event: Json) -> None:
            if self._session.ended.is_set():
                raise Stopped("The call was stopped.")
            if event is not PING:
                await self._notice_giving_up()
            await self._client.stream([] if event is PING else translate(event))

        self._attempts.stream = Stream(pass_on) if request.streamed else None
        return self._attempts.stream

    async def _notice_giving_up(self) -> None:
        """A program's own time-out that fires while its call is held up is not the program's fault."""
        if self._attempts.held_up and await self._client.has_hung_up():
            self._session.fail(LostRollout(GAVE_UP))
        self._attempts.held_up = False

    @contextmanager
    def _recorded(self, kind: Literal["model", "step"], name: str, shown: Json) -> Iterator[None]:
        started, problem = time.time(), None
        with self._session.calling(self._attempts):
            try:
                yield
            except OptimizerError as error:
                self._session.fail(error)
                problem = error
        refusal = problem if isinstance(problem, BadRequest) else _silent_refusal(name, self._choice)
        failure, account = problem or refusal, self._attempts.account
        step = Step(
            kind,
            name,
            shown,
            self._choice.get("message"),
            error=str(failure) if failure else None,
            path=self._path,
            started=started,
            ended=time.time(),
            usage=account.usage if account.usage.model_calls else None,
            cached_tokens=account.cached_tokens,
            cache_discount=account.cache_discount,
        )
        self._session.record(step, refusal, cut_off=self._choice.get("finish_reason") == "length")
        if problem:
            raise problem

    async def count_tokens(self, request: Translatable) -> None:
        """It is free, and is no step."""
        model = await self.route(request.chat.get("model"), request.sdk)
        if not request.goes_unchanged_to(model):
            await self._client.reply(200, {request.count_field: tokens.estimate(request.chat)})
            return
        self._attempts.payers = ()
        with self._session.calling(self._attempts):
            completion = await model.send(request.counting(model), self._attempts)
        await self._client.reply(200, completion["events"][0])

    async def embed(self, request: Embeddings | EmbedContents) -> None:
        upstream = self._upstream
        model = upstream.models[upstream.routing.embedding(Asked(request.asked, request.sdk))]
        if is_embedded(model.name):
            raise UsageError(f"{model.name} makes no embeddings. Pass --embedding-model ollama/NAME, say.")
        first = [str(text)[:_CHARACTERS_RECORDED] for text in request.texts[:_INPUTS_RECORDED]]
        shown = {"model": model.name, "inputs": len(request.texts), "first": first}
        with self._recorded("step", "embeddings", shown):
            await model.profile()
            send = partial(upstream.send, model, attempts=self._attempts)
            vectors = await upstream.vectors.embed(model.name, request.batch(model), send)
            await self._notice_giving_up()
        read = self._attempts.account.usage.input_tokens
        await self._client.reply(200, request.reply_from(vectors, model.id, read))


def _silent_refusal(model: str, choice: Json) -> BadRequest | None:
    """A provider may refuse in a reply that looks like any other."""
    finish = str(choice.get("finish_reason")).lower()
    if finish == CONTENT_FILTER:
        return BadRequest(f"The content filter of {model} blocked the request.", CONTENT_FILTER)
    if "malformed" in finish:
        return BadRequest(f"{model} wrote a call that its provider could not read.", MALFORMED_CALL)
    return None


class ChatCompletions(Request):
    """The format that the others are translated to."""

    def __init__(self, body: Json, sdk: str) -> None:
        self.chat = body
        self.sdk = sdk
        self.streamed = bool(body.get("stream"))

    def reply_from(self, completion: Json) -> Json:
        return completion

    def events_for(self, chunk: Json) -> list[Event]:
        return [chunk]

    def ending(self, reply: Json) -> list[Event]:
        """A program that did not ask for usage expects every chunk to have a choice."""
        wants_usage = (self.chat.get("stream_options") or {}).get("include_usage")
        usage = {**reply, "object": "chat.completion.chunk", "choices": []}
        return [usage, "[DONE]"] if wants_usage else ["[DONE]"]


class Client:
    """The program's end of one request, over ASGI. Writing to one that has hung up does nothing."""

    def __init__(
        self, scope: Json, receive: Callable[[], Awaitable[Json]], send: Callable[[Json], Awaitable[None]]
    ) -> None:
        self.headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        self.error_event: Callable[[int, Json], Json] | None = None
        self._receive = receive
        self._send = send
        self._streaming = False
        self._written_at = time.monotonic()

    async def json(self) -> Json:
        data, more = bytearray(), True
        while more:
            message = await self._receive()
            data += message.get("body", b"")
            more = message.get("more_body", False)
            if len(data) > _MOST_BYTES:
                raise ValueError(f"a request may hold at most {_MOST_BYTES >> 20} MiB")
        body = json.loads(data)
        if not isinstance(body, dict):
            raise ValueError("its body is not a JSON object")
        return body

    async def has_hung_up(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                return bool((await self._receive())["type"] == "http.disconnect")
        return False

    async def reply(self, status: int, data: Any, headers: Mapping[str, str] | None = None) -> None:
        """An error that comes once a stream has begun is that stream's last event."""
        if self._streaming and self.error_event:
            await self.stream([self.error_event(status, data["error"])], last=True)
            return
        body = json.dumps(data).encode()
        await self._start(status, "application/json", {**(headers or {}), "content-length": str(len(body))})
        await self._send({"type": "http.response.body", "body": body})

    async def stream(self, events: list[Event], *, last: bool = False) -> None:
        """With no events, a blank line now and then keeps the program's read from timing out."""
        if not (events or last) and time.monotonic() - self._written_at < _SECONDS_BETWEEN_PINGS:
            return
        if not self._streaming:
            self._streaming = True
            await self._start(200, "text/event-stream", {})
        self._written_at = time.monotonic()
        text = "".join(map(_server_sent, events)) or "\n"
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": not last})

    async def _start(self, status: int, kind: str, headers: Mapping[str, str]) -> None:
        fields = [
            (name.encode(), value.encode()) for name, value in {"content-type": kind, **headers}.items()
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": fields})


def _server_sent(event: Event) -> str:
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if event.get("type") else ""
    return f"{name}data: {json.dumps(event)}\n\n"
