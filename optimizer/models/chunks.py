"""A chat completion as a stream of chunks, and back."""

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
    completion: Json = {}
    choices: dict[int, Json] = {}
    for chunk in chunks:
        completion.update({key: value for key, value in chunk.items() if value})
        for part in chunk.get("choices") or ():
            index = part.get("index") or 0
            choice = choices.setdefault(
                index, {"index": index, "message": {"role": "assistant", "content": None}}
            )
            choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
            _extend(choice["message"], part.get("delta") or {})
    for choice in choices.values():
        for call in choice["message"].get("tool_calls", ()):
            del call["index"]
    return {**completion, "object": "chat.completion", "choices": [choices[key] for key in sorted(choices)]}


def _extend(message: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "tool_calls":
            for part in value or ():
                _extend_call(message.setdefault("tool_calls", []), part)
        elif key != "role" and isinstance(value, str) and value:
            message[key] = (message.get(key) or "") + value


def _extend_call(calls: list[Json], part: Json) -> None:
    # Some endpoints number every call 0, or not at all: a new id is a new call.
    index, id = part.get("index") or 0, part.get("id")
    call = next((each for each in reversed(calls) if each["index"] == index), None)
    if call is None or (id and call["id"] and id != call["id"]):
        call = {"index": index, "id": "", "type": "function", "function": {"name": "", "arguments": ""}}
        calls.append(call)
    call["id"] = id or call["id"]
    function, more = call["function"], part.get("function") or {}
    function["name"] = more.get("name") or function["name"]
    if arguments := more.get("arguments"):
        function["arguments"] = function["arguments"] + arguments if isinstance(arguments, str) else arguments
