"""A conversation's history as an endpoint must get it. Each of `REPAIRS` is known by a refusal's words."""

import hashlib
import re
from collections.abc import Callable
from functools import partial

from optimizer.core import reasoning
from optimizer.core.chunks import Json
from optimizer.core.reasoning import FIELDS, ORIGIN, PARTS

Repair = Callable[[list[Json]], list[Json]]

MARKS = (ORIGIN, PARTS)
"""Our own fields in a message, which only `for_model` takes out."""
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini's own placeholder, for a call that it did not make."""
_REFUSED = r"(unsupported|not (permitted|allowed|supported)|extra_forbidden|unknown|unrecogni[sz]ed)"


def for_model(message: Json, model: str) -> Json:
    """A message of the history as `model` should get it: with its own state, and with no other model's."""
    message = dict(message)
    if message.pop(ORIGIN, model) != model:
        return without(message, *FIELDS)
    if parts := message.pop(PARTS, None):
        thinking = {**parts[-1], "thinking": [{"type": "text", "text": reasoning.text({PARTS: parts})}]}
        said = message.get("content") or []
        message["content"] = [
            thinking,
            *([{"type": "text", "text": said}] if isinstance(said, str) else said),
        ]
    return message


def without(message: Json, *fields: str) -> Json:
    """The message with these fields taken from it and from its tool calls."""
    kept = {key: value for key, value in message.items() if key not in fields}
    if kept.get("tool_calls"):
        kept["tool_calls"] = [without(call, *fields) for call in kept["tool_calls"]]
    return kept


def _add_reasoning(messages: list[Json]) -> list[Json]:
    """For turns that the model did not write, such as examples."""
    return [
        {**message, "reasoning_content": message.get("reasoning_content") or ""}
        if message.get("role") == "assistant"
        else message
        for message in messages
    ]


def _sign_calls(messages: list[Json]) -> list[Json]:
    """Only the first of a turn's calls bears a signature."""
    signed = []
    for message in messages:
        if message.get("tool_calls"):
            first, *rest = message["tool_calls"]
            message = {**message, "tool_calls": [{"extra_content": _UNSIGNED, **first}, *rest]}
        signed.append(message)
    return signed


def _answer_tools(messages: list[Json]) -> list[Json]:
    bridged: list[Json] = []
    for message in messages:
        if bridged and bridged[-1].get("role") == "tool" and message.get("role") == "user":
            bridged.append({"role": "assistant", "content": "I have the results."})
        bridged.append(message)
    return bridged


def _shorten_ids(messages: list[Json]) -> list[Json]:
    def short(id: str) -> str:
        return id if re.fullmatch(r"[A-Za-z0-9]{9}", id) else hashlib.sha256(id.encode()).hexdigest()[:9]

    shortened = []
    for message in map(dict, messages):
        if message.get("tool_call_id"):
            message["tool_call_id"] = short(message["tool_call_id"])
        if message.get("tool_calls"):
            message["tool_calls"] = [{**call, "id": short(call["id"])} for call in message["tool_calls"]]
        shortened.append(message)
    return shortened


def _rename_developer(messages: list[Json]) -> list[Json]:
    return [
        {**message, "role": "system"} if message.get("role") == "developer" else message
        for message in messages
    ]


def _drop(field: str, messages: list[Json]) -> list[Json]:
    return [without(message, field) for message in messages]


REPAIRS: dict[str, Repair] = {
    r"reasoning_content.{0,60}(passed back|is missing)|missing.{0,5}reasoning_content": _add_reasoning,
    r"missing.{0,5}thought_signature": _sign_calls,
    r"role 'user' after role 'tool'": _answer_tools,
    r"tool call id was": _shorten_ids,
    r"\bdeveloper\b": _rename_developer,
    **{
        rf"(?=.*{_REFUSED})(?=.*messages)(?=.*\b{field}\b)": partial(_drop, field)
        for field in (*FIELDS, "refusal", "annotations", "audio", "function_call", "parsed")
    },
}
