"""Tells from a rollout's steps whether a text reached a model."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from optimizer.core.values import Step, Target


def used(target: Target, value: Any, steps: Sequence[Step]) -> bool:
    """Whether one request to a model held this text, however it was filled in and indented.

    True for a target that is not text, and for a text with nothing in it to look for.
    """
    if target.kind != "text":
        return True
    fields = sorted(target.placeholders, key=len, reverse=True)
    parts = re.split("|".join(map(re.escape, fields)), value) if fields else [value]
    wanted = [part for part in map(_bare, parts) if part]
    requests = (_bare("".join(_strings(step.input))) for step in steps if step.kind == "model")
    return not wanted or any(_in_order(wanted, request) for request in requests)


def _bare(text: str) -> str:
    """Without what filling, indenting or quoting as JSON may add or take away."""
    return re.sub(r"\\+[nrt]|[\s\\{}%$]+", "", text)


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _strings(each)


def _in_order(parts: list[str], text: str) -> bool:
    at = 0
    for part in parts:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return True
