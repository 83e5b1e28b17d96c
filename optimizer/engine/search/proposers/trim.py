"""The move that cuts: it leaves out examples or passages of a text, the largest first. It asks no model."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from optimizer.core.values import Target
from optimizer.engine.scoring.evaluator import Candidate
from optimizer.engine.search.proposers.entries import passages
from optimizer.engine.search.proposers.writer import Writer
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.turns import Attempt

SMALLEST_CUT = 0.03
"""Of all that may be cut. A smaller one is not worth a race."""


@dataclass(frozen=True)
class Cut:
    target: Target
    parts: frozenset[str]
    """What it leaves out."""
    rest: Any


class Trim:
    def __init__(self, targets: Sequence[Target], writer: Writer, race: Race) -> None:
        self.targets = targets
        self.writer = writer
        self.race = race
        self.evaluator = race.evaluator
        self._needed: dict[str, list[frozenset[str]]] = defaultdict(list)
        """For each target, the sets of parts that it could not do without."""

    def turn(self) -> Attempt:
        parent = self.race.best
        cuts = [cut for target in self.targets for cut in _cuts(target, parent.values[target.name])]
        length = len(json.dumps([parent.values[target.name] for target in self.targets]))
        for cut in sorted(cuts, key=_size, reverse=True):
            if _size(cut) < SMALLEST_CUT * length:
                break
            needed = self._needed[cut.target.name]
            if any(parts <= cut.parts for parts in needed):
                continue
            if child := self._child(parent, cut):
                self.race.enter(child)
                if child is self.race.best:
                    return Attempt(parent, child, won=True)
                needed.append(cut.parts)
                return Attempt(parent, child)
        return Attempt(parent)

    def _child(self, parent: Candidate, cut: Cut) -> Candidate | None:
        target = cut.target
        rest = self.writer.check(parent, target, cut.rest).value if target.kind == "text" else cut.rest
        values = parent.values | {target.name: rest}
        if rest is None or self.evaluator.find(values):
            return None
        return self.evaluator.add(values, [parent], "trimmed")


def _size(cut: Cut) -> int:
    return sum(len(json.dumps(part)) for part in cut.parts)


def _cuts(target: Target, value: Any) -> Iterator[Cut]:
    if target.kind == "examples":
        for places in _halves(_spread(value)):
            rest = [example for at, example in enumerate(value) if at not in places]
            yield Cut(target, frozenset(repr(value[at]) for at in places), rest)
        return
    parts = passages(value)
    free = [at for at, part in enumerate(parts) if not _is_fixed(target, part)]
    for places in _halves(free):
        text = "".join(part for at, part in enumerate(parts) if at not in places)
        yield Cut(target, frozenset(parts[at].strip() for at in places), text)


def _halves(places: Sequence[int]) -> Iterator[set[int]]:
    """All of them, then each half, then its halves, and so on."""
    if places:
        yield set(places)
    if len(places) > 1:
        middle = len(places) // 2
        yield from _halves(places[middle:])
        yield from _halves(places[:middle])


def _spread(examples: Sequence[Any]) -> list[int]:
    """Their places, with one of each output before a second of any, so that a half keeps its variety."""
    seen: Counter[str] = Counter()
    ranks = []
    for example in examples:
        output = repr(example.get("output") if isinstance(example, dict) else example)
        ranks.append(seen[output])
        seen[output] += 1
    return sorted(range(len(examples)), key=ranks.__getitem__)


def _is_fixed(target: Target, part: str) -> bool:
    return any(fixed in part or part.strip() in fixed for fixed in (*target.placeholders, *target.keep))
