"""A small reflector rambles when it may write freely, so it fills in a short form under a JSON schema."""

import json
from collections.abc import Sequence
from typing import Any

from optimizer.engine.search.proposers.reflection.forms.agents import tool_description, way_of_working
from optimizer.engine.search.proposers.reflection.forms.glossary import glossary
from optimizer.engine.search.proposers.reflection.forms.rules import new_rules
from optimizer.engine.search.proposers.reflection.forms.saving import shorter_replies, shorter_text
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput, ReflectionPrompt


def form(given: ReflectionInput, room: int) -> ReflectionPrompt:
    """The form that suits the target. `room` is how many characters of rollouts it may show."""
    if given.minimize:
        return shorter_text(given) if given.max_length < len(given.current) else shorter_replies(given, room)
    if "description" in given.target.role:
        return tool_description(given, room)
    if given.tools:
        return way_of_working(given, room)
    if given.labels:
        return glossary(given, room)
    return new_rules(given, room)


def read_form(asked: ReflectionPrompt, replies: Sequence[str]) -> str | None:
    """The text that the filled-in forms stand for, or None if a reply is no such form."""
    if asked.render is None:
        return None
    try:
        return asked.render(*map(_filled_in, replies))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _filled_in(reply: str) -> Any:
    """A server that cannot bind a reply to a schema leaves it among reasoning and code fences."""
    answer = reply.rpartition("</think>")[2]
    try:
        return json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))[0]
    except ValueError:
        return {}
