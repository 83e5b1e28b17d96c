"""The state of a model's reasoning, which must go back to the endpoint that sent it, and to no other."""

from optimizer.core.chunks import Json

ORIGIN = "reasoning_origin"
"""The field of a reply's message that names the model whose state it holds. It never goes to an endpoint."""
PARTS = "reasoning_parts"
"""The thinking that came among the parts of a message's content, as Mistral's does."""
ITEMS = "reasoning_items"
"""The reasoning items of a reply from the Responses API."""
FIELDS = ("reasoning_content", "reasoning", "reasoning_details", ITEMS, PARTS, "extra_content")


def state(message: Json) -> Json:
    """The fields to put into an assistant message when it is sent back as history."""
    return {key: message[key] for key in (*FIELDS, ORIGIN) if message.get(key)}


def has_state(message: Json) -> bool:
    """Gemini's state lies in the tool calls."""
    calls = message.get("tool_calls") or ()
    return bool(state(message)) or any(call.get("extra_content") for call in calls)


def text(message: Json) -> str:
    """What the model thought, where the endpoint shows it."""
    for key in ("reasoning_content", "reasoning"):
        if message.get(key) and isinstance(message[key], str):
            return str(message[key])
    pieces = [piece for part in message.get(PARTS) or () for piece in part["thinking"]]
    return "".join(piece.get("text") or "" for piece in pieces)


def sendable(message: Json, model: str) -> Json:
    """A message of the history as `model` should get it: with its own state, and with no other model's."""
    if ORIGIN not in message and PARTS not in message:
        return message
    message = dict(message)
    if message.pop(ORIGIN, model) != model:
        return without(message, *FIELDS)
    if parts := message.pop(PARTS, None):
        thinking = {**parts[-1], "thinking": [{"type": "text", "text": text({PARTS: parts})}]}
        said = message.get("content") or []
        message["content"] = [
            thinking,
            *([{"type": "text", "text": said}] if isinstance(said, str) else said),
        ]
    return message


def without(message: Json, *fields: str) -> Json:
    """The message with these fields taken from it and from its tool calls."""
    kept = {key: value for key, value in message.items() if key not in fields}
    if kept.get("tool_calls"):
        kept["tool_calls"] = [without(call, *fields) for call in kept["tool_calls"]]
    return kept
