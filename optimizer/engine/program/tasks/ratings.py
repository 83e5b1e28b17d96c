"""Reads the ratings that people gave a log's replies, as good or not."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from optimizer.engine.program.tasks.paths import as_data, plain

_RATING = re.compile(
    r"(user|human|customer)?(rating|feedback|thumbs?(up)?|vote|stars|satisfaction)(score)?"
    r"|(user|human|customer)score|(was)?helpful|liked|good|csat"
)
"""A plain "score" is as often a model's."""
_COUNTED = re.compile("rating|stars|csat|satisfaction")
_REASON = re.compile(r"(user|customer|feedback)?(comment|reason|feedback|feedbacktext)|why")
_HOLDERS = ("scores", "feedbackstats", "metadata")
_VALUES = ("avg", "rating", "score", "value", "thumbs")
_GOOD = {"up", "thumbsup", "👍", "good", "yes", "true", "positive", "like", "liked", "helpful", "upvote"}
_BAD = {
    "down", "thumbsdown", "👎", "bad", "no", "false", "negative", "dislike", "disliked", "unhelpful",
    "nothelpful", "downvote",
}  # fmt: skip
_SCALES = ((0, 1), (-1, 1), (1, 5), (1, 10))
"""Good is the top third of the first that holds the ratings, and not good its bottom third."""
_MOST_STRAYS = 0.05


class Rated(NamedTuple):
    input: Any
    reply: Any
    good: bool
    why: str


def is_rating(name: str) -> bool:
    return bool(_RATING.fullmatch(plain(name)))


class Ratings:
    """All rows decide one column, and its scale."""

    def __init__(self, rows: Sequence[Mapping[str, Any]] = ()) -> None:
        self._rows = rows
        self._seen: dict[str, list[Rated]] = {}
        self._unread = 0

    def see(self, row: Mapping[str, Any], asked: Any, reply: Any) -> bool | None:
        """Keep the row's rating, if it has one, and return it."""
        fields = dict(_fields(row)) if self._column else {}
        value = _value(fields.get(self._column))
        good = self._read(value)
        self._unread += value is not None and good is None
        if good is not None:
            key = json.dumps([asked, reply], sort_keys=True, default=str)
            self._seen.setdefault(key, []).append(Rated(asked, reply, good, _reason(fields, self._column)))
        return good

    @property
    def rated(self) -> list[Rated]:
        """A reply that was rated both ways has no label."""
        return [own[0] for own in self._seen.values() if len({rated.good for rated in own}) == 1]

    @property
    def notices(self) -> Iterator[str]:
        if not (self._seen or self._unread):
            return
        rated = self.rated
        good = sum(one.good for one in rated)
        scale = f", from {self._scale[0]} to {self._scale[1]}," if self._scale else ""
        yield f'The ratings in "{self._column}"{scale} are labels: {good:,} good, {len(rated) - good:,} not.'
        if contradicted := len(self._seen) - len(rated):
            yield f"Replies that were rated both ways get no label: {contradicted:,}."
        if self._unread:
            yield f"Ratings that are middling, or on no clear scale, get no label: {self._unread:,}."

    @cached_property
    def _values(self) -> list[tuple[str, bool | float]]:
        found = ((name, _value(cell)) for row in self._rows for name, cell in _fields(row) if is_rating(name))
        return [(name, value) for name, value in found if value is not None]

    @cached_property
    def _column(self) -> str:
        counts = Counter(name for name, _ in self._values)
        return max(counts, key=counts.__getitem__, default="")

    @cached_property
    def _scale(self) -> tuple[int, int] | None:
        own = (value for name, value in self._values if name == self._column)
        numbers = [value for value in own if not isinstance(value, bool)]
        may_be_thumb_or_star = set(numbers) == {1} and _COUNTED.search(plain(self._column))
        if not numbers or may_be_thumb_or_star:
            return None
        for low, top in _SCALES:
            # Where stars are counted, 0 stands for none given.
            strays = sum(not low <= number <= top for number in numbers if number)
            if strays <= _MOST_STRAYS * len(numbers):
                return low, top
        return None

    def _read(self, value: bool | float | None) -> bool | None:
        if value is None or isinstance(value, bool):
            return value
        if self._scale is None or not self._scale[0] <= value <= self._scale[1]:
            return None
        low, top = self._scale
        thirds = 3 * (value - low) / (top - low)
        return True if thirds >= 2 else False if thirds <= 1 else None


def _fields(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The columns, and the scores by name where an export keeps them in one."""
    for name, cell in row.items():
        data = as_data(cell) if plain(name) in _HOLDERS else None
        if isinstance(data, dict):
            yield from ((str(key), value) for key, value in data.items())
        elif isinstance(data, list):
            scores = (score for score in data if isinstance(score, dict) and score.get("source") != "EVAL")
            yield from ((str(score.get("name")), score) for score in scores)
        else:
            yield name, cell


def _value(cell: Any) -> bool | float | None:
    data = as_data(cell)
    if isinstance(data, dict):
        return next((value for key in _VALUES if (value := _value(data.get(key))) is not None), None)
    if isinstance(data, list):
        values = [value for value in map(_value, data) if value is not None]
        if all(isinstance(value, bool) for value in values):
            return values[0] if len(set(values)) == 1 else None
        return fmean(values)
    if isinstance(data, bool):
        return data
    word = plain(str(data))
    if word in _GOOD or word in _BAD:
        return word in _GOOD
    with suppress(ValueError, OverflowError):
        number = float(str(data).replace(",", "."))
        return number if math.isfinite(number) else None
    return None


def _reason(fields: Mapping[str, Any], column: str) -> str:
    rating = as_data(fields[column])
    beside = [*(rating.items() if isinstance(rating, dict) else ()), *fields.items()]
    texts = (cell for name, cell in beside if name != column and _REASON.fullmatch(plain(name)))
    return next((text.strip() for text in texts if isinstance(text, str) and text.strip()), "")
