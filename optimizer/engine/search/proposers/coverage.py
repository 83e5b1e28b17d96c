"""Chooses a few examples that show as many kinds of answer as they can: each label, and each key of JSON.

It is a greedy cover. A kind is worth the root of its frequency, so rare ones get a place, and worth little
once it has been shown. Among examples of one label, the typical wording wins.
"""

import heapq
import json
import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import Any

from optimizer.harness.calls.plain import as_text
from optimizer.harness.examples import Example

Kind = tuple[str, str | None]
"""A place in an answer, alone or with the value that stands there."""
Traits = dict[object, float]
"""What an example shows, and what each is worth."""

AGAIN = 0.05
"""The share of its worth that a trait keeps each time it is shown."""
WORDING = 0.25
"""The most that an input's words are worth, beside its label."""
LONG = 2
"""Beyond this many times the usual length, an example is worth less, since every call pays for it."""
LEAST_LUCK = 0.6
COMPARED_LENGTH = 600


def cover(
    examples: Sequence[Example], count: int, seed: int = 0, besides: Sequence[Example] = ()
) -> list[Example]:
    """The most useful first. `besides` are shown anyway. A seed other than 0 strays from the best guess."""
    if not examples:
        return []
    traits = _traits([*examples, *besides])
    left: dict[object, float] = {}

    def show(at: int) -> None:
        left.update({trait: AGAIN * left.get(trait, 1) for trait in traits[at]})

    for at in range(len(examples), len(traits)):
        show(at)
    lengths = [len(as_text(example)) for example in examples]
    long, rng = LONG * median(lengths), random.Random(seed)
    scales = [min(1, long / length) * (rng.uniform(LEAST_LUCK, 1) if seed else 1) for length in lengths]

    def entry(at: int) -> tuple[float, int]:
        return -scales[at] * sum(worth * left.get(trait, 1) for trait, worth in traits[at].items()), at

    # An example's worth only ever falls, so it is worked out again only when it comes to the top.
    heap = sorted(map(entry, range(len(examples))))
    chosen: list[Example] = []
    while heap and len(chosen) < count:
        _, at = top = heapq.heappop(heap)
        if entry(at) == top:
            chosen.append(examples[at])
            show(at)
        else:
            heapq.heappush(heap, entry(at))
    return chosen


def _traits(examples: Sequence[Example]) -> list[Traits]:
    kinds = [list(dict.fromkeys(_kinds(parsed(example["output"]), ""))) for example in examples]
    counts = Counter(kind for own in kinds for kind in own)

    def worth(kind: Kind) -> float:
        """A value counts as far as all answers have its place: a label does, an optional field's hardly."""
        place, value = kind
        return math.sqrt(counts[kind]) * (1 if value is None else counts[place, None] / len(examples))

    labels = [max(own, key=lambda kind: worth(kind) * (kind[1] is not None)) for own in kinds]
    words = [_words(example["input"]) for example in examples]
    anywhere = Counter(word for own in words for word in own)
    under = Counter((label, word) for label, own in zip(labels, words, strict=True) for word in own)
    traits = []
    for label, own_kinds, own_words in zip(labels, kinds, words, strict=True):
        own: Traits = {kind: worth(kind) for kind in own_kinds}
        for word in own_words:
            telling = under[label, word] ** 2 / (counts[label] * anywhere[word])
            own[label, word] = WORDING * worth(label) * telling / len(own_words)
        traits.append(own)
    return traits


def parsed(output: Any) -> Any:
    """The object or list that a text spells as JSON. Anything else stays as it is."""
    if isinstance(output, str) and output.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(output)
    return output


def _kinds(value: Any, place: str) -> Iterator[Kind]:
    yield place, None
    if value and isinstance(value, dict):
        for key, inner in value.items():
            yield from _kinds(inner, f"{place}/{key}")
    elif value and isinstance(value, list):
        for inner in value:
            yield from _kinds(inner, place)
    else:
        yield place, as_text(value)


def _words(given: Any) -> list[str]:
    return sorted(set(re.findall(r"[\w']+", as_text(given)[:COMPARED_LENGTH].casefold())))
