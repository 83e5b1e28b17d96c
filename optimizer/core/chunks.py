"""A chat completion as a stream of chunks, and back."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

Json = dict[str, Any]


def split(completion: Json, piece: int | None = None) -> Iterator[Json]:
    """The chunks that would have delivered `completion`, with `piece` characters of text in each."""
    head = {key: value for key, value in completion.items() if key not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    for index, choice in enumerate(completion["choices"]):
        rest = dict(choice["message"])
        text = rest.pop("content", None) or ""
        calls = rest.pop("tool_calls", None) or []
        deltas = [{"role": "assistant", **rest, "content": ""}]
        size = piece or len(text) or 1
        deltas += [{"content": text[start : start + size]} for start in range(0, len(text), size)]
        deltas += [{"tool_calls": [{**call, "index": place}]} for place, call in enumerate(calls)]
        for delta in deltas:
            yield {**head, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        last: Json = {"index": index, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        yield {**head, "choices": [{**last, "logprobs": choice.get("logprobs")}]}
    if completion.get("usage"):
        yield {**head, "choices": [], "usage": completion["usage"]}


def join(chunks: Iterable[Json]) -> Json:
    """The completion that `chunks` deliver, with every field that the endpoint put in them."""
    completion: Json = {}
    choices: dict[int, Json] = {}
    for chunk in chunks:
        completion.update({key: value for key, value in chunk.items() if value})
        for part in chunk.get("choices") or ():
            index = part.get("index") or 0
            if index not in choices:
                choices[index] = {"index": index, "message": {"role": "assistant", "content": None}}
            choice = choices[index]
            choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
            _extend_message(choice["message"], part.get("delta") or {})
    for choice in choices.values():
        for call in choice["message"].get("tool_calls", ()):
            del call["index"]
    return {**completion, "object": "chat.completion", "choices": [choices[key] for key in sorted(choices)]}


def _extend_message(message: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "role" or not value:
            continue
        if key == "tool_calls":
            for part in value:
                _extend_calls(message.setdefault(key, []), part)
        elif key == "reasoning_details":
            for part in value:
                _extend_details(message.setdefault(key, []), part)
        else:
            message[key] = _extended(message.get(key), value)


def _extended(so_far: Any, more: Any) -> Any:
    """Text and lists grow at the end, and objects field by field."""
    if isinstance(so_far, dict) and isinstance(more, dict):
        return so_far | {key: _extended(so_far.get(key), value) for key, value in more.items() if value}
    growing = isinstance(more, str | list) and type(so_far) is type(more)
    return so_far + more if growing else more


def _extend_calls(calls: list[Json], part: Json) -> None:
    call = _continued_call(calls, part)
    if call is None:
        function = {"name": "", "arguments": ""}
        call = {"index": part.get("index"), "id": "", "type": "function", "function": function}
        calls.append(call)
    call.update({key: value for key, value in part.items() if value and key not in ("index", "function")})
    more = part.get("function") or {}
    if name := more.get("name"):
        call["function"]["name"] = name
    if arguments := more.get("arguments"):
        call["function"]["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)


def _continued_call(calls: list[Json], part: Json) -> Json | None:
    """The call that `part` adds to, or None if it opens one. Some endpoints number every call 0, or none."""
    numbered_alike = [call for call in calls if part.get("index") in (None, call["index"])]
    if id := part.get("id"):
        return next((call for call in reversed(numbered_alike) if call["id"] in ("", id)), None)
    if not numbered_alike:
        return None
    last = numbered_alike[-1]
    named = (part.get("function") or {}).get("name")
    return None if named and is_json(last["function"]["arguments"]) else last


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _extend_details(details: list[Json], part: Json) -> None:
    """OpenRouter sends one block of reasoning in many pieces, and takes it back only whole."""
    last = details[-1] if details else {}
    same_block = all(last.get(key) == part.get(key) for key in ("type", "index"))
    if not details or not same_block or "data" in part:
        details.append(dict(part))
        return
    for key, value in part.items():
        if value:
            last[key] = _extended(last.get(key), value) if key in ("text", "summary") else value
