"""The Responses API in terms of chat completions, which every endpoint has."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from optimizer.models.chunks import Json

_SAME = ("temperature", "top_p", "parallel_tool_calls", "user", "service_tier", "prompt_cache_key")


class Untranslatable(Exception):
    """The request uses something that only the endpoint's own Responses API has."""


def history(request: Json, earlier: Mapping[str, list[Json]]) -> list[Json]:
    """The request's input as chat messages, after those of the response that it continues."""
    previous = request.get("previous_response_id")
    if previous and previous not in earlier:
        raise Untranslatable("a previous_response_id from outside this rollout")
    messages = list(earlier[previous]) if previous else []
    items = request.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type") or "message"
        if kind == "message":
            role = "system" if item["role"] == "developer" else item["role"]
            messages.append({"role": role, "content": _content(item["content"])})
        elif kind == "function_call":
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            continues = messages and messages[-1]["role"] == "assistant"
            last: Json = messages.pop() if continues else {"role": "assistant", "content": None}
            messages.append({**last, "tool_calls": [*last.get("tool_calls", ()), call]})
        elif kind == "function_call_output":
            content = _content(item["output"])
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        else:
            raise Untranslatable(f'an input item of type "{kind}"')
    return messages


def to_chat(request: Json, messages: list[Json]) -> Json:
    for key in ("conversation", "prompt", "background"):
        if request.get(key):
            raise Untranslatable(f'"{key}"')
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    text = request.get("text") or {}
    body = {
        "model": request.get("model"),
        "messages": system + messages,
        **{key: request.get(key) for key in _SAME},
        "max_tokens": request.get("max_output_tokens"),
        "reasoning_effort": (request.get("reasoning") or {}).get("effort"),
        "verbosity": text.get("verbosity"),
    }
    if request.get("tools"):
        body["tools"] = [_function(tool) for tool in request["tools"]]
        choice = request.get("tool_choice")
        body["tool_choice"] = _function(choice) if isinstance(choice, dict) else choice
    else:
        del body["parallel_tool_calls"]
    wanted = dict(text.get("format") or {"type": "text"})
    if (kind := wanted.pop("type")) != "text":
        body["response_format"] = {"type": kind, **({kind: wanted} if wanted else {})}
    return {key: value for key, value in body.items() if value is not None}


def _function(tool: Json) -> Json:
    if tool["type"] != "function":
        raise Untranslatable(f'a tool of type "{tool["type"]}"')
    fields = ("name", "description", "parameters", "strict")
    return {"type": "function", "function": {key: tool[key] for key in fields if tool.get(key) is not None}}


def _content(content: Any) -> Any:
    if isinstance(content, str):
        return content
    parts: list[Json] = []
    for part in content:
        if part["type"] in ("input_text", "output_text", "text", "refusal"):
            parts.append({"type": "text", "text": part.get("text") or part.get("refusal") or ""})
        elif part["type"] == "input_image" and part.get("image_url"):
            image = {"url": part["image_url"], "detail": part.get("detail") or "auto"}
            parts.append({"type": "image_url", "image_url": image})
        else:
            raise Untranslatable(f'content of type "{part["type"]}"')
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def from_chat(request: Json, completion: Json, id: str) -> Json:
    choice, usage = completion["choices"][0], completion["usage"]
    message = choice["message"]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(
        choice.get("finish_reason")
    )
    status = "incomplete" if reason else "completed"
    output: list[Json] = []
    if message.get("content") or not message.get("tool_calls"):
        part = {"type": "output_text", "text": _content(message.get("content") or ""), "annotations": []}
        if message.get("refusal"):
            part = {"type": "refusal", "refusal": message["refusal"]}
        output.append({"type": "message", "id": f"msg_{id}", "role": "assistant", "content": [part]})
    for place, call in enumerate(message.get("tool_calls") or ()):
        arguments = call["function"].get("arguments") or "{}"
        output.append(
            {
                "type": "function_call",
                "id": f"fc_{id}_{place}",
                "call_id": call.get("id") or f"call_{id}_{place}",
                "name": call["function"]["name"],
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            }
        )
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    echoed = ("instructions", "max_output_tokens", "metadata", "previous_response_id", "temperature", "text")
    return {
        "id": f"resp_{id}",
        "object": "response",
        "created_at": completion.get("created") or 0,
        "model": completion.get("model"),
        "status": status,
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": [{**item, "status": status} for item in output],
        "parallel_tool_calls": request.get("parallel_tool_calls", True),
        "tool_choice": request.get("tool_choice") or "auto",
        "tools": request.get("tools") or [],
        **{key: request.get(key) for key in echoed},
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": reasoning},
            **{key: usage[key] for key in ("total_tokens", "cost") if key in usage},
        },
    }


def message_of(response: Json) -> Json:
    """A response's text and function calls as one chat message, which is how steps hold them."""
    items = [item for item in response["output"] if item.get("type") in ("message", "function_call")]
    messages = history({"input": items}, {})
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    text = "\n".join(message["content"] for message in messages if message["content"])
    content = text or (None if calls else "")
    return {"role": "assistant", "content": content, **({"tool_calls": calls} if calls else {})}


def events(response: Json) -> Iterator[Json]:
    """The stream that would have delivered a finished response."""
    for number, event in enumerate(_events(response)):
        yield {**event, "sequence_number": number}


def _events(response: Json) -> Iterator[Json]:
    begun = {**response, "status": "in_progress", "usage": None, "incomplete_details": None}
    begun["output"] = []
    yield {"type": "response.created", "response": begun}
    yield {"type": "response.in_progress", "response": begun}
    for index, item in enumerate(response["output"]):
        at = {"item_id": item.get("id"), "output_index": index}
        blanks: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
        empty = {**item, "status": "in_progress", **blanks.get(item["type"], {})}
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        if item["type"] == "function_call":
            yield {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield {"type": "response.function_call_arguments.done", **at, **whole}
        elif item["type"] == "message":
            for place, part in enumerate(item["content"]):
                within, field = {**at, "content_index": place}, "refusal" if "refusal" in part else "text"
                yield {"type": "response.content_part.added", **within, "part": {**part, field: ""}}
                yield {
                    "type": f"response.{part['type']}.delta",
                    **within,
                    "delta": part[field],
                    "logprobs": [],
                }
                yield {"type": f"response.{part['type']}.done", **within, field: part[field], "logprobs": []}
                yield {"type": "response.content_part.done", **within, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    ending = "incomplete" if response.get("status") == "incomplete" else "completed"
    yield {"type": f"response.{ending}", "response": response}
