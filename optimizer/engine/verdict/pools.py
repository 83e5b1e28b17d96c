"""Deals groups of tasks into splits, so that a task is in the same one in every run.

The order of dealing follows from what the tasks ask, never from a seed or from their place in a file. That
alone would let an edit move the tasks at a split's edge, so where stored runs have put a task comes first.
"""

import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter
from typing import NamedTuple

from optimizer.core.values import Split
from optimizer.engine.verdict.groups import Grouping, label, lot

LEARNT: tuple[Split, ...] = ("train", "val")
"""A search is shaped by both."""

_FIRST_VALIDATED: dict[Split | None, int] = {"val": 0, None: 1, "test": 1, "train": 2}


class Card(NamedTuple):
    """A group, as it is dealt."""

    leader: str
    others: tuple[str, ...]
    lot: float
    label: str
    earlier: Split | None
    """Where stored runs have put it."""


@dataclass(frozen=True)
class Pools:
    """Groups, by the split that they declare."""

    test: list[Card]
    val: list[Card]
    rest: list[Card]
    barred: list[Card]
    """Those that declare the test, though a stored run has learnt from them."""
    dropped: int
    """Tasks left out because one of their group is in a later split."""

    @property
    def groups(self) -> list[Card]:
        return self.test + self.val + self.rest

    @property
    def declares_test(self) -> bool:
        return bool(self.test or self.barred)

    @property
    def learnt(self) -> int:
        """How many tasks would be free for the test, but for stored runs."""
        cards = self.barred if self.declares_test else self.rest
        return sum(1 + len(card.others) for card in cards if card.earlier in LEARNT)

    @cached_property
    def free(self) -> list[Card]:
        """The groups that may be held out. Those that have been before come first."""
        unlearnt = (card for card in self.rest if card.earlier not in LEARNT)
        return self.test if self.declares_test else sorted(unlearnt, key=lambda card: card.earlier is None)

    def hold_out(self, wanted: int) -> tuple[list[Card], list[Card]]:
        """The groups for the test, and the rest."""
        if self.declares_test:
            return self.test, self.rest
        held_before = bisect_left(self.free, True, key=lambda card: card.earlier is None)
        cut = min(max(wanted, held_before), max(1, len(self.rest) // 2))
        return self.free[:cut], self.free[cut:] + [card for card in self.rest if card.earlier in LEARNT]

    def validate(self, rest: list[Card], wanted: int) -> tuple[list[Card], list[Card]]:
        """The groups for validation, and those for training."""
        if self.val:
            return self.val, rest
        cut = min(wanted, len(rest) // 2)
        ordered = sorted(rest, key=lambda card: _FIRST_VALIDATED[card.earlier])
        return ordered[:cut], ordered[cut:]


def deal(grouping: Grouping, earlier: Mapping[str, Split]) -> Pools:
    """`earlier` is where stored runs have put each task."""
    pools: dict[str | None, list[Card]] = {"test": [], "val": [], "train": [], None: []}
    barred: list[Card] = []
    dropped = 0
    for group, drawn in zip(grouping.groups, grouping.lots, strict=True):
        declared = {task.split for task in group}
        split = next(name for name in pools if name in declared)
        leader, *others = (task.id for task in group if task.split in (split, None))
        dropped += len(group) - 1 - len(others)
        before = most_used(*(earlier.get(task.id) for task in group))
        card = Card(leader, tuple(others), drawn, label(group[0]) if grouping.labels else "", before)
        (barred if split == "test" and before in LEARNT else pools[split]).append(card)
    test, val, train, free = (_stratified(sorted(pool, key=attrgetter("lot"))) for pool in pools.values())
    return Pools(test, val, free + train, barred, dropped)


def most_used(*splits: Split | None) -> Split | None:
    """The one in which a search sees most of a task."""
    return (
        "train" if "train" in splits else "val" if "val" in splits else "test" if "test" in splits else None
    )


def shuffled(cards: list[Card], seed: int) -> list[Card]:
    """In an order that follows from the seed and from which cards they are."""
    cards = sorted(cards, key=attrgetter("lot"))
    random.Random(seed).shuffle(cards)
    return _stratified(cards)


def ids(cards: list[Card]) -> list[str]:
    """Duplicates come last, so that a split cut short by the budget loses them first."""
    copies = zip_longest(*(card.others for card in cards if card.others))
    return [card.leader for card in cards] + [task for row in copies for task in row if task is not None]


def _stratified(cards: list[Card]) -> list[Card]:
    """With each label spread evenly, so that any stretch of them holds its share of each."""
    labels = [card.label for card in cards]
    counts = Counter(labels)
    ranks = {name: lot(name) for name in counts}
    places = []
    for name in labels:
        places.append(ranks[name] / counts[name])
        ranks[name] += 1
    return [cards[at] for at in sorted(range(len(cards)), key=places.__getitem__)]
