"""Anthropic's Messages API, as the `anthropic` SDK speaks it."""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from optimizer.core.chunks import Json
from optimizer.core.faults import BROKE_OFF, CONTENT_FILTER, Fault
from optimizer.engine.gateway.formats import base
from optimizer.engine.models import names
from optimizer.engine.models.chat import PROBE
from optimizer.engine.models.forwarding import Forward
from optimizer.engine.models.model import Model
from optimizer.engine.models.prices import count
from optimizer.engine.models.streams import Stage

_PASSED_HEADERS = ("anthropic-beta", "anthropic-version")
_RUN_BY_THE_PROGRAM = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_")
_KEPT_BY_THE_PROVIDER = ("mcp_servers", "container", "thread", "fallbacks", "compaction")
_BILLED_APART = ("compaction", "advisor_message")
"""The iterations that a reply's own counts leave out."""
_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": CONTENT_FILTER,
}
_STOP_REASONS = {"length": "max_tokens", CONTENT_FILTER: "refusal"}


class Messages(base.Translatable):
    api = "Anthropic API"
    sdk = "anthropic"
    count_field = "input_tokens"
    events_before_text = 2

    def __init__(self, body: Json, headers: Mapping[str, str]) -> None:
        super().__init__(body)
        self.streamed = bool(body.get("stream"))
        self._headers = {name: headers[name] for name in _PASSED_HEADERS if name in headers}

    def goes_unchanged_to(self, model: Model) -> bool:
        return model.name.startswith("anthropic/")

    def forward(self, model: Model) -> Forward:
        for other in self._other_models():
            names.check_allowed(f"anthropic/{other}")
        kinds = [tool.get("type") or "custom" for tool in self.body.get("tools") or ()]
        hosted = [f'the tool "{kind}"' for kind in kinds if not kind.startswith(_RUN_BY_THE_PROGRAM)]
        return Forward(
            model,
            "/v1/messages",
            {**self.body, "model": model.id},
            _completion,
            smallest={**PROBE, "model": model.id},
            own=True,
            headers=self._headers,
            stage=_stage,
            limit=self.body.get("max_tokens"),
            limit_at=("max_tokens",),
            unbounded=hosted + self._left_to_the_provider(),
        )

    def _left_to_the_provider(self) -> list[str]:
        edits = (self.body.get("context_management") or {}).get("edits") or ()
        compactions = [edit["type"] for edit in edits if edit["type"].startswith("compact")]
        return [f'"{key}"' for key in (*filter(self.body.get, _KEPT_BY_THE_PROVIDER), *compactions)]

    def _other_models(self) -> list[str]:
        """Those that the provider would call besides the one that serves the request."""
        fallbacks = self.body.get("fallbacks") or []
        if isinstance(fallbacks, str):  # The provider would choose.
            return [fallbacks]
        return [entry["model"] for entry in (*fallbacks, *(self.body.get("tools") or ())) if "model" in entry]

    def counting(self, model: Model) -> Forward:
        route, body = "/v1/messages/count_tokens", {**self.body, "model": model.id}
        smallest = {"model": model.id, "messages": PROBE["messages"]}
        return Forward(model, route, body, base.no_completion, smallest, own=True, headers=self._headers)

    def error_event(self, status: int, error: Json) -> Json:
        return {"type": "error", "error": error}

    def reply_from(self, completion: Json) -> Json:
        choice, usage = completion["choices"][0], completion["usage"]
        message = choice["message"]
        calls = message.get("tool_calls") or ()
        text = base.text_of(message)
        blocks = [base.text_part(text)] if text or not calls else []
        for place, call in enumerate(calls):
            made = {"name": call["function"]["name"], "input": base.arguments_of(call)}
            blocks.append({"type": "tool_use", "id": call.get("id") or f"toolu_{self.id}_{place}", **made})
        usual = "tool_use" if calls else "end_turn"
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": completion.get("model"),
            "content": blocks,
            "stop_reason": _STOP_REASONS.get(choice.get("finish_reason"), usual),
            "stop_sequence": None,
            "usage": {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]},
        }

    def stream_of(self, events: list[Json]) -> list[base.Event]:
        return list(self._split(events[0]) if events[0]["type"] == "message" else events)

    def _split(self, reply: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            start, delta = block, None
            if block["type"] == "text":
                start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
            elif block["type"] == "tool_use":
                start = {**block, "input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield {"type": "content_block_start", "index": index, "content_block": start}
            if delta:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {key: reply.get(key) for key in ("stop_reason", "stop_sequence")}
        yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
        yield {"type": "message_stop"}

    def _as_chat(self) -> Json:
        body = self.body
        system = [{"role": "system", "content": self._content(body["system"])}] if body.get("system") else []
        output = body.get("output_config") or {}
        wanted = output.get("format") or body.get("output_format")
        self.lost += self._left_to_the_provider()
        messages = [message for turn in body["messages"] for message in self._messages(turn)]
        if messages and messages[-1]["role"] == "assistant":
            self.prefill = base.text_of(messages[-1])
        chat = {
            "model": body.get("model"),
            "messages": system + messages,
            "max_tokens": body.get("max_tokens"),
            "temperature": body.get("temperature"),
            "top_p": body.get("top_p"),
            "stop": body.get("stop_sequences"),
            "response_format": wanted and base.schema_format(wanted["schema"]),
            "reasoning_effort": _effort(body.get("thinking") or {}, output),
        }
        return base.without_nones(chat | self._tools())

    def _tools(self) -> Json:
        tools = []
        for tool in self.body.get("tools") or ():
            if "input_schema" in tool:
                schema, strict = tool["input_schema"], bool(tool.get("strict"))
                tools.append(base.function_tool(tool["name"], tool.get("description"), schema, strict=strict))
            else:
                self.lost.append(f'a tool of type "{tool.get("type")}"')
        if not tools:
            return {}
        choice = self.body.get("tool_choice") or {"type": None}
        named = {"type": "function", "function": {"name": choice.get("name")}}
        return {
            "tools": tools,
            "tool_choice": {"any": "required", "tool": named}.get(choice["type"], choice["type"]),
            "parallel_tool_calls": False if choice.get("disable_parallel_tool_use") else None,
        }

    def _messages(self, turn: Json) -> list[Json]:
        blocks = [base.text_part(turn["content"])] if isinstance(turn["content"], str) else turn["content"]
        said = [block for block in blocks if block["type"] not in ("tool_use", "tool_result")]
        if turn["role"] == "assistant":
            text = base.text_of({"content": self._content(said)})
            return [base.assistant_message(text, _calls(blocks))]
        messages = []
        for result in (block for block in blocks if block["type"] == "tool_result"):
            inner = result.get("content") or ""
            if isinstance(inner, list):  # Only a user's message can hold an image.
                said += [block for block in inner if block["type"] == "image"]
                inner = [block for block in inner if block["type"] != "image"]
            content = self._content(inner)
            messages.append({"role": "tool", "tool_call_id": result["tool_use_id"], "content": content})
        if said or not messages:
            messages.append({"role": turn["role"], "content": self._content(said)})
        return messages

    def _content(self, blocks: Any) -> Any:
        if isinstance(blocks, str):
            return blocks
        parts = []
        for block in blocks:
            source = block.get("source") if isinstance(block.get("source"), dict) else {}
            match block["type"], source.get("type"):
                case "text", _:
                    parts.append(base.text_part(block["text"]))
                case "document", "text":
                    parts.append(base.text_part(source["data"]))
                case "image", "base64":
                    parts.append(base.image_part(f"data:{source['media_type']};base64,{source['data']}"))
                case "image", "url":
                    parts.append(base.image_part(source["url"]))
                case "thinking" | "redacted_thinking", _:
                    pass
                case kind, _:
                    self.lost.append(f'content of type "{kind}"')
                    parts.append(base.text_part(f"[{kind}]"))
        return base.plain_content(parts)


def _effort(thinking: Json, output: Json) -> str | None:
    match thinking.get("type"):
        case "enabled":
            return base.effort_for(thinking["budget_tokens"])
        case "adaptive":
            return output.get("effort") if output.get("effort") in ("low", "medium") else "high"
    return "none" if thinking else None


def _calls(blocks: list[Json]) -> list[Json]:
    made = [block for block in blocks if block["type"] == "tool_use"]
    return [base.tool_call(block["id"], block["name"], block["input"]) for block in made]


def _stage(event: Json) -> Stage:
    if event["type"] in ("message", "message_delta", "message_stop"):
        return "closing"
    return "saying" if event["type"] == "content_block_delta" else "opening"


def _completion(events: list[Json]) -> Json:
    reply = events[0] if events[0]["type"] == "message" else _join(events)
    blocks = reply["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    thought = "".join(block["thinking"] for block in blocks if block["type"] == "thinking")
    choice = {
        "message": base.assistant_message(text, _calls(blocks), thought),
        "finish_reason": _FINISH_REASONS.get(reply.get("stop_reason") or "", "stop"),
    }
    usage = reply.get("usage") or {}
    apart = [part for part in usage.get("iterations") or () if part["type"] in _BILLED_APART]
    delegated = [(part.get("model"), _usage(part)) for part in apart]
    return {"choices": [choice], "usage": _usage(usage), "delegated": delegated}


def _usage(usage: Json) -> Json:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    cached = count(usage.get("cache_read_input_tokens"))
    stored = count(usage.get("cache_creation_input_tokens"))
    return {
        "prompt_tokens": count(usage.get("input_tokens")) + cached + stored,
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": {
            "cached_tokens": cached,
            "cache_write_tokens": stored,
            "cache_write_1h_tokens": (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
        },
        "web_searches": (usage.get("server_tool_use") or {}).get("web_search_requests"),
        "speed": usage.get("speed"),
    }


def _join(events: list[Json]) -> Json:
    if not any(event["type"] == "message_stop" for event in events):
        raise Fault(0, BROKE_OFF)
    reply: Json = {}
    blocks: dict[int, Json] = {}
    for event in deepcopy(events):
        if event["type"] == "message_start":
            reply = event["message"]
        elif event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for field in {"text", "thinking", "partial_json"} & event["delta"].keys():
                block[field] = block.get(field, "") + event["delta"][field]
        elif event["type"] == "message_delta":
            reply |= event["delta"]
            reply["usage"] |= base.without_nones(event.get("usage") or {})
    for block in blocks.values():
        if arguments := block.get("partial_json"):
            block["input"] = base.arguments_of({"function": {"arguments": arguments}})
    return {**reply, "content": list(blocks.values())}
