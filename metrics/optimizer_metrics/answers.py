"""Metrics that compare a rollout's output with the task's expected answer."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from optimizer import Rollout, Score, Task, UsageError
from optimizer_metrics.metric import (
    THINKING_TAG,
    Configurable,
    answer,
    as_text,
    clipped,
    expected,
    normal,
    notify,
    quoted,
    same,
)
from optimizer_metrics.numerals import UNSPACED

_NUMBER = r"-?\d+(?:[.,]\d+)*"
_STARTS = rf"(?<![^\W{UNSPACED}])"
_ENDS = rf"(?![^\W{UNSPACED}])"
_SIGNIFICANT = re.compile(
    rf"""(
        {_STARTS} {_NUMBER} (?:/\d+)? {_ENDS}       # -5, 3.5 and 3/4
      | {_STARTS} [a-z]+ (?:\+\+?|\#) {_ENDS}       # C++, C# and A+
      | {_STARTS} [a-z]{{1,2}} - (?!\S)             # A-
      | (?<![a-z]{{2}}) [<>≤≥≠] =? (?=[ ]?-?\d)     # < 5
    )""",
    re.VERBOSE,
)
"""Tokens whose punctuation is their meaning."""
_WITHOUT_WORD_ENDS = re.compile(f"[{UNSPACED}\u0e80-\u109f\u1780-\u17ff\uac00-\ud7af\uff66-\uff9f]")
"""Lao, Tibetan, Burmese and Khmer too, and Korean, which joins its particles to a word."""
_ONE_LETTER_WORD = re.compile(
    r"(?:\b[aI]|(?:^|(?<=[.!?)] ))A)(?= (?!(?:is|was|and|or|as|because|since)\b)[a-z])|\bI(?=['’])",
    re.MULTILINE,
)
"""The "a" of "a metal" and the "I" of "I think", which name no option."""
_ANY_OF_A_LIST = (
    "exact takes a list of texts for the accepted answers, and one of them scores 1. Where the output must "
    "be the whole list, use json_fields."
)


def _decoded(value: Any) -> Any:
    """The object or list that a text spells, or else the value as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _listed(given: Any) -> list[Any]:
    """The items of a list of texts, even one in a table's cell. Anything else is one item."""
    items = _decoded(given)
    is_texts = isinstance(items, list) and items and all(isinstance(item, str) for item in items)
    return list(items) if is_texts or isinstance(given, list) else [given]


@Configurable
def exact(task: Task, rollout: Rollout, *, ignore_case: bool = True) -> Score:
    """1 if the output is the expected answer, or one of a list of texts, apart from spacing and case."""
    wanted, got = answer(expected(task, "exact")), answer(rollout.output)
    if same(wanted, got, ignore_case) or same(_decoded(wanted), _decoded(got), ignore_case):
        return Score(1.0, f"Correct: {quoted(wanted)}.")
    accepted = _listed(wanted)
    is_one_answer = len(accepted) != 1 and not all(isinstance(item, str) for item in accepted)
    if is_one_answer or not accepted or isinstance(_decoded(got), list):
        accepted = [wanted]
    if any(same(item, got, ignore_case) for item in accepted):
        if len(accepted) > 1:
            notify(_ANY_OF_A_LIST)
        return Score(1.0, f"Correct: {quoted(got)}.")
    feedback = f"Expected {clipped(' or '.join(map(quoted, accepted)), 400)}, but got {quoted(got)}."
    if normal(got) in map(normal, accepted):
        feedback += "" if ignore_case else " Only the case differs."
    elif any(normal(item) and _holds(got, item, ignore_case=True) for item in accepted):
        feedback += " The output must be the answer alone, with no other words or punctuation."
    return Score(0.0, feedback)


@Configurable
def contains(task: Task, rollout: Rollout, *texts: str, ignore_case: bool = True) -> Score:
    """The share of `texts` that the output holds as whole words. Default: the expected text, or texts."""
    wanted = texts or _listed(answer(expected(task, "contains")))
    if not wanted or not all(map(normal, wanted)):
        raise UsageError(f'Task "{task.id}": contains was given an empty text, which every output contains.')
    output = _searched(rollout, wanted)
    missing = [text for text in wanted if not _holds(output, text, ignore_case)]
    if not missing:
        return Score(1.0, f"The output contains {', '.join(map(quoted, wanted))}.")
    feedback = f"The output lacks {', '.join(map(quoted, missing))}. It was {quoted(output)}."
    return Score(1 - len(missing) / len(wanted), feedback)


def _searched(rollout: Rollout, wanted: Sequence[Any]) -> Any:
    """The thinking is left out, unless its tags are what is looked for."""
    looks_for_tags = any(THINKING_TAG.search(as_text(item)) for item in wanted)
    return rollout.output if looks_for_tags else answer(rollout.output)


def _holds(output: Any, wanted: Any, ignore_case: bool) -> bool:
    """Nothing is found inside a longer word or number: 5 is not in 15, -5 or 5.2, though it is in 5.00."""
    text = normal(wanted, ignore_case).replace("−", "-")
    # As JSON spells it, a line end would join an "n" to the next word.
    output = output if isinstance(output, str) else re.sub(r"\\[nrt]", " ", as_text(output))
    pattern = re.escape(text)
    if re.fullmatch("[A-Za-z]", text):  # An option's letter is not that of "I'd", "e.g." or "C++".
        output = _ONE_LETTER_WORD.sub("word", output)
        pattern = rf"(?<![a-zA-Z]['’.]){pattern}(?![+#\d]|['’.][a-zA-Z])"
    if re.match(_NUMBER, text):
        pattern = rf"(?<!\d)(?<!\d[.,/])(?<!{_STARTS}-){pattern}"
    if text[-1].isdigit():
        pattern += r"(?:\.0+)?(?![.,/]?\d)"
    output = normal(output, ignore_case).replace("−", "-")
    for found in re.finditer(f"(?={pattern})", output):
        before = output[: found.start()].rstrip("_")[-1:]
        after = output[found.start() + len(text) :].lstrip("_")[:1]
        if not _in_one_word(before, text[0]) and not _in_one_word(text[-1], after):
            return True
    return False


def _in_one_word(*signs: str) -> bool:
    """Marks count as letters, as the vowels of Hindi are."""
    are_letters = all(sign and unicodedata.category(sign)[0] in "LM" for sign in signs)
    return are_letters and not _WITHOUT_WORD_ENDS.search("".join(signs))


@Configurable
def regex(task: Task, rollout: Rollout, pattern: str | re.Pattern[str] | None = None) -> Score:
    """1 if `pattern` is found in the output. Default: the expected pattern, or any of a list."""
    given = expected(task, "regex") if pattern is None else pattern
    sources = given if isinstance(given, list) else [given]
    try:
        patterns = [re.compile(item if isinstance(item, re.Pattern) else as_text(item)) for item in sources]
    except re.error as error:
        raise UsageError(f'Task "{task.id}": {given!r} is not a regular expression: {error}.') from None
    output = _searched(rollout, [item.pattern for item in patterns])
    shown = " or ".join(f"/{item.pattern}/" for item in patterns)
    if any(item.search(as_text(output)) for item in patterns):
        return Score(1.0, f"The output matches {shown}.")
    return Score(0.0, f"The output must match {shown}, but was {quoted(output)}.")


def _tokens(value: Any) -> Counter[str]:
    pieces = _SIGNIFICANT.split(normal(value).replace("−", "-"))
    words = []
    for position, piece in enumerate(pieces):
        if position % 2:
            words.append(re.sub(r",(?=\d{3}(?!\d))", "", piece))
        else:
            text = "".join(" " if unicodedata.category(letter)[0] in "PS" else letter for letter in piece)
            words += re.findall(rf"[{UNSPACED}]|[^\s{UNSPACED}]+", text)
    words = words or normal(value).split()
    return Counter([word for word in words if word not in ("a", "an", "the")] or words)


@Configurable
def token_f1(task: Task, rollout: Rollout) -> Score:
    """The F1 of the output's words against the expected answer's, or against the nearest of a list."""
    given, got = answer(expected(task, "token_f1")), _tokens(answer(rollout.output))

    def f1(accepted: Any) -> float:
        total = (wanted := _tokens(accepted)).total() + got.total()
        return 2 * (wanted & got).total() / total if total else 1.0

    nearest = max(_listed(given), key=f1, default=given)
    parts = [f"Expected {quoted(nearest)}."]
    for label, words in (("Missing", _tokens(nearest) - got), ("Extra", got - _tokens(nearest))):
        if words:
            parts.append(f"{label} words: {', '.join(list(words)[:12])}{', …' if len(words) > 12 else '.'}")
    return Score(f1(nearest), " ".join(parts) if parts[1:] else f"Correct: {quoted(nearest)}.")
