"""What the gateway needs to know of a request that is not a chat completion."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from optimizer.core.chunks import Json
from optimizer.engine.models import Profile
from optimizer.engine.models.forwarding import Forward


class Request(ABC):
    api: str
    """The format's name, for messages."""
    streamed: bool
    limit: int | None
    """On the tokens of each reply."""
    copies = 1
    unseen_input = 0
    """Tokens that the provider adds from an earlier reply."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.lost: list[str] = []
        """What `chat` could not express."""
        self.chat = self._as_chat()
        """The request as a chat completion's, which is how it is recorded, and sent to other endpoints."""

    @abstractmethod
    def _as_chat(self) -> Json: ...

    @abstractmethod
    def goes_unchanged_to(self, model: Profile) -> bool: ...

    @abstractmethod
    def unbounded(self) -> list[str]:
        """What makes the provider bill for more than the request shows."""

    def other_models(self) -> list[str]:
        """Those that the provider would call besides the one that serves the request."""
        return []

    @abstractmethod
    def forward(self, model: str, limit: int | None) -> Forward:
        """The request for its own provider, where the model has this name."""

    @abstractmethod
    def reply_from(self, completion: Json, id: str) -> Json: ...

    @abstractmethod
    def stream_of(self, events: list[Json]) -> Iterable[Json]:
        """A provider's events as they are, or those that would have delivered one whole reply."""

    def note(self, events: list[Json], completion: Json) -> None:  # noqa: B027
        """Told what the program is about to get."""


def without_nones(data: Json) -> Json:
    return {key: value for key, value in data.items() if value is not None}


def plain_content(parts: list[Json]) -> Any:
    """Parts that are all text become a string, which every endpoint takes."""
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def function_tool(name: str, description: str | None, parameters: Json | None) -> Json:
    schema = parameters or {"type": "object", "properties": {}}
    function = without_nones({"name": name, "description": description, "parameters": schema})
    return {"type": "function", "function": function}


def schema_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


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
