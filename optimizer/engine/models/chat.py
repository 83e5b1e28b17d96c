"""One chat request to one model: fitted to what it takes, sent until it is answered, and priced."""

import itertools
import json
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from optimizer.core import chunks, reasoning
from optimizer.core.chunks import Json
from optimizer.core.errors import LostRollout
from optimizer.core.faults import OVERFLOW, BadRequest, Fault
from optimizer.engine.models import names, replies, responses, tokens
from optimizer.engine.models.backend import Backend
from optimizer.engine.models.retries import Attempts

if TYPE_CHECKING:
    from optimizer.engine.models.endpoint import Endpoint

T = TypeVar("T")
Send = Callable[[Json], Json]
Pay = Callable[[Json, Send], Json]
"""Makes one paid request with `Send`, and may lower its limit on output to what a budget allows."""

PROBE: Json = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 16}
_EMBEDDED_MAX_TOKENS = 2048  # A small model that falls into a loop would otherwise fill its context.
_ROOM_TO_THINK = 16_384
_SURELY_TOO_LONG = 1.5
"""Estimated tokens per token of context: beyond what any tokenizer could save on the estimate."""


def checked(body: Json) -> Json:
    messages = body.get("messages")
    if not messages or not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise BadRequest('"messages" must be a list of at least one object with a role and content.')
    for name in (*tokens.LIMITS, "n"):
        if body.get(name) is not None and not (isinstance(body[name], int) and body[name] > 0):
            raise BadRequest(f'"{name}" must be a whole number of at least 1, not {body[name]!r}.')
    return body


class Chat:
    def __init__(self, backend: Backend, body: Json, attempts: Attempts | None) -> None:
        self._backend = backend
        self._attempts = attempts or Attempts()
        self._profile = backend.profile()
        messages = [reasoning.sendable(message, backend.name) for message in checked(body)["messages"]]
        settings = {key: value for key, value in body.items() if key not in ("stream", "stream_options")}
        self._body = {**settings, "messages": messages, "model": backend.id}
        self._effort = body.get("reasoning_effort")
        if self._effort is None:
            self._body.pop("reasoning_effort", None)
        for fallback in body.get("models") or ():  # OpenRouter would use these in the model's place.
            names.check_allowed(f"{backend.name.partition('/')[0]}/{fallback}")

    def complete(self, pay: Pay | None = None) -> Json:
        pay = pay or (lambda body, send: send(body))
        had_room = self._thinks
        reply = pay(self._limited(), self._send)
        if had_room or not self._learn_starving(reply):
            return reply
        wasted = reply["usage"].get("cost")
        reply = pay(self._limited(), self._send)
        if wasted:
            reply["usage"] = {**reply["usage"], "cost": reply["usage"]["cost"] + wasted}
        return reply

    def stream(self) -> Iterator[Json]:
        """What has been delivered cannot be taken back, so a stream that breaks midway is not retried.

        When the same request comes again it is fetched whole, which can be.
        """
        body = {**self._limited(), "stream": True, "stream_options": {"include_usage": True}}
        identity = hash(json.dumps(body, default=str))
        if identity in self._backend.quirks.broken_streams:
            yield from chunks.split(self.complete())
            return
        had_room = self._thinks
        endpoint, seen, rest = self._call(self._open, body)
        with closing(rest):
            opening = self._settled(body, chunks.join(seen))
            if not had_room and not _says_something(seen[-1]) and self._learn_starving(opening):
                self._attempts.paid(opening["usage"])
                yield from self.stream()
                return
            try:
                yield from self._with_origin(itertools.chain(list(seen), _noting(rest, seen)))
            except Fault as raised:
                fault = endpoint.without_secrets(raised)
                if fault.cause != "passing":
                    raise self._backend.retries.explain(fault, endpoint) from None
                self._backend.quirks.broken_streams.add(identity)
                name = self._backend.name
                raise LostRollout(f"The reply of {name} broke off: {fault.message}. Try again.") from None
        whole = self._settled(body, chunks.join(seen))
        self._refuse_if_truncated(body, whole)
        yield {**whole, "object": "chat.completion.chunk", "choices": []}

    @property
    def _thinks(self) -> bool:
        return self._effort not in (None, "none") or self._effort in self._backend.quirks.starved

    def _limited(self) -> Json:
        """A program's limit is meant for the answer, but providers count the thinking in it."""
        name, limit = tokens.limit_of(self._body)
        if not limit and not self._backend.provider:
            limit = _EMBEDDED_MAX_TOKENS
        if limit and self._thinks:
            limit += min(_ROOM_TO_THINK, self._profile.context_tokens // 2)
        return {**self._body, name: limit} if limit else self._body

    def _learn_starving(self, reply: Json) -> bool:
        limit = tokens.limit_of(self._body)[1]
        if not limit or not replies.starved(reply, limit):
            return False
        self._backend.quirks.starved.add(self._effort)
        self._backend.quirks.tell(
            "used up a request's max_tokens on thinking, so it is given room to think on top of that limit. "
            "A program that calls it without the gateway or llm() needs a higher limit of its own."
        )
        return True

    def _send(self, body: Json) -> Json:
        reply = self._settled(body, self._call(self._fetch, body))
        self._refuse_if_truncated(body, reply)
        return reply

    def _settled(self, body: Json, reply: Json) -> Json:
        return {**reply, "usage": tokens.settled_usage(body, reply, self._backend.price)}

    def _refuse_if_truncated(self, body: Json, reply: Json) -> None:
        """Ollama drops what does not fit, and answers what is left."""
        context = self._profile.context_tokens
        read = reply["usage"]["prompt_tokens"]
        if self._profile.server != "ollama" or read > context:
            return
        size = tokens.estimate(body["messages"])
        if size > context * _SURELY_TOO_LONG or read >= context - 1:
            raise BadRequest(
                f"{self._backend.name} has a context of {context:,} tokens, so Ollama dropped part of a "
                f"prompt of about {size:,}. Start it with a higher OLLAMA_CONTEXT_LENGTH.",
                OVERFLOW,
            )

    def _call(self, attempt: Callable[["Endpoint", Json, bool], T], body: Json) -> T:
        def send(endpoint: "Endpoint") -> T:
            return self._mending(attempt, endpoint, body)

        return self._backend.retries.call(send, self._probe, self._attempts)

    def _probe(self, endpoint: "Endpoint") -> None:
        body = {**PROBE, "model": self._backend.id}
        self._attempts.paid(self._settled(body, self._mending(self._fetch, endpoint, body))["usage"])

    def _mending(self, attempt: Callable[["Endpoint", Json, bool], T], endpoint: "Endpoint", body: Json) -> T:
        """One attempt, made again at once for as long as a refusal shows what to change."""
        quirks = self._backend.quirks
        while True:
            sent, by_responses = quirks.adapt(body, self._profile), quirks.needs_responses(body)
            try:
                return attempt(endpoint, sent, by_responses)
            except Fault as fault:
                if not by_responses and quirks.learn_responses(body, fault):
                    continue
                if not (mended := quirks.mend(body, sent, fault, self._profile)):
                    raise
                body = mended

    def _fetch(self, endpoint: "Endpoint", sent: Json, by_responses: bool) -> Json:
        try:
            if by_responses:
                response = endpoint.fetch(f"{endpoint.url}/responses", responses.request_of(sent))
                reply = responses.completion_of(response)
            else:
                reply = endpoint.fetch(f"{endpoint.url}/chat/completions", sent)
        except Fault as fault:
            if not (cut_off := replies.out_of_room(fault, sent)):
                raise
            reply = cut_off
        reply = replies.completion(reply, self._backend.name)
        return replies.with_answer_from_thought(reply) if "response_format" in sent else reply

    def _open(
        self, endpoint: "Endpoint", sent: Json, by_responses: bool
    ) -> tuple["Endpoint", list[Json], Generator[Json, None, None]]:
        """Reads up to the first chunk of the answer, so that a failure before it can be retried."""
        rest, seen = self._chunks(endpoint, sent, by_responses), list[Json]()
        for chunk in _noting(rest, seen):
            if _says_something(chunk):
                break
        if not any(chunk["choices"] for chunk in seen):
            raise Fault(0, "the stream held no reply")
        return endpoint, seen, rest

    def _chunks(self, endpoint: "Endpoint", sent: Json, by_responses: bool) -> Generator[Json, None, None]:
        from optimizer.engine.models.endpoint import DONE

        if by_responses:
            yield from chunks.split(self._fetch(endpoint, sent, by_responses))
            return
        finished = False
        try:
            # It is read to its end even after [DONE], which keeps the connection for the next call.
            for event in endpoint.events(f"{endpoint.url}/chat/completions", sent):
                if event is DONE:
                    finished = True
                elif any(
                    "message" in choice and "delta" not in choice for choice in event.get("choices") or ()
                ):
                    finished = True  # The endpoint cannot stream.
                    yield from chunks.split(replies.completion(event, self._backend.name))
                else:
                    chunk = replies.chunk(event)
                    finished |= any(choice["finish_reason"] for choice in chunk["choices"])
                    yield chunk
        except Fault as fault:
            if not (cut_off := replies.out_of_room(fault, sent)):
                raise
            finished = True
            yield from chunks.split(cut_off)
        if not finished:
            raise Fault(0, "the stream ended before the reply did")

    def _with_origin(self, stream: Iterator[Json]) -> Iterator[Json]:
        """The chunks that have choices. The first with any state of a choice's says whose it is."""
        marked = set()
        for chunk in stream:
            for choice in chunk["choices"]:
                if choice.get("index") not in marked and reasoning.has_state(choice["delta"]):
                    marked.add(choice.get("index"))
                    choice["delta"][reasoning.ORIGIN] = self._backend.name
            if chunk["choices"]:
                yield {key: value for key, value in chunk.items() if key != "usage"}


def _says_something(chunk: Json) -> bool:
    deltas = [choice["delta"] for choice in chunk["choices"]]
    return any(delta.get(key) for delta in deltas for key in ("content", "tool_calls", "refusal"))


def _noting(stream: Iterator[Json], seen: list[Json]) -> Iterator[Json]:
    for chunk in stream:
        seen.append(chunk)
        yield chunk
