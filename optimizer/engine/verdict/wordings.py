"""Finds tasks that ask the same thing in nearly the same words.

Tasks from one template look alike too, and are not duplicates. What tells them apart is that they share
only words that most tasks have, or that each has a word of its own in the template's slot.
"""

import re
import sys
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
WORDS_BESIDE_A_SERIAL = 4
"""In a shorter task, such as "Is 17 prime?", the number is what is asked about."""
CLUES = 8
TELLING_CLUES = 2
"""One of a text's rarest words makes a neighbour. Of its other clues it takes two."""
NEIGHBOURS = 6
"""A text is compared with the last few that had each of its rarest words, so the work grows linearly."""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+(?:[.,]\d+)*|[^\W\d_{_UNSPACED}]+|[+*/=<>^%]|(?<!\w)-")
_NUMBERED = re.compile(r"(?<![!-~])[!-/:-~]*[0-9][!-~]*")
"""As "#4711:", a date or a UUID. Only ASCII, since some scripts put no space around a number."""

Words = tuple[str, ...]


def rewordings(shown: Sequence[Any], answers: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of pairs that have one answer, and differ only in the wording of one text."""
    texts = [
        [(hash((slot, leaf)), _words(leaf)) for slot, leaf in enumerate(own)]
        for own in _without_serials(shown)
    ]
    vocabulary = _Vocabulary([[word for _, words in own for word in words] for own in texts], answers)
    alike_otherwise: dict[Hashable, list[tuple[int, Words]]] = defaultdict(list)
    for position, (answer, own) in enumerate(zip(answers, texts, strict=True)):
        whole = sum(text for text, _ in own)
        for slot, (text, words) in enumerate(own):
            alike_otherwise[answer, slot, whole - text].append((position, words))
    for wordings in alike_otherwise.values():
        yield from _alike(wordings, vocabulary) if len(wordings) > 1 else ()


def _alike(wordings: list[tuple[int, Words]], vocabulary: "_Vocabulary") -> Iterator[tuple[int, int]]:
    by_clue: dict[str, list[int]] = defaultdict(list)
    halves = [len(set(words)) / 2 for _, words in wordings]
    for at, (position, words) in enumerate(wordings):
        met: set[int] = set()
        neighbours: set[int] = set()
        for rank, clue in enumerate(vocabulary.clues(words)):
            recent = by_clue[clue][-NEIGHBOURS:]
            neighbours.update(recent if rank < TELLING_CLUES else met.intersection(recent))
            met.update(recent)
            by_clue[clue].append(at)
        ours = set(words)
        for near in neighbours:
            other, theirs = wordings[near]
            # A quick look first: nearly all neighbours share one word and little else.
            shares_half = len(ours.intersection(theirs)) >= min(halves[at], halves[near])
            if shares_half and vocabulary.alike(words, theirs):
                yield other, position


def words_of(value: Any) -> frozenset[str]:
    """Without its numbers."""
    return frozenset(word for leaf in _leaves(value) for word in _words(leaf) if not _is_number(word))


def _without_serials(shown: Sequence[Any]) -> Iterator[list[str]]:
    """Each task's texts, less any number that no other task has, such as that of a ticket."""
    leaves = [list(_leaves(value)) for value in shown]
    counts = Counter(number for own in leaves for number in set(_NUMBERED.findall(" ".join(own))))
    for own in leaves:
        rest = [_NUMBERED.sub(lambda found: found[0] if counts[found[0]] > 1 else "", leaf) for leaf in own]
        yield rest if rest == own or len(words_of(rest)) >= WORDS_BESIDE_A_SERIAL else own


class _Vocabulary:
    def __init__(self, words: Sequence[list[str]], answers: Sequence[Hashable]) -> None:
        self._counts = Counter(word for own in words for word in set(own))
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
    return tuple(map(sys.intern, _WORD.findall(unicodedata.normalize("NFKC", text).casefold())))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        for part in value:
            yield from _leaves(part)
    else:
        yield str(value)
