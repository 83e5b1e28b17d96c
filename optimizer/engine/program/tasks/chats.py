"""Splits a chat log into what was asked and what was answered."""

from typing import Any

from optimizer.engine.program.tasks.paths import as_data, plain

Turns = list[dict[str, Any]]

COLUMNS = ("messages", "conversations", "conversation")
"""What files call a log."""
ANSWERING = ("assistant", "ai", "model", "bot", "gpt", "chatgpt")
"""What logs call the side that answers."""
_TOOLS = ("tool", "function", "functioncall", "observation")
_ROLE_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "parts", "value", "text")


def turns_of(value: Any) -> Turns | None:
    """None if the value is not a list of messages."""
    turns = as_data(value)
    if isinstance(turns, list) and turns and all(isinstance(turn, dict) and _role(turn) for turn in turns):
        return turns
    return None


def ends_in_answer(turns: Turns) -> bool:
    return _role(turns[-1]) in ANSWERING


def split(turns: Turns) -> tuple[Turns, Any]:
    """The turns up to the last request that was answered, and the answer.

    The tool calls between the two belong to neither, since their results would give the answer away.
    """
    answers = [at for at, turn in enumerate(turns) if _role(turn) in ANSWERING]
    if not answers:
        return turns, None
    asked = turns[: answers[-1]]
    while asked and _role(asked[-1]) in (*ANSWERING, *_TOOLS):
        asked.pop()
    return asked, said(turns[answers[-1]])


def _role(turn: dict[str, Any]) -> str:
    return next((plain(str(turn[key])) for key in _ROLE_KEYS if key in turn), "")


def said(turn: dict[str, Any]) -> Any:
    content = next((turn[key] for key in _CONTENT_KEYS if key in turn), None)
    if isinstance(content, list):
        texts = [part["text"] for part in content if isinstance(part, dict) and "text" in part]
        content = "".join(texts) or content
    return content or turn.get("tool_calls")
