"""Gemini's generateContent API, as the `google-genai` SDK speaks it."""

import json
import re
from typing import Any
from urllib.parse import quote

from optimizer.core.chunks import Json
from optimizer.core.faults import BROKE_OFF, CONTENT_FILTER, Fault
from optimizer.engine.gateway.formats import base
from optimizer.engine.models.chat import PROBE
from optimizer.engine.models.forwarding import Forward
from optimizer.engine.models.model import Model
from optimizer.engine.models.prices import count
from optimizer.engine.models.streams import Stage

_SMALLEST = {"contents": [{"role": "user", "parts": [{"text": PROBE["messages"][0]["content"]}]}]}
_SETTINGS = {
    "temperature": "temperature",
    "topP": "top_p",
    "maxOutputTokens": "max_tokens",
    "stopSequences": "stop",
    "candidateCount": "n",
    "seed": "seed",
    "presencePenalty": "presence_penalty",
    "frequencyPenalty": "frequency_penalty",
}
_FILTERED = re.compile(r"SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII")
_FINISH_REASONS = {"length": "MAX_TOKENS", CONTENT_FILTER: "SAFETY"}


def path(version: str, model: str, method: str) -> str:
    return f"/{version}/models/{quote(model.removeprefix('models/'), safe='')}:{method}"


def camel(data: Json | None) -> Json:
    """The API takes every field in either spelling, and the SDK mixes them."""
    return {
        re.sub(r"_(\w)", lambda found: found[1].upper(), key): value for key, value in (data or {}).items()
    }


class GenerateContent(base.Translatable):
    api = "Gemini API"
    sdk = "gemini"
    count_field = "totalTokens"
    events_before_text = 0

    def __init__(self, body: Json, version: str, model: str, method: str) -> None:
        self._config = camel(camel(body).get("generationConfig"))
        self._unanswered: list[Json] = []
        self._version = version
        self._asked = model
        self.streamed = method == "streamGenerateContent"
        super().__init__(camel(body))

    def goes_unchanged_to(self, model: Model) -> bool:
        return model.name.startswith("gemini/")

    def _unbounded(self) -> list[str]:
        kinds = [kind for tool in self.body.get("tools") or () for kind in camel(tool)]
        hosted = [f'the tool "{kind}"' for kind in kinds if kind != "functionDeclarations"]
        return hosted + (['"cachedContent"'] if self.body.get("cachedContent") else [])

    def forward(self, model: Model) -> Forward:
        method = "streamGenerateContent?alt=sse" if self.streamed else "generateContent"
        return Forward(
            model,
            path(self._version, model.id, method),
            {**self.body, "generationConfig": self._config} if self._config else self.body,
            _completion,
            smallest={**_SMALLEST, "generationConfig": {"maxOutputTokens": PROBE["max_tokens"]}},
            own=True,
            stage=_stage,
            limit=self._config.get("maxOutputTokens"),
            limit_at=("generationConfig", "maxOutputTokens"),
            copies=self._config.get("candidateCount") or 1,
            unbounded=self._unbounded(),
        )

    def counting(self, model: Model) -> Forward:
        route = path(self._version, model.id, "countTokens")
        return Forward(model, route, self.body, base.no_completion, _SMALLEST, own=True)

    def error_event(self, status: int, error: Json) -> Json:
        return {"error": {"code": status, "message": error["message"], "status": error["code"]}}

    def reply_from(self, completion: Json) -> Json:
        usage = completion["usage"]
        return {
            "candidates": [_candidate(choice, index) for index, choice in enumerate(completion["choices"])],
            "usageMetadata": {
                "promptTokenCount": usage["prompt_tokens"],
                "candidatesTokenCount": usage["completion_tokens"],
                "totalTokenCount": usage["total_tokens"],
            },
            "modelVersion": completion.get("model"),
            "responseId": self.id,
        }

    def _split(self, reply: Json) -> list[Json]:
        first, *others = reply["candidates"]
        said, *calls = first["content"]["parts"]
        if not said.get("text"):
            return [reply]
        text = {"index": 0, "content": {"role": "model", "parts": [said]}}
        rest = {**first, "content": {"role": "model", "parts": calls or [{"text": ""}]}}
        head = {key: reply[key] for key in ("modelVersion", "responseId")}
        return [{**head, "candidates": [text]}, {**reply, "candidates": [rest, *others]}]

    def _as_chat(self) -> Json:
        messages = []
        if system := self.body.get("systemInstruction"):
            messages.append({"role": "system", "content": self._content(_parts(system))})
        for content in self.body["contents"]:
            messages += self._messages(content, len(messages))
        self.lost += self._unbounded()
        chat = {
            "model": self._asked,
            "messages": messages,
            **{ours: self._config.get(theirs) for theirs, ours in _SETTINGS.items()},
            "response_format": self._response_format(),
            "reasoning_effort": _effort(camel(self._config.get("thinkingConfig"))),
        }
        return base.without_nones(chat | self._tools())

    def _response_format(self) -> Json | None:
        schema = self._config.get("responseJsonSchema") or _json_schema(self._config.get("responseSchema"))
        match self._config.get("responseMimeType"):
            case "application/json":
                return base.schema_format(schema) if schema else {"type": "json_object"}
            case "text/x.enum":
                self.lost.append('a response of type "text/x.enum"')
        return None

    def _tools(self) -> Json:
        tools = []
        for tool in self.body.get("tools") or ():
            for declared in map(camel, camel(tool).get("functionDeclarations") or ()):
                schema = declared.get("parametersJsonSchema") or _json_schema(declared.get("parameters"))
                tools.append(base.function_tool(declared["name"], declared.get("description"), schema))
        if not tools:
            return {}
        calling = camel(camel(self.body.get("toolConfig")).get("functionCallingConfig"))
        if allowed := calling.get("allowedFunctionNames"):
            tools = [tool for tool in tools if tool["function"]["name"] in allowed]
        choice = {"ANY": "required", "NONE": "none"}.get(str(calling.get("mode")).upper())
        return {"tools": tools, "tool_choice": choice}

    def _messages(self, content: Json, turn: int) -> list[Json]:
        parts = _parts(content)
        said = [part for part in parts if not part.keys() & {"functionCall", "functionResponse"}]
        if content.get("role") == "model":
            self._unanswered = _calls(parts, turn)
            text = base.text_of({"content": self._content(said)})
            return [base.assistant_message(text, list(self._unanswered))]
        messages = [self._result(part["functionResponse"]) for part in parts if "functionResponse" in part]
        if said or not messages:
            messages.append({"role": "user", "content": self._content(said)})
        return messages

    def _result(self, result: Json) -> Json:
        """A result need not have an id: it then answers the first open call of its name."""
        named = [call for call in self._unanswered if call["function"]["name"] == result["name"]]
        call = next((call for call in named if call["id"] == result.get("id")), named[0] if named else None)
        if call:
            self._unanswered.remove(call)
        value = result.get("response") or {}
        if len(value) == 1 and value.keys() <= {"result", "output"}:  # The SDK's wrapping of a plain value.
            [value] = value.values()
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return {"role": "tool", "tool_call_id": call["id"] if call else result["name"], "content": text}

    def _content(self, parts: list[Json]) -> Any:
        content = []
        for part in parts:
            inline = camel(part.get("inlineData"))
            if part.get("thought") or part.keys() <= {"thoughtSignature"}:
                continue
            if "text" in part:
                content.append(base.text_part(part["text"]))
            elif str(inline.get("mimeType")).startswith("image/"):
                data = inline["data"].replace("-", "+").replace("_", "/")  # The SDK's base64 is URL-safe.
                content.append(base.image_part(f"data:{inline['mimeType']};base64,{data}"))
            else:
                kind = inline.get("mimeType") or next(iter(part))
                self.lost.append(f'content of type "{kind}"')
                content.append(base.text_part(f"[{kind}]"))
        return base.plain_content(content)


def _parts(content: Json | None) -> list[Json]:
    return [camel(part) for part in (content or {}).get("parts") or ()]


def _calls(parts: list[Json], turn: int) -> list[Json]:
    made = [part["functionCall"] for part in parts if "functionCall" in part]
    return [
        base.tool_call(call.get("id") or f"call{turn:03}{place:02}", call["name"], call.get("args"))
        for place, call in enumerate(made)
    ]


def _effort(thinking: Json) -> str | None:
    if level := thinking.get("thinkingLevel"):
        return str(level).lower()
    budget = thinking.get("thinkingBudget")
    return None if budget is None or budget < 0 else base.effort_for(budget)


def _json_schema(schema: Json | None) -> Any:
    """Gemini's own kind of schema spells its types in capitals, and has `nullable`."""
    if not schema:
        return schema
    plain = {key: value for key, value in camel(schema).items() if key != "propertyOrdering"}
    if "type" in plain:
        kind = plain["type"].lower()
        plain["type"] = [kind, "null"] if plain.get("nullable") else kind
    plain.pop("nullable", None)
    if "properties" in plain:
        plain["properties"] = {name: _json_schema(inner) for name, inner in plain["properties"].items()}
    if "items" in plain:
        plain["items"] = _json_schema(plain["items"])
    if "anyOf" in plain:
        plain["anyOf"] = [_json_schema(inner) for inner in plain["anyOf"]]
    return plain


def _candidate(choice: Json, index: int) -> Json:
    message = choice["message"]
    calls = [
        base.without_nones({"id": call.get("id"), "name": call["function"]["name"]})
        | {"args": base.arguments_of(call)}
        for call in message.get("tool_calls") or ()
    ]
    text = base.text_of(message)
    parts = ([{"text": text}] if text or not calls else []) + [{"functionCall": call} for call in calls]
    finish = _FINISH_REASONS.get(choice.get("finish_reason") or "", "STOP")
    return {"index": index, "content": {"role": "model", "parts": parts}, "finishReason": finish}


def _stage(event: Json) -> Stage:
    candidates = event.get("candidates") or ()
    if any(candidate.get("finishReason") for candidate in candidates):
        return "closing"
    return "saying" if candidates else "opening"


def _completion(events: list[Json]) -> Json:
    """Of the first candidate. The usage covers them all."""
    candidates = [
        found for event in events for found in event.get("candidates") or () if not found.get("index")
    ]
    parts = [part for candidate in candidates for part in _parts(candidate.get("content"))]
    blocked = any((event.get("promptFeedback") or {}).get("blockReason") for event in events)
    reason = "".join(candidate.get("finishReason") or "" for candidate in candidates)
    if not (reason or blocked):
        raise Fault(0, BROKE_OFF)
    if blocked or _FILTERED.search(reason):
        reason = CONTENT_FILTER
    text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
    thought = "".join(part.get("text") or "" for part in parts if part.get("thought"))
    choice = {
        "message": base.assistant_message(text, _calls(parts, 0), thought),
        "finish_reason": "length" if reason == "MAX_TOKENS" else reason.lower(),
    }
    usages = [event["usageMetadata"] for event in events if event.get("usageMetadata")]
    return {"choices": [choice], "usage": _usage(usages[-1] if usages else {})}


def _usage(usage: Json) -> Json:
    def total(*fields: str) -> int:
        return sum(count(usage.get(field)) for field in fields)

    def media(field: str) -> Json:
        parts = usage.get(field) or ()
        return {f"{str(part.get('modality')).lower()}_tokens": part.get("tokenCount") for part in parts}

    return {
        "prompt_tokens": total("promptTokenCount", "toolUsePromptTokenCount"),
        "completion_tokens": total("candidatesTokenCount", "thoughtsTokenCount"),
        "prompt_tokens_details": {
            **media("promptTokensDetails"),
            "cached_tokens": total("cachedContentTokenCount"),
        },
        "completion_tokens_details": media("candidatesTokensDetails"),
        "service_tier": usage.get("serviceTier"),
    }
