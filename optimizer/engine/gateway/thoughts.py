"""Puts a model's reasoning state back into a history that lost it, in a framework or in a translation."""

import json

from optimizer.core import reasoning
from optimizer.core.chunks import Json
from optimizer.engine.gateway.formats.base import arguments_of, text_of


class Thoughts:
    """The replies of one rollout that had state."""

    def __init__(self) -> None:
        self._replies: dict[str, Json] = {}

    def remember(self, prompt: Json, reply: Json) -> None:
        """`prompt` is the message that came just before."""
        if reasoning.has_state(reply):
            self._replies.update(dict.fromkeys(_keys(prompt, reply), reply))

    def restored(self, messages: list[Json]) -> list[Json]:
        if not self._replies:
            return messages
        return [messages[0], *map(self._restored, messages, messages[1:])]

    def _restored(self, prompt: Json, message: Json) -> Json:
        if message.get("role") != "assistant" or reasoning.ORIGIN in message:
            return message
        known = [self._replies[key] for key in _keys(prompt, message) if key in self._replies]
        if not known:
            return message
        whole = {**message, **reasoning.state(known[0])}
        if calls := message.get("tool_calls"):
            pairs = zip(calls, known[0]["tool_calls"], strict=True)
            whole["tool_calls"] = [{**call, **reasoning.state(made)} for call, made in pairs]
        return whole


def _keys(prompt: Json, reply: Json) -> list[str]:
    """By the ids of its calls, and else by what it follows: some formats and frameworks renumber calls."""
    calls = [call for call in reply.get("tool_calls") or () if "function" in call]
    made = [(call["function"].get("name"), arguments_of(call)) for call in calls]
    by_id = [[[call.get("id") for call in calls], made]] if calls else []
    by_place = [text_of(prompt), made or text_of(reply).strip()]
    return [json.dumps(key, sort_keys=True) for key in (*by_id, by_place)]
