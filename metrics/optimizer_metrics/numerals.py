"""Find the numbers in a text, each whole: never the 4 of 3/4, or the 2 of m^2.

The math-verify library does this for algebra. On plain answers it misses "-$5" and numbers in Chinese,
reads 1e-7 as 1, and takes longer to import than most rollouts take to run.
"""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

UNSPACED = "\u3040-\u30ff\u3400-\u9fff\u0e00-\u0e7f"
"""Kana, Han and Thai, which put no space between words."""

_SPELLINGS = (
    (r"[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda found: "^" + unicodedata.normalize("NFKC", found[0])),
    (r"[¼-¾⅐-⅞]", lambda found: " " + unicodedata.normalize("NFKC", found[0])),
    (r"\{([,.])\}", r"\1"),
    (r"\\!|\\left|\\right|\\(?=[$%])", ""),
    (r"\\[,;: ]|[\u00a0\u2009\u202f]", " "),
    (r"\\(?:text|mathrm|mathbf|textbf)\{([^{}]*)\}", r"\1"),
    (r"\\times|\\cdot", "×"),
    (r"\^\{([-+−]?\d+)\}", r"^\1"),
    (r"(?<=\d) ?(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac ?\{\s*([-−]?[\d.,]+)\s*\}\s*\{\s*([\d.,]+)\s*\}", r"\1/\2"),
    (r"\\[dt]?frac ?(\d)(\d)", r"\1/\2"),
    (r"\b[Nn]egative (?=\d)|(?:负|零下)(?=\d)", " -"),
)
"""LaTeX, superscripts and words, rewritten in this order as plain digits and signs."""
_SIGNS = str.maketrans("−–－⁄／．％٫٬", "---//.%.,")
_SCALES = {
    "k": 10**3, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12,
    "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8,
}  # fmt: skip
_LETTER = rf"[^\W\d{UNSPACED}]"
_DIGITS = r"""(?: (?: \d{1,3} (?:[ '’_]\d{3})+ (?![\d/]) | \d+ ) (?:[.,]\d+)* | (?<![\w.]) \.\d+ )"""
_POWER = r"[-+]?\d{1,3}(?!\.?\d)"
_NUMERAL = re.compile(
    rf"""
      (?P<other>
          \d+ (?::\d\d)+ | \d{{4}}-\d\d-\d\d | \d+/\d+/\d+              # a time or a date
        | (?<=[^\W\d]|\}}) \^ [-+]?\d+                                  # a unit's power
        | (?<={_LETTER}) (?<![A-Z]{{3}}) (?<!Rs) \d+ (?:\.\d+)*         # part of a name, but not USD5
      )
    | (?P<minus> (?<![\d.)%-]) (?<!{_LETTER}) - [$€£¥₹]? )?
      (?: (?P<whole>\d+) [ ]+ (?=\d+/\d) )?
      (?P<digits>{_DIGITS})
      (?: [ ]?/[ ]? (?P<divisor>{_DIGITS})
        | (?: [eE] | [ ]?[×x*·][ ]?10\^ ) (?P<tens>{_POWER})
        | \^ (?P<power>{_POWER})
      )?
      (?: (?P<percent> [ ]?% | [ ]per[ ]?cent\b )
        | (?P<scale> k\b | [ ]?[万萬亿億] | [ ](?i:hundred|thousand|[mb]illion|trillion)\b )
      )?
    """,
    re.VERBOSE,
)
_FORMULA_BEFORE = re.compile(
    r"(?:\\[a-z]*(?:sqrt|frac|log|ln|sin|cos|tan)|√|sqrt|\}\{|[\^/万萬亿億]|\d:)[{(]?$"
)
_FORMULA_AFTER = re.compile(r" ?(?:\\pi|π|\\sqrt|√|\^(?!\{?\\circ)|/ ?[\d\\√(])")
_NEAR = 12
_GROUPED = re.compile(r"(?!0)\d{1,3}(?:,\d{2})*(?:,\d{3})+")
_BOXED = re.compile(r"\\boxed\s*\{|<answer>")
_STATED = re.compile(
    r"(?:\banswer(?: is|[*_]*:)|答案[是为：:]|^####(?=[ $]*-?[\d.,]+\s*$))[\s:*_$€£(\\]*", re.I | re.M
)
_GOES_ON = re.compile(r"[*_\s]*(?:[-+*×/]|or|to|and)[*_\s$€£(-]*\d|.*?(?:=|[.!?。\n]\s*\D*\d)", re.S)


class Numeral(NamedTuple):
    text: str
    value: Fraction | None
    """None if it is only a part of something larger, as in √2."""
    percent: bool = False
    scientific: bool = False


def find(text: str) -> list[Numeral]:
    """Those of the text's stated answer if it has one, or else all of them, in order."""
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    text = text.translate(_SIGNS)
    if boxed := [numeral for _, numeral in _numerals(_last_box(text))]:
        return boxed
    found = list(_numerals(text))
    if stated := list(_STATED.finditer(text)):
        for match, numeral in found:
            if match.start() == stated[-1].end() and not _GOES_ON.match(text, match.end()):
                return [numeral]
    return [numeral for _, numeral in found]


def _last_box(text: str) -> str:
    openings = list(_BOXED.finditer(text))
    if not openings:
        return ""
    rest = text[openings[-1].end() :]
    if openings[-1][0] == "<answer>":
        return rest.partition("</answer>")[0]
    depth = 1
    for brace in re.finditer(r"[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()]
    return rest


def _numerals(text: str) -> Iterator[tuple[re.Match[str], Numeral]]:
    for match in _NUMERAL.finditer(text):
        if match["other"]:
            continue
        before = text[max(0, match.start() - _NEAR) : match.start()]
        if _FORMULA_BEFORE.search(before) or _FORMULA_AFTER.match(text, match.end()):
            yield match, Numeral(match[0], None)
        elif _plain(match["digits"]) is not None:
            yield match, Numeral(match[0], _value(match), bool(match["percent"]), bool(match["tens"]))
        elif "," in match["digits"]:  # A list, as in 1,2,3. Anything else is a version or a date.
            for item in match["digits"].split(","):
                yield match, Numeral(item, _plain(item))


def _value(match: re.Match[str]) -> Fraction | None:
    value, divisor = _plain(match["digits"]), _plain(match["divisor"] or "1")
    whole, power = _plain(match["whole"] or "0"), int(match["power"] or 1)
    if value is None or whole is None or not divisor or (power < 0 and not value):
        return None
    value = whole + (value / divisor) ** power * Fraction(10) ** int(match["tens"] or 0)
    value *= _SCALES[match["scale"].strip().lower()] if match["scale"] else 1
    return -value if match["minus"] else value


def _plain(digits: str) -> Fraction | None:
    """Digits with their separators. Where either reading fits, 1,200 is thousands and 1.200 is a decimal."""
    digits = re.sub(r"[ '’_]", "", digits)
    for thousands, point in (",.", ".,"):
        whole, _, decimals = digits.partition(point)
        is_whole = thousands not in whole or _GROUPED.fullmatch(whole.replace(thousands, ","))
        if is_whole and (decimals.isdecimal() or not decimals):
            return Fraction(Decimal(f"0{whole.replace(thousands, '')}.{decimals}"))
    return None
