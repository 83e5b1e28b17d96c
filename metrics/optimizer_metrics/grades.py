"""Read the score in a judge's reply. Where that would take a guess, there is none."""

import re
from typing import NamedTuple

from optimizer_metrics.metric import answer

_NUMBER = r"-?\d*\.?\d+"
_SCALE = rf"(?:(?:/|out of|of)\s*|(?:on a )?(?:scale (?:of|from) )?[01] ?(?:-|–|to) ?)({_NUMBER})(?: scale)?"
_SCORE = re.compile(
    rf"""\bscore\b[\s*_]*(?:\({_SCALE}\))?(?P<label>[\s*_#\]"':=]*)(?P<prose>(?:is|of)\s+[*_]*)?"""
    rf"(?P<number>{_NUMBER})(?![\d,]\d|\.?\d|[eE]-?\d| ?(?:-|–|to|or) ?\.?\d)"
    rf"[*_]*(?: *(?P<percent>%)| *[(,]? *{_SCALE}\)?)?",
    re.IGNORECASE,
)
_OWN_LINE = re.compile(
    r"(?:^|\n)[^\w\n\"'>]*(?:\d\. *\**)?(?:(?:final|overall) )?$|[{,]\s*\"$", re.IGNORECASE
)
_ENDS = re.compile(
    r"""[*_.,;}"\s]*$|[*_]*(?:[.,;]\s|\s*\n|\s+[-–—(|]|\s+(?:reason|because)\b)""", re.IGNORECASE
)
_UNREAD_SCALE = re.compile(r"[^\n.]{0,24}(?:\bscale\b|\bout of\b|\bstars?\b)", re.IGNORECASE)
_RANGE = re.compile(
    r"""(?<![\w.,/$-]) (\d+) (?:\.0)? %? (?: [ ]?\([^()]*\) | [ ]?=[a-z ]+? )?
    (?: [ ]?[-–—][ ]? | [ ](?:to|through)[ ] | \.\.+ )
    (\d+)\b (?![.,]?\d)
    (?= (?![ ][a-z]) | [ ](?:points?|stars?|scale|score|rating|where|with|for|on|by|based|how|as|and)\b )""",
    re.IGNORECASE | re.VERBOSE,
)
"""As in "1 (rude) to 5", but not "1 to 5 short sentences"."""
_TOP = re.compile(
    r"(?:\bout of |\bup to (?=\d+ points))(\d+)|\b(\d+)[- ](?:point scale|stars?\b)", re.IGNORECASE
)
_LEVEL = re.compile(
    r"(?<![\w.,/$-])(\d+)(?: points?)?(?: ?[=:(]| [-–—] | (?:if|for|when|means|is|being)\b)", re.IGNORECASE
)
"""As in "5 = very polite" and "give 1 if it is rude"."""
_YES_OR_NO = re.compile(
    r"\W*(?:(?:answer|verdict)\W+)?(yes|no)(?=[*_\"'`]*(?:\s*$|[.,:;!\n]| [-–—(]))", re.IGNORECASE
)
"""As in "**No**, it is rude", but not "No fault at all"."""
_IN_WORDS = {"zero": "0", "one": "1", "three": "3", "four": "4", "five": "5", "seven": "7", "ten": "10"}


class Scale(NamedTuple):
    low: int = 0
    high: int = 1


def scale_of(rubric: str) -> Scale:
    """The scale that a rubric seems to set. The judge is then asked for that one, so both agree on it."""
    text = re.sub(r"\w+", lambda word: _IN_WORDS.get(word[0].lower(), word[0]), rubric)
    text = re.sub(r"(between \d[^.\d]*)and(?= \d)", r"\1to", text)
    ranges = [list(map(int, ends)) for ends in _RANGE.findall(text)]
    levels = list(map(int, _LEVEL.findall(text)))
    tops = [[0, int("".join(top))] for top in _TOP.findall(text)]
    for numbers in (*ranges, levels, *tops):
        if len(set(numbers)) > 1 and min(numbers) <= 1:
            return Scale(min(numbers), max(numbers))
    return Scale()


def read(reply: str, scale: Scale) -> tuple[float, str] | None:
    """The score as a share of the scale's top, and the reason: the rest of the reply."""
    reply = answer(reply)
    matches = [match for match in _SCORE.finditer(reply) if _ENDS.match(reply, match.end())]
    # A score on a line of its own outranks one in a sentence, which may be a quotation or a "what if".
    chosen = [match for match in matches if _OWN_LINE.search(reply, 0, match.start())]
    chosen = chosen or [match for match in matches if _is_stated(match)]
    scores = {_value(match, scale) for match in chosen}
    if len(scores) != 1 or (score := scores.pop()) is None:
        return None
    rest = f"{reply[: chosen[-1].start()]} {reply[chosen[-1].end() :]}"
    reason = re.sub(r"^\W*reason(ing)?\W*", "", rest, flags=re.IGNORECASE)
    return score, " ".join(reason.split()).strip('*#[{}", ')


def read_yes_or_no(reply: str) -> bool | None:
    match = _YES_OR_NO.match(answer(reply))
    return match[1].lower() == "yes" if match else None


def _is_stated(match: re.Match[str]) -> bool:
    before = match.string[: match.start()]
    sentence = re.split(r"[.!?]\s|\n", before)[-1]
    supposed = re.search(r"\b(?:if|would|could|unless)\b", sentence, re.IGNORECASE)
    is_quoted = sentence.count('"') % 2 or sentence.endswith(("'", "“", "`"))
    return bool(match["prose"] or match["label"].strip()) and not supposed and not is_quoted


def _value(match: re.Match[str], scale: Scale) -> float | None:
    top_before, *_, top_after = match.groups()
    own_top = top_after or top_before or (match["percent"] and 100)
    number, top = float(match["number"]), float(own_top or scale.high)
    if top <= 0 or _UNREAD_SCALE.match(match.string, match.end()):
        return None
    if not own_top and 0 < number < scale.low:  # The 0.8 of a judge that ignored a scale from 1 to 5.
        return None
    return number / top if 0 <= number <= top else None
