"""Finds tasks that ask the same thing in nearly the same words.

Tasks from one template look alike too, and are not duplicates. What tells them apart is that they share
only words that most tasks have, or that each has a word of its own in the template's slot.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import pairwise
from typing import Any

SHARED_WORDS = 0.85
"""Two wordings that have this share of their words in common differ by a word here and there."""
CORE_OF_SHORTER = 0.75
CORE_OF_LONGER = 0.4
"""Or they have a core in common, with a greeting or thanks around it: these shares of their word pairs."""
COMMON = 0.5
"""A word in more than this share of the tasks belongs to a template."""
TYPO = 0.75
"""How alike a word and its misspelling are, at least."""
ANSWERS_OF_A_SERIAL = 3
"""A number that goes with this many different answers may merely number the wordings."""
CLUES = 8
NEIGHBOURS = 6
"""A text is compared with the last few that had each of its rarest words, so the work grows linearly."""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+(?:[.,]\d+)*|[^\W\d_{_UNSPACED}]+|[+*/=<>^%]|(?<!\w)-")

Words = tuple[str, ...]


def rewordings(shown: Sequence[Any], answers: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of pairs that have one answer, and differ only in the wording of one text."""
    texts = [[(leaf, _words(leaf)) for leaf in _leaves(value)] for value in shown]
    vocabulary = _Vocabulary([{word for _, words in own for word in words} for own in texts], answers)
    earlier: dict[Hashable, list[tuple[int, Words]]] = defaultdict(list)
    for position, (answer, own) in enumerate(zip(answers, texts, strict=True)):
        hashes = [hash((slot, leaf)) for slot, (leaf, _) in enumerate(own)]
        whole = sum(hashes)
        for slot, (_, words) in enumerate(own):
            all_else = (answer, slot, whole - hashes[slot])
            neighbours: dict[int, Words] = {}
            for clue in vocabulary.clues(words):
                neighbours.update(earlier[all_else, clue][-NEIGHBOURS:])
                earlier[all_else, clue].append((position, words))
            for other, theirs in neighbours.items():
                if vocabulary.alike(words, theirs):
                    yield other, position


class _Vocabulary:
    def __init__(self, words: Sequence[set[str]], answers: Sequence[Hashable]) -> None:
        self._counts = Counter(word for own in words for word in own)
        self._common = COMMON * len(answers)
        self._answers: dict[str, set[Hashable]] = defaultdict(set)
        for own, answer in zip(words, answers, strict=True):
            for word in filter(_is_number, own):
                self._answers[word].add(answer)

    def clues(self, words: Words) -> list[str]:
        """The rarest words that another task has too. Two wordings must share a word that is not common."""
        shared = [word for word in set(words) if 1 < self._counts[word] <= self._common]
        return sorted(shared, key=lambda word: (self._counts[word], word))[:CLUES]

    def alike(self, one: Words, other: Words) -> bool:
        ours, theirs = set(one), set(other)
        few_changes = len(ours & theirs) >= SHARED_WORDS * max(len(ours), len(theirs))
        if not few_changes and not _share_a_core(one, other):
            return False
        if list(filter(self._is_quantity, one)) != list(filter(self._is_quantity, other)):
            return False
        return not (self._has_own_word(ours, theirs) and self._has_own_word(theirs, ours))

    def _is_quantity(self, word: str) -> bool:
        return _is_number(word) and len(self._answers[word]) < ANSWERS_OF_A_SERIAL

    def _has_own_word(self, words: set[str], other: set[str]) -> bool:
        unique = (word for word in words - other if self._counts[word] == 1)
        return any(not get_close_matches(word, other - words, 1, TYPO) for word in unique)


def _share_a_core(one: Words, other: Words) -> bool:
    shorter, longer = sorted((set(pairwise(one)), set(pairwise(other))), key=len)
    shared = len(shorter & longer)
    return shared >= max(1, CORE_OF_SHORTER * len(shorter), CORE_OF_LONGER * len(longer))


def _is_number(word: str) -> bool:
    return not word[0].isalpha()


def _words(text: str) -> Words:
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        for part in value:
            yield from _leaves(part)
    else:
        yield str(value)
