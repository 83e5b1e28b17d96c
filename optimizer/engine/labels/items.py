"""What a labeller reads, and what they answer."""

from typing import Any, NamedTuple

from optimizer.engine.labels.store import as_text

BATCH = 100
"""Outputs that are handed out at once: both sides of 50 pairs, or about half an hour's work."""


class Answer(NamedTuple):
    item: str
    good: bool
    why: str = ""
    place: str = ""
    """Where it stands, such as "labels.csv, line 4"."""


def readable(value: Any) -> str:
    """A conversation of plain turns reads as a transcript. Other data is JSON."""
    if isinstance(value, list) and value and all(map(_is_plain_turn, value)):
        return "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in value)
    return as_text(value)


def _is_plain_turn(turn: Any) -> bool:
    return isinstance(turn, dict) and turn.keys() == {"role", "content"} and isinstance(turn["content"], str)
