"""A chat completion by way of the Responses API, for the models and requests that need it."""

from typing import Any

from optimizer.core import chunks, reasoning
from optimizer.core.chunks import Json
from optimizer.core.faults import Fault
from optimizer.engine.models.tokens import limit_of

SAME = ("temperature", "top_p", "parallel_tool_calls", "user", "service_tier", "prompt_cache_key")
"""The settings that both APIs spell alike."""
ENDINGS = ("response.completed", "response.incomplete", "response.failed")
"""The events that hold the whole response."""
_LEAST_OUTPUT = 16


def request_of(body: Json) -> Json:
    """Nothing is stored at the provider, so the reasoning comes back encrypted, to be sent again."""
    request = {
        "model": body["model"],
        "input": [item for message in body["messages"] for item in _items(message)],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        **{key: body[key] for key in (*SAME, "stream") if key in body},
    }
    if limit := limit_of(body)[1]:
        request["max_output_tokens"] = max(limit, _LEAST_OUTPUT)
    if effort := body.get("reasoning_effort"):
        request["reasoning"] = {"effort": effort}
    if tools := body.get("tools"):
        # Unlike chat completions, this API takes a function to be strict unless told otherwise.
        request["tools"] = [{"strict": False, **_flat(tool)} for tool in tools]
    if choice := body.get("tool_choice"):
        request["tool_choice"] = _flat(choice) if isinstance(choice, dict) else choice
    text = {"verbosity": body["verbosity"]} if body.get("verbosity") else {}
    if wanted := body.get("response_format"):
        text["format"] = _flat(wanted)
    return request | ({"text": text} if text else {})


def _flat(typed: Json) -> Json:
    """{"type": T, T: {...}}, as chat completions nest it, with the inner fields beside the type."""
    return {"type": typed["type"], **(typed.get(typed["type"]) or {})}


def _items(message: Json) -> list[Json]:
    role, content = message["role"], message.get("content")
    if role == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": _input(content)}
        ]
    if role != "assistant":
        return [{"role": role, "content": _input(content)}]
    items = list(message.get(reasoning.ITEMS) or ())
    if content:
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        items.append({"role": role, "content": text})
    for call in message.get("tool_calls") or ():
        function = {key: call["function"][key] for key in ("name", "arguments")}
        items.append({"type": "function_call", "call_id": call["id"], **function})
    return items


def _input(content: Any) -> Any:
    return [_part(part) for part in content] if isinstance(content, list) else content or ""


def _part(part: Json) -> Json:
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    return {**_flat(part), "type": "input_file"} if part["type"] == "file" else part


def completion_of(response: Any) -> Json:
    """Raises Fault for anything but a response."""
    if (
        not isinstance(response, dict)
        or response.get("error")
        or not isinstance(response.get("output"), list)
    ):
        raise Fault.read(200, response)
    message = _message(response["output"])
    reason = (response.get("incomplete_details") or {}).get("reason")
    finish = "length" if reason == "max_output_tokens" else reason
    usage = response.get("usage") or {}
    return {
        "id": response.get("id"),
        "object": "chat.completion",
        "created": response.get("created_at") or 0,
        "model": response.get("model"),
        "service_tier": response.get("service_tier"),
        "choices": [
            {
                "index": 0,
                "message": message,
                "finish_reason": finish or ("tool_calls" if "tool_calls" in message else "stop"),
            }
        ],
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
            "completion_tokens_details": usage.get("output_tokens_details"),
            "web_searches": sum(item.get("type") == "web_search_call" for item in response["output"]),
        },
    }


def chunks_of(event: Json, said_so_far: bool) -> list[Json]:
    """Text goes on as it comes, and all else once the response is whole."""
    if event.get("type") == "response.output_text.delta":
        delta = (
            {"content": event["delta"]} if said_so_far else {"role": "assistant", "content": event["delta"]}
        )
        head = {"id": event.get("item_id"), "object": "chat.completion.chunk", "created": 0, "model": ""}
        return [{**head, "choices": [{"index": 0, "delta": delta}]}]
    if "type" in event and event["type"] not in ENDINGS:
        return []
    completion = completion_of(event.get("response", event))
    if said_so_far:
        completion["choices"][0]["message"]["content"] = ""
    return list(chunks.split(completion))


def _message(output: list[Json]) -> Json:
    def of_type(kind: str) -> list[Json]:
        return [item for item in output if item.get("type") == kind]

    parts = [part for item in of_type("message") for part in item["content"]]
    calls = [
        {
            "id": item["call_id"],
            "type": "function",
            "function": {"name": item["name"], "arguments": item["arguments"]},
        }
        for item in of_type("function_call")
    ]
    text = "\n".join(part["text"] for part in parts if part.get("text"))
    optional = {
        "refusal": "".join(part.get("refusal") or "" for part in parts),
        "tool_calls": calls,
        reasoning.ITEMS: [item for item in of_type("reasoning") if item.get("encrypted_content")],
    }
    said = {"role": "assistant", "content": text or (None if calls else "")}
    return said | {key: value for key, value in optional.items() if value}
