"""Tells from a rollout's steps which texts reached a model.

A text is looked for by its fixed lines, however it was filled in and indented. Texts may share lines, so
each line of a request is evidence for the text that explains it best, and not for all that have it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from optimizer.core.values import Step, Target, Values
from optimizer.engine.program.targets import jinja, passages
from optimizer.engine.program.targets.survey import Survey

LEAST_SHARE = 0.5
"""Of a file's text, which must be in a request. An application may leave parts out."""
SHORTEST_EVIDENCE = 12
"""Characters below which a line may be in a request by chance."""
_UNSEEN_FIELD = r"\$?\{[\w.]*\}|%(?:\(\w+\))?[sd]\b|\$[^\W\d]\w*|<[A-Z_]+>"
"""What an application may fill, though its source was not seen to."""


@dataclass(frozen=True)
class Line:
    written: str
    bare: str
    optional: bool
    """Whether it lies in a branch or loop of a template, or in a docstring's list of parameters."""


@dataclass(frozen=True)
class Match:
    target: Target
    lines: tuple[Line, ...]
    """Those of its lines that are in the requests."""
    whole: bool
    share: float

    @property
    def rank(self) -> tuple[bool, int, float]:
        return self.whole, sum(len(line.bare) for line in self.lines), self.share

    @property
    def evidence(self) -> list[Line]:
        return [line for line in self.lines if len(line.bare) >= SHORTEST_EVIDENCE] or list(self.lines)

    def count(self, passage: str) -> int:
        return "".join(line.bare for line in self.lines).count(passage)


class Tracer:
    def __init__(self, targets: Sequence[Target], root: Path | None = None) -> None:
        """The project at `root` is searched if a target is seen only in part: that may be another's text."""
        self.targets = targets
        self._texts = [target for target in targets if target.kind == "text"]
        self._root = root

    def sent(self, values: Values, *rollouts: Sequence[Step]) -> set[str]:
        """The names of the texts that a rollout with these values sent, or that hold nothing to look for."""
        texts = [replace(target, value=values.get(target.name, target.value)) for target in self._texts]
        seen = {match.target for steps in rollouts for match in self._credited(texts, requested(steps))}
        return {text.name for text in texts if text in seen or not _lines(text)}

    def sees_any(self, steps: Sequence[Step]) -> bool:
        """False also for a program that reshapes all of its prompts, which hides which were sent."""
        return bool(matches(self._texts, requested(steps)))

    def _credited(self, texts: Sequence[Target], requests: str) -> list[Match]:
        # If a rewritten text still arrives as it was, then what arrives is a copy from somewhere else.
        originals = [target for target in self._texts if target not in texts]
        found = credited(matches([*texts, *originals], requests), requests)
        if all(match.whole for match in found):
            return found
        others = [match for match in matches(self._lookalikes, requests) if match.whole]
        return [match for match in found if match.whole or _has_own_line(match, others)]

    @cached_property
    def _lookalikes(self) -> list[Target]:
        own = {line.bare for target in self._texts for line in _lines(target)}
        telling = [line for line in own if len(line) >= SHORTEST_EVIDENCE]
        others = (text.target for text in Survey(self._root).texts()) if self._root else ()
        return [other for other in others if any(map(_bare(other.value).__contains__, telling))]


def used(target: Target, value: str, steps: Sequence[Step]) -> bool:
    """Whether the requests hold this text, whichever other text may account for that."""
    return bool(matches([replace(target, value=value)], requested(steps)))


def unsent(target: Target) -> str:
    """What to tell the user of a target that no rollout of the baseline used."""
    place = f"{target.file}, line {target.line}"
    mend = "Pass it to one, or remove its marker."
    if target.in_file:
        mend = (
            "Check that File(...) names the text which the application reads, and that some task leads to "
            "it, or remove its marker. `optimize targets PROGRAM --find` lists the texts that are sent."
        )
    return f'{place}: no rollout of the baseline sent "{target.name}" to a model. {mend}'


def requested(steps: Sequence[Step]) -> str:
    """All that a rollout said to its models, bare. A conversation's history counts once."""
    bodies = [step.input for step in steps if step.kind == "model"]
    # A model does not read the sequences at which it is stopped.
    said = _strings([body | {"stop": None} if isinstance(body, dict) else body for body in bodies])
    return "".join(map(_bare, dict.fromkeys(said)))


def matches(targets: Iterable[Target], requests: str) -> list[Match]:
    found = []
    for target in targets:
        lines = _lines(target)
        present = tuple(line for line in lines if line.bare in requests)
        if not present:
            continue
        needed = [line.bare for line in lines if not line.optional]
        held = [line.bare for line in present if not line.optional]
        share = len("".join(held)) / len("".join(needed)) if needed else 1.0
        whole = _in_order(needed, requests)
        if whole or (target.in_file and share >= LEAST_SHARE):
            found.append(Match(target, present, whole, share))
    return found


def credited(found: Sequence[Match], requests: str) -> list[Match]:
    """Without those that better matches account for. Two copies of one text both stay."""
    kept: list[Match] = []
    for match in sorted(found, key=lambda match: match.rank, reverse=True):
        better = [other for other in kept if other.rank > match.rank]
        if _occurs_apart(match, better, requests) if match.whole else _has_own_line(match, better):
            kept.append(match)
    return kept


def _occurs_apart(match: Match, others: Sequence[Match], requests: str) -> bool:
    """Whether a line of it is in the requests more often than the others bring it."""
    times = [min(requests.count(line.bare) for line in other.lines) for other in others]
    for line in match.evidence:
        brought = sum(often * other.count(line.bare) for often, other in zip(times, others, strict=True))
        if requests.count(line.bare) > brought:
            return True
    return False


def _has_own_line(match: Match, others: Sequence[Match]) -> bool:
    return any(not any(other.count(line.bare) for other in others) for line in match.evidence)


@lru_cache(maxsize=256)
def _lines(target: Target) -> list[Line]:
    """The text between a target's placeholders, line by line."""
    text = target.value.removeprefix(passages.front_matter(target.value))
    parameters = passages.parameters(text) if target.keep else ""
    marks = sorted([*target.placeholders, *(role[0] for role in passages.roles(target.value))], key=len)
    between = "|".join([*map(re.escape, reversed(marks)), _UNSEEN_FIELD, "\n"])
    stretches, depth = [], 0
    for number, part in enumerate(re.split(f"({between})", text.removesuffix(parameters))):
        if number % 2 == 0:
            stretches.append((part, depth > 0))
        elif target.jinja:
            depth += jinja.nesting(part)
    stretches += [(line.rpartition(":")[2], True) for line in parameters.splitlines()]
    return [Line(part.strip(), bare, optional) for part, optional in stretches if (bare := _bare(part))]


def _bare(text: str) -> str:
    """Without what filling, indenting or quoting as JSON may add or take away."""
    return re.sub(r"\\+[nrt]|[\s\\{}%$]+", "", text)


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for inner in data.values() if isinstance(data, dict) else data:
            yield from _strings(inner)


def _in_order(parts: list[str], text: str) -> bool:
    at = 0
    for part in parts:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return True
