"""Pools of worked examples, and the few in one that are most like an input."""

import json
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

from optimizer.core.errors import Notice, UsageError
from optimizer.core.values import File
from optimizer.harness.calls.plain import as_text

Example = dict[str, Any]

GRAMS = (3, 4, 5)
ENDS = 400
"""Of a long text, the characters at each end that are compared."""
_SHAPE = '{"input": ..., "output": ...}'


def nearest(pool: Iterable[Mapping[str, Any]] | str | os.PathLike[str], query: Any, k: int) -> list[Example]:
    """The `k` examples whose inputs are most like the query. The nearest is last, next to the question.

    `pool` is a list of `{"input": ..., "output": ...}`, or a `File` or path with one of them in each line.
    """
    if type(k) is not int or k < 0:
        raise UsageError(f"nearest(): k must be a whole number from 0 up, not {k!r}.")
    examples = _load(pool) if isinstance(pool, str | os.PathLike) else list(pool)
    if not all(map(is_example, examples)):
        raise UsageError(f"nearest(): each example of the pool must look like {_SHAPE}.")
    index = _index(tuple(as_text(example["input"]) for example in examples))
    likeness = index.likeness(as_text(query))
    ranked = sorted(range(len(examples)), key=lambda at: -likeness[at])
    return [dict(examples[at]) for at in reversed(ranked[:k])]


def is_example(value: Any) -> bool:
    return isinstance(value, Mapping) and "input" in value and "output" in value


def read_pool(name: str, lines: Iterable[str]) -> list[Example]:
    examples = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            example = json.loads(line)
        except (ValueError, RecursionError):
            example = None
        if not is_example(example):
            raise UsageError(f"{name}, line {number}: a pool has one JSON object in each line: {_SHAPE}.")
        examples.append(example)
    return examples


def _load(pool: str | os.PathLike[str]) -> Sequence[Mapping[str, Any]]:
    path = os.fspath(pool)
    if isinstance(pool, File) and not os.path.exists(path):
        advice = f"There is no {path}, so the pool is empty. `optimize apply` writes it."
        warnings.warn(advice, Notice, stacklevel=3)
        return []
    try:
        with open(path, encoding="utf-8-sig") as lines:
            return read_pool(path, lines)
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save the pool as UTF-8.") from None


class _Index:
    """TF-IDF vectors of character n-grams, which need no tokenizer and forgive a typo in any language.

    An n-gram counts once in a text, so the work is done on sets. That matters: each rollout indexes anew.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        self._grams = list(map(_grams, texts))
        holders = Counter(chain.from_iterable(self._grams))
        squares = [(1 + math.log((1 + len(texts)) / (1 + count))) ** 2 for count in range(len(texts) + 1)]
        self._squares = {gram: squares[count] for gram, count in holders.items()}
        self._lengths = [math.sqrt(self._weight(grams)) or 1.0 for grams in self._grams]

    def likeness(self, query: str) -> list[float]:
        """Each text's cosine with the query, times the query's length, which is the same for all."""
        asked = _grams(query)
        pairs = zip(self._grams, self._lengths, strict=True)
        return [self._weight(asked & grams) / length for grams, length in pairs]

    def _weight(self, grams: set[str]) -> float:
        """An exact sum, since a set's order differs from one process to the next."""
        return math.fsum(map(self._squares.__getitem__, grams))


_index = lru_cache(maxsize=4)(_Index)


def _grams(text: str) -> set[str]:
    if len(text) > 2 * ENDS:
        text = f"{text[:ENDS]} {text[-ENDS:]}"
    text = f" {' '.join(text.casefold().split())} "
    return {text[at : at + size] for size in GRAMS for at in range(len(text) - size + 1)}
