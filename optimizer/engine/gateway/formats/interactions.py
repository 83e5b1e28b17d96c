"""Gemini's Interactions API, as the `google-genai` SDK speaks it."""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from optimizer.core.chunks import Json
from optimizer.core.faults import BROKE_OFF, Fault
from optimizer.engine.gateway.formats import base
from optimizer.engine.models.chat import PROBE
from optimizer.engine.models.forwarding import Forward
from optimizer.engine.models.model import Model
from optimizer.engine.models.prices import count
from optimizer.engine.models.streams import Stage

_SETTINGS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "seed": "seed",
    "thinking_level": "reasoning_effort",
}
_KEPT_BY_THE_PROVIDER = ("background", "cached_content", "continuation_token", "environment")
_CONTENT = ("text", "image", "audio", "video", "document")


class Interaction(base.Translatable):
    api = "Interactions API"
    sdk = "gemini"
    events_before_text = 2

    def __init__(self, body: Json, version: str, conversations: dict[str, base.Conversation]) -> None:
        if "agent" in body:
            raise ValueError("it names an agent that Google runs, and only models are served")
        self.streamed = bool(body.get("stream"))
        self._version = version
        self._config: Json = body.get("generation_config") or {}
        self._conversations = conversations
        self._previous = conversations.get(body.get("previous_interaction_id") or "")
        self._history = list(self._previous.messages) if self._previous else []
        super().__init__(body)

    def goes_unchanged_to(self, model: Model) -> bool:
        return model.name.startswith("gemini/")

    def forward(self, model: Model) -> Forward:
        brief = {"max_output_tokens": PROBE["max_tokens"]}
        return Forward(
            model,
            f"/{self._version}/interactions",
            {**self.body, "model": model.id},
            _completion,
            smallest={"model": model.id, "input": "Say OK.", "generation_config": brief},
            own=True,
            stage=_stage,
            limit=self._config.get("max_output_tokens"),
            limit_at=("generation_config", "max_output_tokens"),
            unseen_input=self._previous.tokens if self._previous else 0,
            unbounded=self._unbounded(),
        )

    def stream_of(self, events: list[Json]) -> list[base.Event]:
        return list(events if "event_type" in events[0] else self._split(events[0]))

    def note(self, events: list[Json], completion: Json) -> None:
        interaction = _whole(events)
        messages = [*self._history, _message(interaction["steps"])]
        tokens = completion["usage"]["total_tokens"]
        self._conversations[interaction.get("id", "")] = base.Conversation(messages, tokens)

    def error_event(self, status: int, error: Json) -> Json:
        return {"event_type": "error", "error": {"code": error["code"], "message": error["message"]}}

    def reply_from(self, completion: Json) -> Json:
        choice, usage = completion["choices"][0], completion["usage"]
        text, calls = base.text_of(choice["message"]), choice["message"].get("tool_calls") or ()
        steps = [{"type": "model_output", "content": [base.text_part(text)]}] if text or not calls else []
        for place, call in enumerate(calls):
            made = {"name": call["function"]["name"], "arguments": base.arguments_of(call)}
            steps.append({"type": "function_call", "id": call.get("id") or f"{self.id}_{place}", **made})
        usual = "requires_action" if calls else "completed"
        return {
            "id": self.id,
            "model": completion.get("model"),
            "status": "incomplete" if choice.get("finish_reason") == "length" else usual,
            "steps": steps,
            "usage": {
                "total_input_tokens": usage["prompt_tokens"],
                "total_output_tokens": usage["completion_tokens"],
                "total_tokens": usage["total_tokens"],
            },
        }

    def _split(self, reply: Json) -> Iterator[Json]:
        head = {key: value for key, value in reply.items() if key != "steps"}
        begun = {"id": reply.get("id"), "status": "in_progress"}
        yield {"event_type": "interaction.created", "interaction": begun}
        for index, step in enumerate(reply["steps"]):
            start, deltas = step, []
            if step["type"] == "model_output":
                start, deltas = {"type": "model_output"}, step["content"]
            elif step["type"] == "function_call":
                start = {**step, "arguments": {}}
                deltas = [{"type": "arguments_delta", "arguments": json.dumps(step["arguments"])}]
            yield {"event_type": "step.start", "index": index, "step": start}
            yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
            yield {"event_type": "step.stop", "index": index}
        yield {"event_type": "interaction.completed", "interaction": head}

    def _unbounded(self) -> list[str]:
        kinds = [tool["type"] for tool in self.body.get("tools") or ()]
        found = [f'the tool "{kind}"' for kind in kinds if kind != "function"]
        found += [f'"{key}"' for key in _KEPT_BY_THE_PROVIDER if self.body.get(key)]
        if self.body.get("previous_interaction_id") and not self._previous:
            found.append("a previous_interaction_id from outside this rollout")
        return found

    def _as_chat(self) -> Json:
        self.lost += self._unbounded()
        for step in _steps(self.body["input"]):
            self._add(step)
        instruction = self.body.get("system_instruction")
        system = [{"role": "system", "content": instruction}] if instruction else []
        chat = {
            "model": self.body["model"].removeprefix("models/"),
            "messages": system + self._history,
            **{ours: self._config.get(theirs) for theirs, ours in _SETTINGS.items()},
            "response_format": self._response_format(),
        }
        if functions := [tool for tool in self.body.get("tools") or () if tool["type"] == "function"]:
            chat["tools"] = [
                base.function_tool(tool["name"], tool.get("description"), tool.get("parameters"))
                for tool in functions
            ]
            chat["tool_choice"] = {"any": "required", "none": "none"}.get(
                str(self._config.get("tool_choice"))
            )
        return base.without_nones(chat)

    def _response_format(self) -> Json | None:
        match self.body.get("response_format"):
            case None:
                return None
            case {"type": "text", "schema": schema} | ({"type": "object" | "array"} as schema):
                return base.schema_format(schema)
            case {"type": "text", **rest}:
                return {"type": "json_object"} if rest.get("mime_type") == "application/json" else None
        self.lost.append("a response_format other than text")
        return None

    def _add(self, step: Json) -> None:
        messages = self._history
        match step["type"]:
            case "user_input":
                messages.append({"role": "user", "content": self._content(step["content"])})
            case "model_output" | "function_call":
                said = _message([step])
                if messages and messages[-1]["role"] == "assistant":
                    last = messages.pop()
                    calls = [*last.get("tool_calls", ()), *said.get("tool_calls", ())]
                    said = base.assistant_message(base.text_of(last) + base.text_of(said), calls)
                messages.append(said)
            case "function_result":
                result = step["result"]
                content = json.dumps(result) if isinstance(result, dict) else self._content(result)
                messages.append({"role": "tool", "tool_call_id": step["call_id"], "content": content})
            case "thought":
                pass  # Only the endpoint that wrote it can read it.
            case kind:
                self.lost.append(f'a step of type "{kind}"')

    def _content(self, blocks: Any) -> Any:
        if isinstance(blocks, str):
            return blocks
        parts = []
        for block in blocks:
            if block["type"] == "text":
                parts.append(base.text_part(block["text"]))
            elif block["type"] == "image" and block.get("data"):
                parts.append(base.image_part(f"data:{block.get('mime_type')};base64,{block['data']}"))
            else:
                self.lost.append(f'content of type "{block["type"]}"')
                parts.append(base.text_part(f"[{block['type']}]"))
        return base.plain_content(parts)


def _steps(given: Any) -> list[Json]:
    """An input is a text, one piece of content or several, or a list of steps."""
    listed = (
        [base.text_part(given)] if isinstance(given, str) else [given] if isinstance(given, dict) else given
    )
    is_content = all(item["type"] in _CONTENT for item in listed)
    return [{"type": "user_input", "content": listed}] if is_content else list(listed)


def _message(steps: list[Json]) -> Json:
    text = "".join(base.text_of(step) for step in steps if step["type"] == "model_output")
    made = [step for step in steps if step["type"] == "function_call"]
    calls = [base.tool_call(step["id"], step["name"], step.get("arguments")) for step in made]
    return base.assistant_message(text, calls)


def _stage(event: Json) -> Stage:
    kind = event.get("event_type", "interaction.completed")
    if kind == "interaction.completed":
        return "closing"
    return "saying" if kind == "step.delta" else "opening"


def _whole(events: list[Json]) -> Json:
    if "event_type" not in events[0]:
        return {"steps": [], **events[0]}
    steps: dict[int, Json] = {}
    for event in deepcopy(events):
        match event:
            case {"event_type": "step.start", "index": index, "step": step}:
                steps[index] = step
            case {"event_type": "step.delta", "index": index, "delta": {"type": "text"} as part}:
                steps[index].setdefault("content", []).append(part)
            case {"event_type": "step.delta", "index": index, "delta": {"arguments": str(more)}}:
                steps[index]["written"] = steps[index].get("written", "") + more
            case {"event_type": "step.stop", "index": index} if written := steps[index].get("written"):
                steps[index]["arguments"] = base.arguments_of({"function": {"arguments": written}})
            case {"event_type": "interaction.completed", "interaction": interaction}:
                return {**interaction, "steps": list(steps.values())}
    raise Fault(0, BROKE_OFF)


def _completion(events: list[Json]) -> Json:
    interaction = _whole(events)
    if interaction["status"] == "failed":
        raise Fault.read(200, interaction.get("errors") or interaction)
    usage = interaction.get("usage") or {}

    def total(*kinds: str) -> int:
        return sum(count(usage.get(f"total_{kind}_tokens")) for kind in kinds)

    def media(key: str) -> Json:
        return {f"{entry.get('modality')}_tokens": entry.get("tokens") for entry in usage.get(key) or ()}

    finish = "length" if interaction["status"] == "incomplete" else "stop"
    return {
        "choices": [{"message": _message(interaction["steps"]), "finish_reason": finish}],
        "service_tier": interaction.get("service_tier"),
        "usage": {
            "prompt_tokens": total("input", "tool_use"),
            "completion_tokens": total("output", "thought"),
            "prompt_tokens_details": {**media("input_tokens_by_modality"), "cached_tokens": total("cached")},
            "completion_tokens_details": media("output_tokens_by_modality"),
        },
    }
