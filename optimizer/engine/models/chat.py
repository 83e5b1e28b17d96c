"""One chat request to one model: fitted to what the model takes, with every endpoint's reply in one shape."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Literal

from optimizer.core import chunks, reasoning
from optimizer.core.chunks import Json, is_json
from optimizer.core.faults import BROKE_OFF, CONTENT_FILTER, OVERFLOW, BadRequest, Fault
from optimizer.core.profile import Profile
from optimizer.engine.models import histories, names, responses, tokens
from optimizer.engine.models.endpoint import Endpoint
from optimizer.engine.models.model import Attempts, Model, Outgoing
from optimizer.engine.models.prices import count
from optimizer.engine.models.streams import DONE, PING, Stage, Stream
from optimizer.engine.models.tokens import LIMITS

Send = Callable[[Model, Outgoing, Attempts], Awaitable[Json]]
Origin = Literal["own_model", "other_model", "translation", "harness"]
"""Whose request it is, which decides what may be done to it.

An application's goes to its own model untouched, unless it is refused. For another model, its settings are
put in that model's words. A translation of ours may lose the `strict` that we gave it. Only the harness's
and the reflector's get room to think.
"""

PROBE: Json = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 16}
_EMBEDDED_MAX_TOKENS = 2048  # A small model that falls into a loop would otherwise fill its context.
_SURELY_TOO_LONG = 1.5
"""Estimated tokens per token of context: beyond what any tokenizer could save on the estimate."""
_HOSTED = ("web_search_options", "plugins", "models")
_OUT_OF_ROOM = re.compile(r"output limit was reached|max completion tokens reached")
_SILENT_ENDINGS = re.compile(r"content_filter|length|malformed", re.IGNORECASE)
"""The reasons for which a choice may come without a message."""


def check(body: Json) -> None:
    messages = body.get("messages")
    if not messages or not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise BadRequest('"messages" must be a list of at least one object with a role and content.')
    for name in (*LIMITS, "n"):
        if body.get(name) is not None and not (isinstance(body[name], int) and body[name] > 0):
            raise BadRequest(f'"{name}" must be a whole number of at least 1, not {body[name]!r}.')


async def complete(
    model: Model, body: Json, attempts: Attempts, send: Send = Model.send, origin: Origin = "harness"
) -> Json:
    """The reply, whose cost also counts the replies that were thrown away."""
    check(body)
    request = Chat(model, await model.profile(), body, origin)
    reply = await send(model, request, attempts)
    if request.made_room(reply, attempts.stream):
        reply = await send(model, request, attempts)
    if "cost" in reply["usage"]:
        reply["usage"]["cost"] = attempts.account.spent
    return reply


class Chat:
    unseen_input = 0

    def __init__(self, model: Model, profile: Profile, body: Json, origin: Origin = "harness") -> None:
        for fallback in body.get("models") or ():  # OpenRouter would use these in the model's place.
            names.check_allowed(f"{model.name.partition('/')[0]}/{fallback}")
        self._model = model
        self._profile = profile
        self._origin = origin
        self._is_own = origin == "own_model"
        self._effort = body.get("reasoning_effort")
        self._limit_name = next((name for name in LIMITS if body.get(name)), LIMITS[0])
        self._own_limit: int | None = body.get(self._limit_name)
        self._may_get_room = origin == "harness" and bool(self._own_limit)
        self.limit = self._own_limit or (None if model.provider else _EMBEDDED_MAX_TOKENS)
        thinks = self._effort not in (None, "none") or self._effort in model.quirks.starved
        if thinks and origin == "harness":
            self._add_room()
        messages = [
            histories.for_model(message, model.name) if message.keys() & histories.MARKS else message
            for message in body["messages"]
        ]
        unsent = ("stream", "stream_options", "reasoning_effort" if self._effort is None else "")
        settings = {key: value for key, value in body.items() if origin == "own_model" or key not in unsent}
        self.body = {**settings, "messages": messages, "model": model.id}
        self.copies: int = body.get("n") or 1
        kinds = [tool.get("type") or "function" for tool in body.get("tools") or ()]
        self.unbounded = [f'the tool "{kind}"' for kind in kinds if kind not in ("function", "custom")]
        self.unbounded += [f'"{key}"' for key in _HOSTED if body.get(key) not in (None, [])]

    async def attempt(self, endpoint: Endpoint, limit: int | None, stream: Stream | None) -> Json:
        """Made again at once for as long as a refusal shows what to change."""
        body, quirks = self.body, self._model.quirks
        if limit != self._own_limit:
            body = {key: value for key, value in body.items() if key not in LIMITS} | {
                self._limit_name: limit
            }
        if stream:
            options = {**(body.get("stream_options") or {}), "include_usage": True}
            body = {**body, "stream": True, "stream_options": options}
        # The plainest dialect is the one that is put in no other words.
        dialect = replace(self._profile, server="openai", schemas=True) if self._is_own else self._profile
        while True:
            sent, by_responses = body, False
            has_dialects = "reasoning_effort" in body or "response_format" in body
            if quirks.learned or (has_dialects and not self._is_own):
                sent, by_responses = quirks.adapt(body, dialect), quirks.needs_responses(body)
            try:
                reply = await self._fetch(endpoint, sent, by_responses, stream)
            except Fault as fault:
                mended = quirks.mend(body, sent, by_responses, fault, dialect)
                if not mended and self._origin == "translation":
                    mended = quirks.loosened(body, fault)
                if not mended or (stream and stream.begun):
                    raise
                body = mended
                if stream:
                    stream.held.clear()
            else:
                self._refuse_if_truncated(reply)
                return reply

    def probe(self) -> "Chat":
        probe = Chat(self._model, self._profile, PROBE)
        probe.limit = PROBE["max_tokens"]
        return probe

    def made_room(self, reply: Json, stream: Stream | None) -> bool:
        """Whether thinking took room that the answer needed, so that the request is now to go with more."""
        if not (self._may_get_room and self._own_limit) or (stream and stream.begun):
            return False
        if not reasoning.used_up(reply, self._own_limit):
            return False
        self._add_room()
        self._model.quirks.starved.add(self._effort)
        self._model.quirks.tell(
            "used up the max_tokens of llm() on thinking, so it gets room on top of that."
        )
        return True

    def _add_room(self) -> None:
        """The harness's limit is meant for the answer, but providers count the thinking in it."""
        self._may_get_room = False
        if self.limit:
            self.limit += min(reasoning.ROOM, self._profile.context_tokens // 2)

    async def _fetch(self, endpoint: Endpoint, sent: Json, by_responses: bool, stream: Stream | None) -> Json:
        url = endpoint.url + ("/responses" if by_responses else "/chat/completions")
        request = responses.request_of(sent) if by_responses else sent
        reader = stream and _Reader(stream, self._model.name, by_responses, self._may_get_room)
        try:
            if reader:
                await endpoint.stream(url, request, reader.take)
                return reader.completion()
            reply = await endpoint.fetch(url, request)
            reply = _completion(responses.completion_of(reply) if by_responses else reply, self._model.name)
        except Fault as fault:
            if self._origin != "harness" and tokens.limit_of(sent)[1] == self._own_limit:
                raise  # The application would get this error wherever it ran.
            reply = _cut_off(fault, sent)
            if reader:
                await reader.take_whole(reply)
        return _with_answer_from_thought(reply) if "response_format" in sent and not self._is_own else reply

    def _refuse_if_truncated(self, reply: Json) -> None:
        """Ollama drops what does not fit, and answers what is left."""
        if self._profile.server != "ollama":
            return
        context = self._profile.context_tokens
        size = tokens.estimate(self.body["messages"])
        read = count((reply.get("usage") or {}).get("prompt_tokens")) or size
        if read <= context and (size > context * _SURELY_TOO_LONG or read >= context - 1):
            raise BadRequest(
                f"{self._model.name} has a context of {context:,} tokens, so Ollama dropped part of a "
                f"prompt of about {size:,}. Start it with a higher OLLAMA_CONTEXT_LENGTH.",
                OVERFLOW,
            )


class _Reader:
    """Turns one attempt's events into chunks, and gives the stream those that have choices."""

    def __init__(self, stream: Stream, model: str, by_responses: bool, may_starve: bool) -> None:
        self._stream = stream
        self._model = model
        self._by_responses = by_responses
        self._may_starve = may_starve
        self._chunks: list[Json] = []
        self._marked: set[object] = set()
        self._finished = False

    async def take(self, event: Json) -> None:
        choices = event.get("choices") or ()
        if event is DONE:
            self._finished = True
        elif event is PING:
            await self._stream.ping()
        elif self._by_responses:
            for chunk in responses.chunks_of(event, said_so_far=bool(self._chunks)) or [PING]:
                await self._take_chunk(chunk)
        elif any("message" in choice and "delta" not in choice for choice in choices):  # It cannot stream.
            await self.take_whole(event)
        else:
            await self._take_chunk(event)

    async def take_whole(self, reply: Json) -> None:
        for chunk in chunks.split(_completion(reply, self._model)):
            await self._take_chunk(chunk)

    def completion(self) -> Json:
        completion = chunks.join(self._chunks)
        if not (self._finished and completion["choices"]):
            raise Fault(0, BROKE_OFF)
        return completion

    async def _take_chunk(self, event: Json) -> None:
        choices = [self._choice(choice) for choice in event.get("choices") or ()]
        if event:
            self._chunks.append({**event, "choices": choices})
        if choices:
            shown = {key: value for key, value in event.items() if key != "usage"}
            await self._stream.take({**shown, "choices": choices}, self._stage(choices))
        else:
            await self._stream.ping()

    def _choice(self, choice: Json) -> Json:
        """The first chunk with any state of a choice's says whose it is."""
        delta, finish = _with_plain_content(choice.get("delta") or {}), _finish_reason(choice)
        delta = {key: value for key, value in delta.items() if key != reasoning.ORIGIN}
        if choice.get("index") not in self._marked and _has_state(delta):
            self._marked.add(choice.get("index"))
            delta[reasoning.ORIGIN] = self._model
        self._finished |= bool(finish)
        return {**choice, "delta": delta, "finish_reason": finish}

    def _stage(self, choices: list[Json]) -> Stage:
        """Thinking is held back if the request may have to go again with more room for it."""
        if any(choice["finish_reason"] for choice in choices):
            return "closing"
        said = ("content", "tool_calls", "refusal", *(() if self._may_starve else reasoning.FIELDS))
        return "saying" if any(choice["delta"].get(key) for choice in choices for key in said) else "opening"


def _completion(reply: Any, model: str) -> Json:
    """Raises Fault for a reply that holds no completion."""
    choices = reply.get("choices") if isinstance(reply, dict) else None
    if not choices or not isinstance(choices, list) or not all(isinstance(c, dict) for c in choices):
        raise Fault.read(200, reply)
    return {**reply, "choices": [_choice(choice, model) for choice in choices]}


def _choice(choice: Json, model: str) -> Json:
    finish, message = _finish_reason(choice), choice.get("message")
    if not isinstance(message, dict):
        if not _SILENT_ENDINGS.search(finish or ""):
            raise Fault.read(200, choice)
        message = {"role": "assistant", "content": ""}
    message = _with_plain_content(message)
    if _has_state(message):
        message = {**message, reasoning.ORIGIN: model}
    return {**choice, "message": message, "finish_reason": finish}


def _has_state(message: Json) -> bool:
    """Gemini's state lies in the tool calls."""
    calls = message.get("tool_calls") or ()
    return any(map(message.get, reasoning.FIELDS)) or any(call.get("extra_content") for call in calls)


def _finish_reason(choice: Json) -> str | None:
    reason: str | None = choice.get("finish_reason")
    native = str(choice.get("native_finish_reason"))  # OpenRouter's word from the provider behind it.
    if reason == "error" and "malformed" not in native.lower():
        raise Fault.read(200, choice)
    if reason and reason.startswith(CONTENT_FILTER):
        return CONTENT_FILTER
    return {"error": native, "model_length": "length"}.get(reason or "", reason)


def _with_plain_content(message: Json) -> Json:
    """Content that is a list of text and thinking becomes text, with the thinking kept as state."""
    parts = message.get("content")
    if not isinstance(parts, list):
        return message
    thinking = [part for part in parts if part.get("type") == "thinking"]
    texts = [part.get("text") or "" for part in parts if part.get("type", "text") == "text"]
    if len(thinking) + len(texts) < len(parts):
        return message
    state = [
        {**part, "thinking": [{"type": "text", "text": part["thinking"]}]}
        if isinstance(part.get("thinking"), str)
        else {"thinking": [], **part}
        for part in thinking
    ]
    return {**message, "content": "".join(texts), **({reasoning.PARTS: state} if state else {})}


def _with_answer_from_thought(reply: Json) -> Json:
    """LM Studio may bind the thinking to a request's schema, and then ends the reply there."""
    for choice in reply["choices"]:
        message = choice["message"]
        thought = reasoning.text(message)
        silent = not message.get("content") and not message.get("tool_calls")
        if silent and choice["finish_reason"] == "stop" and is_json(thought):
            choice["message"] = {"role": "assistant", "content": thought}
    return reply


def _cut_off(fault: Fault, sent: Json) -> Json:
    """Some endpoints call it an error when thinking uses up the limit. Any other fault is raised."""
    limit = tokens.limit_of(sent)[1]
    if not (limit and fault.status == 400 and _OUT_OF_ROOM.search(fault.text + fault.generation)):
        raise fault
    choice = {"index": 0, "message": {"role": "assistant", "content": ""}, "finish_reason": "length"}
    usage = {"completion_tokens": limit, "completion_tokens_details": {"reasoning_tokens": limit}}
    return {"object": "chat.completion", "model": sent["model"], "choices": [choice], "usage": usage}
