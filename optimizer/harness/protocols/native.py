"""The native protocol: the endpoint's own tool calls."""

import json
from collections.abc import Mapping
from itertools import count
from typing import Any

from optimizer.harness.history import Message, ToolCall, Turn, spoken
from optimizer.harness.protocols import replies
from optimizer.harness.protocols.base import CUT_OFF, Ask, Chat, checked_call, declaration, from_user
from optimizer.harness.tool import Tool


class NativeProtocol(Chat):
    def __init__(self, tools: Mapping[str, Tool[Any]]) -> None:
        super().__init__(tools)
        self._used_ids: set[str] = set()

    def request(self, ask: Ask) -> dict[str, Any]:
        body = super().request(ask)
        body["tools"] = [{"type": "function", "function": declaration(tool)} for tool in self._tools.values()]
        if ask.closing:
            body["tool_choice"] = "none"
        return body

    def render(self, turn: Turn) -> list[Message]:
        return native_messages(turn)

    def read(self, message: Message, cut_off: bool, ask: Ask) -> Turn:
        text, raw_calls = self._text_and_calls(message)
        calls, complaints = [], []
        for raw in raw_calls:
            function = raw.get("function") or raw
            try:
                name, arguments = checked_call(function.get("name"), function.get("arguments"), self._tools)
            except ValueError as error:
                complaints.append(CUT_OFF if cut_off else str(error))
                continue
            id = _unique_id(raw.get("id"), self._used_ids)
            self._used_ids.add(id)
            extra = {"extra_content": raw["extra_content"]} if "extra_content" in raw else {}
            calls.append(ToolCall(name, arguments, id, extra))
        return Turn(text, tuple(calls), complaint="\n".join(complaints))

    def _text_and_calls(self, message: Message) -> tuple[str, list[dict[str, Any]]]:
        text = spoken(message)
        made = list(message.get("tool_calls") or ())
        if message.get("function_call"):
            made.append({"function": message["function_call"]})
        if made:
            return text, made
        if text.strip():
            text, written = replies.written_calls(text, self._tools)
        else:
            written = replies.calls_in_thought(message, self._tools)
        return text, [{"name": name, "arguments": arguments} for name, arguments in written]


def native_messages(turn: Turn) -> list[Message]:
    messages: list[Message] = []
    if turn.text or turn.calls:
        messages.append({"role": "assistant", "content": turn.text, **turn.reasoning})
    if turn.calls:
        messages[0]["tool_calls"] = [_call_as_sent(call) for call in turn.calls]
    for call, result in zip(turn.calls, turn.results, strict=True):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result.text})
    if turn.complaint:
        messages.append(from_user(turn.complaint))
    return messages


def _call_as_sent(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function, **call.extra}


def _unique_id(given: str | None, used: set[str]) -> str:
    if given and given not in used:
        return given
    made = (f"call{number:05}" for number in count(len(used)))  # Mistral insists on nine letters and digits.
    return next(id for id in made if id not in used)
