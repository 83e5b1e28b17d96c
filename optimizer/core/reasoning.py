"""The state of a model's reasoning, which must go back to the endpoint that sent it, and to no other."""

from optimizer.core.chunks import Json

ORIGIN = "reasoning_origin"
"""The field of a reply's message that names the model whose state it holds. It never goes to an endpoint."""
PARTS = "reasoning_parts"
"""The thinking that came among the parts of a message's content, as Mistral's does."""
ITEMS = "reasoning_items"
"""The reasoning items of a reply from the Responses API."""
FIELDS = ("reasoning_content", "reasoning", "reasoning_details", ITEMS, PARTS, "extra_content")
ROOM = 16_384
"""The tokens for thinking that the harness adds to a limit, which is meant for the answer alone."""
_NEARLY_ALL = 0.9


def state(message: Json) -> Json:
    """The fields to put into an assistant message when it is sent back as history."""
    return {key: message[key] for key in (*FIELDS, ORIGIN) if message.get(key)}


def text(message: Json) -> str:
    """What the model thought, where the endpoint shows it."""
    for key in ("reasoning_content", "reasoning"):
        if message.get(key) and isinstance(message[key], str):
            return str(message[key])
    pieces = [piece for part in message.get(PARTS) or () for piece in part["thinking"]]
    return "".join(piece.get("text") or "" for piece in pieces)


def used_up(completion: Json, limit: int) -> bool:
    """Whether thinking took room that the answer needed."""
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    if choice.get("finish_reason") != "length":
        return False
    message = choice["message"]
    content = str(message.get("content") or "")
    counted = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    shown = text(message) or content.lstrip().startswith("<think>")
    silent = not content and not message.get("tool_calls")
    return bool(counted or shown or (silent and (usage.get("completion_tokens") or 0) >= limit * _NEARLY_ALL))
