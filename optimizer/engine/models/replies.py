"""Brings the completions of every endpoint to one shape."""

import re
from typing import Any

from optimizer.core import reasoning
from optimizer.core.chunks import Json, is_json
from optimizer.core.faults import CONTENT_FILTER, Fault
from optimizer.engine.models.prices import count
from optimizer.engine.models.tokens import limit_of

_OUT_OF_ROOM = re.compile(r"output limit was reached|max completion tokens reached")
_SILENT_ENDINGS = re.compile(r"content_filter|length|malformed", re.IGNORECASE)
"""The reasons for which a choice may come without a message."""
_NEARLY_ALL = 0.9


def completion(reply: Any, model: str) -> Json:
    """Raises Fault for a reply that holds no completion."""
    choices = reply.get("choices") if isinstance(reply, dict) else None
    if not choices or not isinstance(choices, list) or not all(isinstance(each, dict) for each in choices):
        raise Fault.read(200, reply, {})
    return {**reply, "choices": [_choice(choice, model) for choice in choices]}


def _choice(choice: Json, model: str) -> Json:
    finish, message = _finish_reason(choice), choice.get("message")
    if not isinstance(message, dict):
        if not _SILENT_ENDINGS.search(finish or ""):
            raise Fault.read(200, choice, {})
        message = {"role": "assistant", "content": ""}
    message = _with_plain_content(message)
    if reasoning.has_state(message):
        message = {**message, reasoning.ORIGIN: model}
    return {**choice, "message": message, "finish_reason": finish}


def with_answer_from_thought(reply: Json) -> Json:
    """LM Studio may bind the thinking to a request's schema, and then ends the reply there."""
    for choice in reply["choices"]:
        message = choice["message"]
        thought = reasoning.text(message)
        silent = not message.get("content") and not message.get("tool_calls")
        if silent and choice["finish_reason"] == "stop" and is_json(thought):
            choice["message"] = {"role": "assistant", "content": thought}
    return reply


def chunk(event: Json) -> Json:
    """One event of a stream. The origin of its state is for the caller to add, once."""
    choices = [
        {
            **choice,
            "delta": _with_plain_content(choice.get("delta") or {}),
            "finish_reason": _finish_reason(choice),
        }
        for choice in event.get("choices") or ()
    ]
    return {**event, "choices": choices}


def _finish_reason(choice: Json) -> str | None:
    reason: str | None = choice.get("finish_reason")
    native = str(choice.get("native_finish_reason"))  # OpenRouter's word from the provider behind it.
    if reason == "error" and "malformed" not in native.lower():
        raise Fault.read(200, choice, {})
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


def out_of_room(fault: Fault, sent: Json) -> Json | None:
    """Some endpoints call it an error when thinking uses up the limit. It is a cut-off reply, and billed."""
    limit = limit_of(sent)[1]
    if not (limit and fault.status == 400 and _OUT_OF_ROOM.search(fault.text + fault.generation)):
        return None
    choice = {"index": 0, "message": {"role": "assistant", "content": ""}, "finish_reason": "length"}
    usage = {"completion_tokens": limit, "completion_tokens_details": {"reasoning_tokens": limit}}
    return {"object": "chat.completion", "model": sent["model"], "choices": [choice], "usage": usage}


def starved(reply: Json, limit: int) -> bool:
    """Whether thinking took room that the answer needed."""
    choice, usage = reply["choices"][0], reply["usage"]
    if choice.get("finish_reason") != "length":
        return False
    message = choice["message"]
    content = str(message.get("content") or "")
    counted = count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    shown = reasoning.text(message) or content.lstrip().startswith("<think>")
    silent = not content and not message.get("tool_calls")
    return bool(counted or shown or (silent and usage["completion_tokens"] >= limit * _NEARLY_ALL))
