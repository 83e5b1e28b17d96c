"""Tells from a rollout's steps whether a text reached a model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from optimizer.core.values import Step, Target
from optimizer.engine.program.targets import jinja, passages

LINES_SENT = 0.5
"""The share of a file's text that must be in a request. An application may leave parts out."""
SHORTEST_EVIDENCE = 12
"""Characters below which a passage of a template may be in a request by chance."""


def used(target: Target, value: Any, steps: Sequence[Step]) -> bool:
    """Whether one request to a model held this text, however it was filled in and indented.

    True for a target that is not text, and for a text with nothing in it to look for.
    """
    if target.kind != "text":
        return True
    body = value.removeprefix(passages.front_matter(value))
    parts = _split(body, [*target.placeholders, *(role[0] for role in passages.roles(value))])
    wanted = [part for part in map(_bare, parts) if part]
    if not wanted:
        return True
    requests = [_bare("".join(_strings(step.input))) for step in steps if step.kind == "model"]
    if any(_in_order(wanted, request) for request in requests):
        return True
    if target.jinja and any(map(jinja.is_block, target.placeholders)):
        return _some_branch_sent(target, body, requests)
    return target.in_file and _mostly_sent(parts, requests)


def unsent(target: Target) -> str:
    """What to tell the user of a target that no rollout of the baseline used."""
    place = f"{target.file}, line {target.line}"
    mend = "Pass it to one, or remove its marker."
    if target.in_file:
        mend = (
            "Check that File(...) names the text which the application reads, and that some task leads to "
            "it, or remove its marker."
        )
    return f'{place}: no rollout of the baseline sent "{target.name}" to a model. {mend}'


def _split(text: str, marks: Iterable[str]) -> list[str]:
    longest_first = sorted(marks, key=len, reverse=True)
    return re.split("|".join(map(re.escape, longest_first)), text) if longest_first else [text]


def _some_branch_sent(target: Target, text: str, requests: Sequence[str]) -> bool:
    """Which branches a template takes depends on the task, so any one of them is evidence."""
    branches = [
        [part for part in map(_bare, _split(branch, target.placeholders)) if part]
        for branch in _split(text, filter(jinja.is_block, target.placeholders))
    ]
    branches = [branch for branch in branches if branch]
    telling = [branch for branch in branches if len("".join(branch)) >= SHORTEST_EVIDENCE]
    # Where every branch of an if/else that is long enough was skipped, a short one is all there is to see.
    has_else = any(re.search(r"\belse\b", tag) for tag in target.placeholders)
    looked_for = branches if has_else or not telling else telling
    return any(_in_order(branch, request) for branch in looked_for for request in requests)


def _mostly_sent(parts: Sequence[str], requests: Sequence[str]) -> bool:
    lines = [_bare(line) for part in parts for line in part.splitlines()]
    sent = [line for line in lines if any(line in request for request in requests)]
    return len("".join(sent)) >= LINES_SENT * len("".join(lines))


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
