"""The part of a text that a reflector is given to rewrite: never the front matter, and of a long text only
the sections that fit."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from optimizer.core.values import Target
from optimizer.engine.program.targets import passages
from optimizer.engine.search.proposers.reflection.evidence import clip, one_line
from optimizer.engine.search.proposers.reflection.leaks import words
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput

Span = tuple[int, int]
_BREAKS = (r"\n\s*\n", r"\n", r"[.!?]\s|[。！？]", r"\s", r".")
"""Where a section that is too long is cut: after paragraphs, lines, sentences, words or characters."""
COMPARED_LENGTH = 2000
GROWTH = 2
"""How many times the largest part a reply may be."""


@dataclass(frozen=True)
class Excerpt:
    before: str
    after: str
    given: ReflectionInput
    """As if the excerpt were the whole target."""

    def whole(self, text: str) -> str:
        """The target's text, with `text` in the excerpt's place. An empty one stays empty, to be refused."""
        if not text.strip() or not (self.before or self.after):
            return text
        return self.before + text.strip() + self.after


def excerpt(given: ReflectionInput, longest: int, size: int, attempt: int) -> Excerpt:
    """A text of over `longest` characters is cut into parts of at most `size`.

    The first attempt takes the part that has most to do with the rollouts, and each later one the next.
    """
    text = given.current
    start, end = len(passages.front_matter(text)), len(text)
    outline = ""
    if end - start > longest and (parts := _parts(given.target, text, (start, end), size)):
        start, end = _ranked(given, parts)[attempt % len(parts)]
        outline = _outline(text, start, end)
    elif not start:
        return Excerpt("", "", given)
    shown = text[start:end].strip()
    start = text.index(shown, start)
    before, after = text[:start], text[start + len(shown) :]
    target = replace(
        given.target,
        value=shown if outline else given.target.value.removeprefix(before.rstrip()).strip(),
        placeholders=tuple(field for field in given.target.placeholders if field in shown),
        keep=tuple(passage for passage in given.target.keep if passage in shown),
    )
    if given.max_length < len(text):
        max_length = len(shown) * given.max_length // len(text)
    else:
        max_length = given.max_length - len(before) - len(after)
    if outline:
        max_length = min(max_length, GROWTH * size)
    if not shown and not before.endswith("\n"):
        before += "\n"
    return Excerpt(
        before, after, replace(given, target=target, current=shown, max_length=max_length, outline=outline)
    )


def _parts(target: Target, text: str, body: Span, size: int) -> list[Span]:
    """Those that hold something which may change. None begins inside a kept passage or a template's tag."""
    fixed = [
        found.span()
        for passage in (*target.keep, *target.placeholders)
        for found in re.finditer(re.escape(passage), text)
    ]
    inside = {at for start, end in fixed for at in range(start + 1, end)}
    headings = passages.headings(text)
    tiers = [[heading.start for heading in headings if heading.level <= level] for level in range(1, 7)]
    tiers += [[found.end() for found in re.finditer(pattern, text)] for pattern in _BREAKS]
    spans = _packed(body, size, [[at for at in tier if at not in inside] for tier in tiers])
    covered = inside | {start for start, _ in fixed}
    return [span for span in spans if any(text[at].isalnum() and at not in covered for at in range(*span))]


def _packed(span: Span, size: int, tiers: Sequence[Sequence[int]]) -> Iterator[Span]:
    """Cut at the coarsest places that will do, and leave neighbours together while they fit."""
    start, end = span
    if end - start <= size or not tiers:
        yield span
        return
    cuts = [start, *(at for at in tiers[0] if start < at < end), end]
    for first, last in pairwise(cuts):
        if last - start > size and first > start:
            yield from _packed((start, first), size, tiers[1:])
            start = first
    yield from _packed((start, end), size, tiers[1:])


def _ranked(given: ReflectionInput, parts: list[Span]) -> list[Span]:
    """By the rare words that a part shares with the failures. To save, the longest comes first."""
    if given.minimize:
        return sorted(parts, key=lambda part: part[0] - part[1])
    vocabulary = {part: set(words(given.current[slice(*part)])) for part in parts}
    holders = Counter(word for found in vocabulary.values() for word in found)
    mentions = Counter(
        word
        for record in given.failures
        for value in (record.input, record.expected, record.outcome.feedback)
        for word in set(words(clip(value or "", COMPARED_LENGTH)))
    )

    def relevance(part: Span) -> float:
        return math.fsum(mentions[word] * math.log(len(parts) / holders[word]) for word in vocabulary[part])

    return sorted(parts, key=relevance, reverse=True)


def _outline(text: str, start: int, end: int) -> str:
    """The headings before and after the excerpt, or without any, the words next to it."""
    headings = passages.headings(text)
    before = [heading.line for heading in headings if heading.start < start]
    after = [heading.line for heading in headings if heading.start >= end]
    if not headings:
        before, after = [one_line(text[:start], 300)], [one_line(text[end:], 300)]
    return "\n".join(filter(None, [*before, "(the part to improve)", *after]))
