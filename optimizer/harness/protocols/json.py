"""The JSON protocol: each step is one object under a schema, for endpoints that have no tool calls."""

import json
from typing import Any

from optimizer.harness.history import Message, ToolCall, Turn, spoken
from optimizer.harness.protocols import replies
from optimizer.harness.protocols.base import (
    CUT_OFF,
    Ask,
    Chat,
    answer_text,
    checked_call,
    closed_object,
    declaration,
    format_rule,
    response_format,
)
from optimizer.harness.schemas import Schema

_FORM = (
    'Reply with one JSON object: {"tool": NAME, "arguments": {...}} to call a tool, '
    'or {"answer": ...} when you have finished.'
)


class JsonProtocol(Chat):
    streams = False

    def request(self, ask: Ask) -> dict[str, Any]:
        declared = [json.dumps(declaration(tool), ensure_ascii=False) for tool in self._tools.values()]
        guide = "\n".join(["Tools:", *declared, _FORM])
        return {
            "messages": self._messages([guide, ask.system, format_rule(ask)], ask),
            "response_format": response_format(self._step_schema(ask)),
        }

    def read(self, message: Message, cut_off: bool, ask: Ask) -> Turn:
        written = spoken(message)
        step = next((value for value in replies.json_values(written) if isinstance(value, dict)), {})
        if "tool" in step:
            try:
                name, arguments = checked_call(step["tool"], step.get("arguments"), self._tools)
            except ValueError as error:
                return Turn(complaint=str(error))
            return Turn(calls=(ToolCall(name, arguments),), written=written)
        if "answer" in step:
            return Turn(answer_text(step["answer"], ask), written=written)
        if cut_off:
            return Turn(complaint=CUT_OFF)
        return Turn(complaint='Reply with one JSON object that has "tool" or "answer".')

    def _step_schema(self, ask: Ask) -> Schema:
        definitions: Schema = {}

        def nested(schema: Schema) -> Schema:
            definitions.update(schema.get("$defs", {}))
            return {key: value for key, value in schema.items() if key != "$defs"}

        offered = [] if ask.closing else self._tools.values()
        calls = [
            closed_object(tool={"const": tool.name}, arguments=nested(tool.signature.schema))
            for tool in offered
        ]
        answer = closed_object(answer=nested({"type": "string"} if ask.returns is None else ask.returns))
        return {"anyOf": [*calls, answer], "$defs": definitions}
