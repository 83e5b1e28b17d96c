"""Finds the fields that a program fills into a text, in each of the usual syntaxes."""

import re
from collections.abc import Collection, Iterable
from string import Formatter

_NAME = r"[^\W\d]\w*"
_PATH = rf"{_NAME}(?:\.{_NAME}|\[[^\[\]{{}}]*\])*"
_SPEC = r"(?:![rsa])?(?::(?:.?[<>=^])?[-+ ]?#?(?:\d+|\{\w+\})?[,_]?(?:\.(?:\d+|\{\w+\}))?[bcdeEfFgGnosxX%]?|:%[^{}]*)?"
FORMAT = re.compile(rf"\{{(?:{_PATH}|\d*){_SPEC}\}}")
NAMED = re.compile(rf"(?<![{{$\\])\{{{_NAME}\}}")
MUSTACHE = re.compile(rf"\{{\{{-?\s*{_PATH}\s*(?:\|[^{{}}]*)?\}}\}}|\{{%[^{{}}]*%\}}")
PERCENT = re.compile(r"%(?:\(\w+\))?[-#0+]*\d*(?:\.\d+)?[sdifrgxea]")
DOLLAR = re.compile(rf"\$(?:{_NAME}|\{{{_NAME}\}})")


def format_fields(text: str) -> list[str] | None:
    """Each `{field}` as `str.format` reads the text, or None if it cannot."""
    try:
        return [
            "{" + name + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "") + "}"
            for _, name, spec, conversion in Formatter().parse(text)
            if name is not None
        ]
    except ValueError:
        return None


def is_positional(field: str) -> bool:
    """Whether a field is filled by its place in the text, so that count and order matter."""
    return field[:2] in ("{}", "{:", "{!") or (field[0] == "%" and field[1] != "(")


def distinct(fields: Iterable[str]) -> tuple[str, ...]:
    found: list[str] = []
    for each in fields:
        if is_positional(each) or each not in found:
            found.append(each)
    return tuple(found)


def find(text: str, fills: Collection[str], replaced: Collection[str]) -> tuple[bool, tuple[str, ...]]:
    """Whether the text is a `str.format` template, and its placeholders.

    `fills` are the ways in which the source is seen to fill it: "format", "%" or "$". `replaced` are the
    strings that it passes to `.replace`. Where it shows nothing, the text itself decides.
    """
    fields = format_fields(text)
    literal = [each for each in replaced if each.strip() and each in text]
    if "format" in fills:
        return True, distinct([*(fields or ()), *literal])
    if "%" in fills:
        return False, distinct(PERCENT.findall(text.replace("%%", "")))
    if "$" in fills:
        return False, distinct(DOLLAR.findall(text.replace("$$", "")))
    named = [each for each in fields or () if not is_positional(each) and not each[1].isdigit()]
    if named and not literal and named == fields and all(map(FORMAT.fullmatch, named)):
        if not re.search(r"[$\\]\w*\{(?!\{)", text) or NAMED.search(re.sub(r"\\\w+\{\w*\}", "", text)):
            return True, distinct(named)
    plain = re.sub(r"\\\w+(\{\w*\})+", "", text)  # LaTeX, such as \boxed{answer}, is not a field.
    others = [
        *NAMED.findall(plain),
        *MUSTACHE.findall(text),
        *(each for each in PERCENT.findall(text) if "(" in each),
        *(each for each in DOLLAR.findall(text) if "{" in each),
    ]
    return False, distinct([*literal, *others])
