"""What the gateway needs to know of a request, in whichever format it came."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from optimizer.core.chunks import Json
from optimizer.engine.models.forwarding import Forward
from optimizer.engine.models.model import Model

Event = Json | str
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


@dataclass(frozen=True)
class Conversation:
    """What a later request continues, by the id of the reply that it ends with."""

    messages: list[Json]
    tokens: int


class Request(ABC):
    chat: Json
    """The request as a chat completion's, which is how it is recorded, and sent to other endpoints."""
    lost: Sequence[str] = ()
    """What `chat` could not express."""
    sdk: str
    """The provider whose SDK made it."""
    api = "chat completions"
    """The format's name, for messages."""
    streamed: bool
    id = ""
    """For its reply."""
    prefill = ""
    """The text of a last turn that the model is to continue, and not to answer."""

    @abstractmethod
    def reply_from(self, completion: Json) -> Json: ...

    @abstractmethod
    def events_for(self, chunk: Json) -> list[Event]:
        """What goes on at once of one chunk of a chat completion."""

    @abstractmethod
    def ending(self, reply: Json) -> list[Event]:
        """What remains to be sent after the events for every chunk."""

    def error_event(self, status: int, error: Json) -> Json:
        """What makes the SDK raise in mid-stream."""
        return {"error": {**error, "status": status}}


class Translatable(Request):
    """A request that goes unchanged to its own provider, and as a chat completion to any other.

    When its stream is translated, text goes on as it comes, and tool calls once the reply is whole.
    """

    lost: list[str]
    count_field: str
    """Of the reply to a request for a count of tokens."""
    events_before_text: int
    """How many of `_split`'s events come before the one with the text."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.lost = []
        self.chat = self._as_chat()
        self._has_said = False

    @abstractmethod
    def _as_chat(self) -> Json: ...

    @abstractmethod
    def _split(self, reply: Json) -> Iterable[Json]:
        """The events that would have delivered a whole reply, with its text in one."""

    @abstractmethod
    def goes_unchanged_to(self, model: Model) -> bool: ...

    @abstractmethod
    def forward(self, model: Model) -> Forward: ...

    def counting(self, model: Model) -> Forward:
        """The request for the count of its input tokens, where the format has one."""
        raise NotImplementedError

    def stream_of(self, events: list[Json]) -> list[Event]:
        """The last of a provider's events. If it answered whole, those that would have delivered that."""
        return list(events)

    def note(self, events: list[Json], completion: Json) -> None:
        """Told what the program is about to get."""

    def events_for(self, chunk: Json) -> list[Event]:
        deltas = [choice["delta"] for choice in chunk["choices"] if not choice.get("index")]
        if not (text := "".join(delta.get("content") or "" for delta in deltas)):
            return []
        choice = {"message": {"content": text}, "finish_reason": None}
        events = list(self._split(self.reply_from({**chunk, "choices": [choice], "usage": _NO_USAGE})))
        start = self.events_before_text if self._has_said else 0
        self._has_said = True
        return self._stamped(events[start : self.events_before_text + 1])

    def ending(self, reply: Json) -> list[Event]:
        start = self.events_before_text + 1 if self._has_said else 0
        return self._stamped(list(self._split(reply))[start:])

    def _stamped(self, events: list[Json]) -> list[Event]:
        """Events of our own making, as they go out."""
        return list(events)


def without_nones(data: Json) -> Json:
    return {key: value for key, value in data.items() if value is not None}


def plain_content(parts: list[Json]) -> Any:
    """Parts that are all text become a string, which every endpoint takes."""
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def function_tool(
    name: str, description: str | None, parameters: Json | None, *, strict: bool = False
) -> Json:
    schema = parameters or {"type": "object", "properties": {}}
    function = without_nones({"name": name, "description": description, "parameters": schema})
    return {"type": "function", "function": function | (_enforced("parameters", schema) if strict else {})}


def schema_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "reply", **_enforced("schema", schema)}}


def _enforced(key: str, schema: Json) -> Json:
    """Anthropic and Gemini enforce a schema. OpenAI does only with `strict`, which needs closed objects."""
    try:
        return {key: _closed(schema), "strict": True}
    except ValueError:
        return {key: schema}


def _closed(schema: Any) -> Any:
    """With every property required and no other allowed, so that what fits it fits the original."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, dict):
        return schema
    closed = dict(schema)
    for key in schema.keys() & {"items", "anyOf", "allOf", "oneOf"}:
        closed[key] = _closed(schema[key])
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        closed[key] = {name: _closed(inner) for name, inner in schema[key].items()}
    if "properties" in schema and not schema.get("additionalProperties"):
        return closed | {"required": list(schema["properties"]), "additionalProperties": False}
    if "object" in str(schema.get("type")):
        raise ValueError("an object that may have any keys cannot be closed")
    return closed


def tool_call(id: str, name: str, arguments: Any) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments or {}, ensure_ascii=False)}
    return {"id": id, "type": "function", "function": function}


def assistant_message(text: str, calls: list[Json], thought: str = "") -> Json:
    optional = {"tool_calls": calls, "reasoning_content": thought}
    said = {"role": "assistant", "content": text or (None if calls else "")}
    return said | {key: value for key, value in optional.items() if value}


def text_of(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def arguments_of(call: Json) -> Json:
    """For the formats whose arguments can only be an object. The program's tool will refuse broken ones."""
    raw = call["function"].get("arguments") or "{}"
    try:
        arguments = json.loads(raw) if isinstance(raw, str) else raw
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"invalid_json": raw}


def effort_for(budget: int) -> str:
    """The effort that is nearest to a budget of thinking tokens."""
    levels = {"none": 0, "low": 2048, "medium": 8192}
    return next((level for level, most in levels.items() if budget <= most), "high")


def no_completion(events: list[Json]) -> Json:
    return {"choices": []}
