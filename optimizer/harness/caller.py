"""One conversation's model calls: their protocol, their bodies, and how they are kept within the context."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from optimizer.core.chunks import Json
from optimizer.core.errors import UsageError
from optimizer.core.faults import MALFORMED_CALL, BadRequest
from optimizer.harness import endpoint, guards
from optimizer.harness.calls import recording
from optimizer.harness.calls.plain import as_text
from optimizer.harness.history import CHARACTERS_PER_TOKEN, Entry, Prompt, Turn, fit, size
from optimizer.harness.protocols.base import Ask, ToolProtocol
from optimizer.harness.protocols.json import JsonProtocol
from optimizer.harness.protocols.native import NativeProtocol
from optimizer.harness.protocols.small import SmallProtocol
from optimizer.harness.settings import Settings
from optimizer.harness.tool import Tool

_PROTOCOLS: dict[str, Callable[[Mapping[str, Tool[Any]]], ToolProtocol]] = {
    "native": NativeProtocol,
    "small": SmallProtocol,
    "json": JsonProtocol,
}
_USUAL_REPLY_TOKENS = 4096
_LARGEST_REPLY_SHARE = 0.25
"""Of the context: the most that is kept free for the reply."""


class Caller:
    def __init__(self, settings: Settings, tools: Mapping[str, Tool[Any]]) -> None:
        self._settings = settings
        self._tools = tools
        self.model = settings.get("model") or "default"
        """As the program asked for it. The user's choice of model may override it."""
        self.profile = endpoint.describe(self.model)
        self.protocol = _PROTOCOLS[self._protocol_name()](tools)
        self._room: int | None = None
        """Characters that the history may take."""

    @property
    def streams(self) -> bool:
        """An answer that comes wrapped in an action cannot be shown as it is written."""
        return isinstance(self.protocol, NativeProtocol)

    @property
    def window(self) -> int:
        """Characters that a request may hold, with room left for the reply."""
        context = self.profile.context_tokens
        wanted = self._settings.get("max_tokens") or _USUAL_REPLY_TOKENS
        reply = min(wanted, int(context * _LARGEST_REPLY_SHARE))
        return (context - reply) * CHARACTERS_PER_TOKEN

    def body(self, ask: Ask) -> Json:
        """The request as it is recorded."""
        body = self.protocol.request(self._with_examples(ask))
        for name in ("temperature", "max_tokens"):
            if self._settings.get(name) is not None:
                body[name] = self._settings.get(name)
        if effort := self._settings.get("reasoning"):
            body["reasoning_effort"] = "none" if effort == "off" else effort
        return body

    def complete(self, ask: Ask) -> Json:
        """Make one model call. While it overflows the context, try again with half the history."""
        guards.check()
        if self._room is None:
            fixed_part = self.body(replace(ask, history=()))
            self._room = self.window - len(json.dumps(fixed_part))
        while True:
            sent = fit(ask.history, self._room)
            try:
                return self._send(replace(ask, history=sent))
            except BadRequest as error:
                if error.code == MALFORMED_CALL:
                    choice = {"message": {"content": error.generation}, "finish_reason": MALFORMED_CALL}
                    return {"choices": [choice], "usage": {"cost": 0}}
                if error.code == "tools_unsupported":
                    mend = 'This model has no native tool calls: pass protocol="small" or "json".'
                    raise UsageError(f"{error} {mend}") from None
                if error.code != "context_length_exceeded":
                    raise
                self._room = sum(map(size, sent)) // 2
                if len(fit(sent, self._room)) == len(sent):
                    raise

    def show(self, text: str) -> None:
        if on_text := self._settings.get("on_text"):
            recording.wait_for(on_text(text))

    def _send(self, ask: Ask) -> Json:
        body = self.protocol.ground(self.body(ask), ask)
        if "grammar" in body and not self._binds_replies:
            del body["grammar"]
        if self.streams and self._settings.get("on_text"):
            return endpoint.stream(self.model, body, self.show)
        return endpoint.complete(self.model, body)

    def _protocol_name(self) -> str:
        if not self._tools:
            return "native"
        if named := self._settings.get("protocol"):
            return named
        if self.profile.small:
            return "small"
        return "native" if self.profile.tool_calls else "json"

    @property
    def _binds_replies(self) -> bool:
        """A grammar holds from the first token, so it leaves no room for reasoning."""
        if self._settings.get("reasoning") not in (None, "off"):
            return False
        return self.profile.grammar or self._settings.get("protocol") == "small"

    def _with_examples(self, ask: Ask) -> Ask:
        examples = self._settings.get("examples") or ()
        pairs = [(as_text(example["input"]), as_text(example["output"])) for example in examples]
        if self._tools:
            # As turns, they would teach the model to answer without its tools.
            shown = [f"Example request: {given}\nIts final answer: {answer}" for given, answer in pairs]
            return replace(ask, system="\n\n".join(filter(None, [ask.system, *shown])))
        turns: list[Entry] = []
        for given, answer in pairs:
            turns += [Prompt(given), Turn(answer)]
        return replace(ask, history=[*turns, *ask.history])
