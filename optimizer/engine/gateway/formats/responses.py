"""OpenAI's Responses API, as the `openai` SDK speaks it."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from optimizer.core.chunks import Json
from optimizer.core.faults import BROKE_OFF, Fault
from optimizer.engine.gateway.formats import base
from optimizer.engine.models import responses
from optimizer.engine.models.chat import PROBE
from optimizer.engine.models.forwarding import Forward
from optimizer.engine.models.model import Model
from optimizer.engine.models.streams import Stage

_OPENAIS_OWN = re.compile(r"azure/|openai/(gpt-(?!oss)|o\d|chatgpt|codex|computer-use|ft:)")
_KEPT_BY_THE_PROVIDER = ("conversation", "prompt", "background")
_RUN_BY_THE_PROGRAM = ("function", "custom", "apply_patch", "local_shell")


class Responses(base.Translatable):
    api = "Responses API"
    events_before_text = 4

    def __init__(self, body: Json, sdk: str, conversations: dict[str, base.Conversation]) -> None:
        self.sdk = sdk
        self.streamed = bool(body.get("stream"))
        self._conversations = conversations
        self._previous = conversations.get(body.get("previous_response_id") or "")
        self._history = list(self._previous.messages) if self._previous else []
        self._numbers = itertools.count()
        super().__init__(body)

    def goes_unchanged_to(self, model: Model) -> bool:
        """Other endpoints have part of this API or none, so a replacement gets it only where it must."""
        if not (model.provider and model.quirks.has_responses):
            return False
        return bool(self.lost or _OPENAIS_OWN.match(model.name) or model.id == self.body.get("model"))

    def forward(self, model: Model) -> Forward:
        kinds = [tool["type"] for tool in self.body.get("tools") or ()]
        hosted = [f'the tool "{kind}"' for kind in kinds if kind not in _RUN_BY_THE_PROGRAM]
        return Forward(
            model,
            "/responses",
            {**self.body, "model": model.id},
            _completion,
            smallest=responses.request_of({**PROBE, "model": model.id}),
            stage=_stage,
            limit=self.body.get("max_output_tokens"),
            limit_at=("max_output_tokens",),
            unseen_input=self._previous.tokens if self._previous else 0,
            unbounded=hosted + self._stored(),
        )

    def stream_of(self, events: list[Json]) -> list[base.Event]:
        return self._stamped(list(self._split(events[0]))) if "output" in events[0] else list(events)

    def reply_from(self, completion: Json) -> Json:
        return _response(self.body, completion, self.id)

    def _split(self, reply: Json) -> Iterator[Json]:
        begun = {**reply, "status": "in_progress", "usage": None, "incomplete_details": None}
        begun["output"] = []
        yield {"type": "response.created", "response": begun}
        yield {"type": "response.in_progress", "response": begun}
        for index, item in enumerate(reply["output"]):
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
                    kind, said = f"response.{part['type']}", {**within, "logprobs": []}
                    yield {"type": f"{kind}.delta", **said, "delta": part[field]}
                    yield {"type": f"{kind}.done", **said, field: part[field]}
                    yield {"type": "response.content_part.done", **within, "part": part}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        ending = "incomplete" if reply.get("status") == "incomplete" else "completed"
        yield {"type": f"response.{ending}", "response": reply}

    def _stamped(self, events: list[Json]) -> list[base.Event]:
        return [{**event, "sequence_number": next(self._numbers)} for event in events]

    def note(self, events: list[Json], completion: Json) -> None:
        response = _whole(events)
        said = responses.completion_of(response)["choices"][0]["message"]
        message = base.assistant_message(base.text_of(said), said.get("tool_calls", []))
        tokens = completion["usage"]["total_tokens"]
        history = self.chat["messages"][bool(self.body.get("instructions")) :]
        self._conversations[response.get("id", "")] = base.Conversation([*history, message], tokens)

    def _stored(self) -> list[str]:
        stored = [f'"{key}"' for key in _KEPT_BY_THE_PROVIDER if self.body.get(key)]
        if self.body.get("previous_response_id") and not self._previous:
            stored.append("a previous_response_id from outside this rollout")
        return stored

    def _as_chat(self) -> Json:
        request = self.body
        self.lost += self._stored()
        items = request.get("input") or []
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            self._add(item)
        system = (
            [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
        )
        text = request.get("text") or {}
        chat = {
            "model": request.get("model"),
            "messages": system + self._history,
            **{key: request.get(key) for key in responses.SAME},
            "max_tokens": request.get("max_output_tokens"),
            "reasoning_effort": (request.get("reasoning") or {}).get("effort"),
            "verbosity": text.get("verbosity"),
        }
        if request.get("tools"):
            chat["tools"] = list(filter(None, map(self._function, request["tools"])))
            choice = request.get("tool_choice")
            chat["tool_choice"] = self._function(choice) if isinstance(choice, dict) else choice
        else:
            del chat["parallel_tool_calls"]
        wanted = dict(text.get("format") or {"type": "text"})
        if (kind := wanted.pop("type")) != "text":
            chat["response_format"] = {"type": kind, **({kind: wanted} if wanted else {})}
        return base.without_nones(chat)

    def _add(self, item: Json) -> None:
        messages = self._history
        match item.get("type") or "message":
            case "message":
                role = "system" if item["role"] == "developer" else item["role"]
                messages.append({"role": role, "content": self._content(item["content"])})
            case "function_call":
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "type": "function", "function": function}
                continues = messages and messages[-1]["role"] == "assistant"
                last: Json = messages.pop() if continues else {"role": "assistant", "content": None}
                messages.append({**last, "tool_calls": [*last.get("tool_calls", ()), call]})
            case "function_call_output":
                content = self._content(item["output"])
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
            case "reasoning":
                pass  # Only the endpoint that wrote it can read it.
            case kind:
                self.lost.append(f'an input item of type "{kind}"')

    def _function(self, tool: Json) -> Json | None:
        if tool["type"] != "function":
            self.lost.append(f'a tool of type "{tool["type"]}"')
            return None
        fields = ("name", "description", "parameters", "strict")
        return {"type": "function", "function": base.without_nones({key: tool.get(key) for key in fields})}

    def _content(self, content: Any) -> Any:
        if isinstance(content, str):
            return content
        parts = []
        for part in content:
            if part["type"] in ("input_text", "output_text", "text", "refusal"):
                parts.append(base.text_part(part.get("text") or part.get("refusal") or ""))
            elif part["type"] == "input_image" and part.get("image_url"):
                image = {"url": part["image_url"], "detail": part.get("detail") or "auto"}
                parts.append({"type": "image_url", "image_url": image})
            else:
                self.lost.append(f'content of type "{part["type"]}"')
                parts.append(base.text_part(f"[{part['type']}]"))
        return base.plain_content(parts)


def _stage(event: Json) -> Stage:
    if "type" not in event or event["type"] in responses.ENDINGS:
        return "closing"
    return "saying" if event["type"].endswith(".delta") else "opening"


def _whole(events: list[Json]) -> Json:
    last = events[-1]
    if "type" not in last:
        return last
    if last["type"] not in responses.ENDINGS:
        raise Fault(0, BROKE_OFF)
    return dict(last["response"])


def _completion(events: list[Json]) -> Json:
    return responses.completion_of(_whole(events))


def _response(request: Json, completion: Json, id: str) -> Json:
    choice, usage = completion["choices"][0], completion["usage"]
    message = choice["message"]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(
        choice.get("finish_reason")
    )
    status = "incomplete" if reason else "completed"
    output: list[Json] = []
    if message.get("content") or not message.get("tool_calls"):
        part = {"type": "output_text", "text": base.text_of(message), "annotations": []}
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
