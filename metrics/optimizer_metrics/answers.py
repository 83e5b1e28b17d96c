"""Metrics that compare a rollout's output with the task's expected answer."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from optimizer import Rollout, Score, Task, UsageError
from optimizer_metrics.metric import Configurable, as_text, plain, quoted

_NUMBER = re.compile(
    r"(?:(?<![\w.])-[$€£]?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?"
)
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"  # Kana, Han and Thai, where a character is a token.
_MISSING = object()


def _expected(task: Task, metric: str) -> Any:
    if task.expected is None:
        raise UsageError(
            f'Task "{task.id}" has no expected answer, which {metric} needs. '
            "Set Task(expected=...), or name the task file's column with --expected-column."
        )
    return plain(task.expected)


def _normal(value: Any, ignore_case: bool = True) -> str:
    text = " ".join(unicodedata.normalize("NFC", as_text(value)).split())
    return text.casefold() if ignore_case else text


def _same(wanted: Any, got: Any, ignore_case: bool) -> bool:
    """Text is compared as text, so "007" is not "7"; where either side is a number, 7 is 7.0 and "7"."""
    if isinstance(wanted, Mapping) and isinstance(got, Mapping):
        return wanted.keys() == got.keys() and all(_same(wanted[k], got[k], ignore_case) for k in wanted)
    if isinstance(wanted, list | tuple) and isinstance(got, list | tuple):
        return len(wanted) == len(got) and all(
            _same(a, b, ignore_case) for a, b in zip(wanted, got, strict=True)
        )
    if wanted is None or got is None:
        return wanted is got
    if {type(wanted), type(got)} & {int, float}:
        with suppress(ArithmeticError):
            return Decimal(str(wanted)) == Decimal(str(got))
    return _normal(wanted, ignore_case) == _normal(got, ignore_case)


@Configurable
def exact(task: Task, rollout: Rollout, *, ignore_case: bool = True) -> Score:
    """1 if the output is the expected answer, apart from spacing and, by default, case."""
    wanted, got = _expected(task, "exact"), plain(rollout.output)
    if _same(wanted, got, ignore_case):
        return Score(1.0, f"Correct: {quoted(wanted)}.")
    feedback = f"Expected {quoted(wanted)}, but got {quoted(got)}."
    if _normal(wanted) == _normal(got):
        feedback += "" if ignore_case else " Only the case differs."
    elif _normal(wanted) and re.search(rf"(?<!\w){re.escape(_normal(wanted))}(?!\w)", _normal(got)):
        feedback += " The output must be the answer alone, with no other words or punctuation."
    return Score(0.0, feedback)


@Configurable
def contains(task: Task, rollout: Rollout, *texts: str, ignore_case: bool = True) -> Score:
    """The share of `texts` that the output contains. Default: the expected text, or list of texts."""
    given = texts or _expected(task, "contains")
    wanted = list(given) if isinstance(given, list | tuple) else [given]
    if not wanted or not all(_normal(each) for each in wanted):
        raise UsageError(f'Task "{task.id}": contains was given an empty text, which every output contains.')
    output = _normal(rollout.output, ignore_case)
    missing = [each for each in wanted if _normal(each, ignore_case) not in output]
    if not missing:
        return Score(1.0, f"The output contains {', '.join(map(quoted, wanted))}.")
    feedback = f"The output lacks {', '.join(map(quoted, missing))}. It was {quoted(rollout.output)}."
    return Score(1 - len(missing) / len(wanted), feedback)


@Configurable
def regex(task: Task, rollout: Rollout, pattern: str | re.Pattern[str] | None = None) -> Score:
    """1 if `pattern` is found in the output. Default: the expected answer is the pattern."""
    source = as_text(_expected(task, "regex")) if pattern is None else pattern
    try:
        compiled = re.compile(source)
    except re.error as error:
        raise UsageError(f'Task "{task.id}": {source!r} is not a regular expression: {error}.') from None
    if compiled.search(as_text(rollout.output)):
        return Score(1.0, f"The output matches /{compiled.pattern}/.")
    return Score(0.0, f"The output must match /{compiled.pattern}/, but was {quoted(rollout.output)}.")


def _last_number(value: Any) -> float | None:
    found = _NUMBER.findall(as_text(value).replace("−", "-"))
    return float(re.sub("[,$€£]", "", found[-1])) if found else None


@Configurable
def numeric(task: Task, rollout: Rollout, *, tolerance: float = 0.0, relative: float = 1e-9) -> Score:
    """1 if the output's last number is within `tolerance` of the expected one, or within `relative` of it."""
    wanted, got = _last_number(_expected(task, "numeric")), _last_number(rollout.output)
    if wanted is None or not math.isfinite(wanted):
        raise UsageError(f'Task "{task.id}": numeric needs a number to expect, not {quoted(task.expected)}.')
    if not (tolerance >= 0 and relative >= 0):
        raise UsageError("numeric(): tolerance and relative must be 0 or more.")
    if got is None:
        return Score(0.0, f"Expected {wanted:.15g}, but the output has no number: {quoted(rollout.output)}.")
    # In decimal, so that 1.1 is within 0.1 of 1.
    a, b, fixed, share = (Decimal(repr(each)) for each in (got, wanted, tolerance, relative))
    if abs(a - b) <= max(fixed, share * abs(b)):
        return Score(1.0, f"Correct: {wanted:.15g}.")
    direction = "high" if got > wanted else "low"
    return Score(0.0, f"Expected {wanted:.15g}, but the output's last number is {got:.15g}: too {direction}.")


def _object_in(value: Any) -> Mapping[str, Any] | None:
    """The value if it is an object, or else the last JSON object in its text, fenced or not."""
    if isinstance(value := plain(value), Mapping):
        return value
    text, found, end = as_text(value), None, 0
    for start in re.finditer(r'\{\s*["}]', text):
        if start.start() >= end:
            with suppress(ValueError, RecursionError):
                found, end = json.JSONDecoder().raw_decode(text, start.start())
    return found


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(value, Mapping) and value:
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    elif path:
        yield path


def _at(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = value.get(key, _MISSING) if isinstance(value, Mapping) else _MISSING
    return value


@Configurable
def json_fields(task: Task, rollout: Rollout, *fields: str, ignore_case: bool = True) -> Score:
    """The share of the expected object's fields that the output has right. `a.b` names a nested field."""
    wanted, got = _object_in(_expected(task, "json_fields")), _object_in(rollout.output)
    if not wanted:
        raise UsageError(
            f'Task "{task.id}": json_fields needs an object to expect, not {quoted(task.expected)}.'
        )
    paths = [(each,) if each in wanted else tuple(each.split(".")) for each in fields] or list(
        _leaves(wanted)
    )
    if unknown := [".".join(path) for path in paths if _at(wanted, path) is _MISSING]:
        raise UsageError(f'Task "{task.id}": the expected object has no field {", ".join(unknown)}.')
    if got is None:
        names = ", ".join(".".join(path) for path in paths)
        return Score(0.0, f"The output must be a JSON object with {names}, but was {quoted(rollout.output)}.")
    wrong = []
    for path in paths:
        should, found = _at(wanted, path), _at(got, path)
        if found is _MISSING or not _same(should, found, ignore_case):
            actual = "missing" if found is _MISSING else quoted(found)
            wrong.append(f"{'.'.join(path)} should be {quoted(should)}, but is {actual}.")
    return Score(1 - len(wrong) / len(paths), " ".join(wrong) or "Every field is right.")


def _tokens(value: Any) -> Counter[str]:
    text = "".join(" " if unicodedata.category(each)[0] in "PS" else each for each in _normal(value))
    words = re.findall(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+", text) or _normal(value).split()
    return Counter([word for word in words if word not in ("a", "an", "the")] or words)


@Configurable
def token_f1(task: Task, rollout: Rollout) -> Score:
    """The F1 of the output's words against the expected answer's, or against the nearest of a list."""
    given, got = _expected(task, "token_f1"), _tokens(rollout.output)

    def f1(answer: Any) -> float:
        total = (wanted := _tokens(answer)).total() + got.total()
        return 2 * (wanted & got).total() / total if total else 1.0

    nearest = max(given, key=f1) if isinstance(given, list | tuple) and given else given
    parts = [f"Expected {quoted(nearest)}."]
    for label, words in (("Missing", _tokens(nearest) - got), ("Extra", got - _tokens(nearest))):
        if words:
            parts.append(f"{label} words: {', '.join(list(words)[:12])}{', …' if len(words) > 12 else '.'}")
    return Score(f1(nearest), " ".join(parts) if parts[1:] else f"Correct: {quoted(nearest)}.")
