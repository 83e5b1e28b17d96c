"""Divides a text into passages that can be left out. None ends inside an entry: an item, or an example."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

FEWEST_PARTS = 4
WRAPPED_LINE = 60
"""A line this long may have been broken in the middle of a sentence."""
_BOUNDARIES = (r"(?<=\n\n)(?!\n)", r"(?<=\n)(?!\n)", r"(?<=\n)(?!\n)|(?<=[^\d\s][.!?] )|(?<=[。！？])(?!\n)")
"""Between paragraphs, lines and sentences."""
_ENCLOSED = re.compile(r"(```|~~~).*?\1|<(example|item|shot|case)\b[^<>]*>.*?</\2>", re.DOTALL | re.I)
_ITEM = re.compile(r"\s*(?:[-*+•|]|\d+[.)])\s")
_FIELD = re.compile(r"[\s*#-]*([^\W\d][\w ]{0,23})\**[:：]")
_ANSWER = re.compile(r"[\s*]*(?:(?:a|answer|assistant|label|output|reply|response|result)\**:|[-=]>|→)", re.I)
_PAIR = re.compile(r"[-=]>|→")


def passages(text: str) -> list[str]:
    """The coarsest units of which the text has a few."""
    inside = {at for start, end in _entries(text) for at in range(start + 1, end)}
    for boundary in _BOUNDARIES:
        cuts = [found.start() for found in re.finditer(boundary, text) if found.start() not in inside]
        parts = [text[start:end] for start, end in pairwise([0, *cuts, len(text)]) if start < end]
        if len(parts) >= FEWEST_PARTS:
            break
    return parts


def _entries(text: str) -> Iterator[tuple[int, int]]:
    """Spans that must stay whole. They may overlap."""
    yield from (found.span() for found in _ENCLOSED.finditer(text))
    yield from _bracketed(text)
    lines = re.findall(r"\n*[^\n]+\n*(?:[ \t\r]+\n+)*", text)
    starts = list(accumulate(map(len, lines), initial=0))
    for at, line in enumerate(lines):
        if _ITEM.match(line) or _FIELD.match(line) or _PAIR.search(line):
            yield starts[at], starts[at + 1]
    for at in _continuations(lines):
        yield starts[at - 1], starts[at + 1]


def _bracketed(text: str) -> Iterator[tuple[int, int]]:
    opened: list[int] = []
    for found in re.finditer(r"[{}\[\]]", text):
        if found[0] in "{[":
            opened.append(found.start())
        elif opened:
            yield opened.pop(), found.end()


def _continuations(lines: Sequence[str]) -> Iterator[int]:
    """The lines that belong to the one before. Each line ends with the blank ones that follow it."""
    names = [re.sub(r"\d+", "", found[1]) if (found := _FIELD.match(line)) else None for line in lines]
    recurring = [name for name, count in Counter(filter(None, names)).items() if count > 1]
    # Fields that recur in turns make records, each of which begins with the first of them.
    first, *later = recurring or [""]
    last = max((at for at, name in enumerate(names) if name in later), default=-1)
    indents = [len(line) - len(line.lstrip(" \t")) for line in lines]
    # In a Python string all lines but the first may be indented.
    margin = 0 if lines and _ITEM.match(lines[0]) else min(indents[1:], default=0)
    in_record = in_item = False
    for at, line in enumerate(lines):
        before = lines[at - 1] if at else "\n\n"
        is_adjacent = before.count("\n", len(before.rstrip())) < 2
        if names[at] == first:
            in_record, continues = bool(later), False
        else:
            is_field_ahead = at <= last and next(filter(recurring.__contains__, names[at:])) != first
            in_record = continues = in_record and (is_adjacent or is_field_ahead)
        is_wrapped = (in_item or len(before) > WRAPPED_LINE) and line.lstrip()[:1].islower() and not names[at]
        is_announced = before.rstrip().endswith(":") and not _ITEM.match(line)
        continues |= indents[at] > margin or (bool(_ANSWER.match(line)) and names[at] != first)
        continues |= is_adjacent and (is_wrapped or is_announced)
        in_item = bool(_ITEM.match(line)) or (in_item and continues)
        if continues and at:
            yield at
