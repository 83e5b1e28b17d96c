"""The fields that a program fills into a text, in each of the usual syntaxes."""

import re
from collections.abc import Collection, Iterable
from string import Formatter

from optimizer.core.values import Target
from optimizer.engine.program.targets import jinja

_NAME = r"[^\W\d]\w*"
_PATH = rf"{_NAME}(?:\.{_NAME}|\[[^\[\]{{}}]*\])*"
_WIDTH = r"(?:\d+|\{\w+\})"
_SPEC = rf"(?:![rsa])?(?::(?:.?[<>=^])?[-+]?#?{_WIDTH}?[,_]?(?:\.{_WIDTH})?[bcdeEfFgGnosxX%]?|:%[^{{}}]*)?"
_FORMAT = re.compile(rf"\{{{_PATH}(?:\([^{{}}]*\))?{_SPEC}\}}")
_NAMED = re.compile(rf"(?<![{{$])\{{{_NAME}\}}")
_LATEX = re.compile(r"\\[a-zA-Z]+(?:\{\w*\})+")
_LATEX_TAG = re.compile(r"\\[a-zA-Z]+\{\{")
_PERCENT = re.compile(r"%(?:\(\w+\))?[-#0+]*\d*(?:\.\d+)?[sdifrgx]")
_DOLLAR = re.compile(rf"\$(?:{_NAME}|\{{{_NAME}\}})")
_SIGNS = {"%": _PERCENT, "$": _DOLLAR}
MUSTACHE = re.compile(rf"\{{\{{-?\s*[.$@&]?{_PATH}(?:\s+\${_NAME})*\s*(?:\|[^{{}}]*)?\}}\}}|\{{%[^{{}}]*%\}}")


def is_positional(field: str) -> bool:
    """Whether a field is filled by its place in the text, so that count and order matter."""
    return field[:2] in ("{}", "{:", "{!") or (field[1:2] != "(" and bool(_PERCENT.fullmatch(field)))


def distinct(fields: Iterable[str]) -> tuple[str, ...]:
    found: list[str] = []
    for each in fields:
        if is_positional(each) or each not in found:
            found.append(each)
    return tuple(found)


def find(text: str, fills: Collection[str], replaced: Collection[str]) -> tuple[bool, tuple[str, ...]]:
    """Whether the text is a `str.format` template, and its placeholders.

    `fills` is what the source is seen to do with it: "format", "%", "$", or "sent" as it is. `replaced` are
    the strings that it passes to `.replace`. Where the source shows nothing, the text itself decides.
    """
    fields = _format_fields(text)
    literal = [each for each in replaced if each.strip() and each in text]
    if "format" in fills:
        return True, distinct([*fields, *literal])
    if "%" in fills:
        return False, distinct(_PERCENT.findall(text.replace("%%", "")))
    if "$" in fills:
        return False, distinct(_DOLLAR.findall(text.replace("$$", "")))
    plain = _LATEX.sub("", text)
    has_named = _FORMAT.search(re.sub(r"\{\{|\$\{", "", plain))
    if fields and has_named and all(map(_FORMAT.fullmatch, fields)) and not literal and not fills:
        return True, distinct(fields)
    others = [
        *_NAMED.findall(plain),
        *MUSTACHE.findall(text),
        *(each for each in _PERCENT.findall(text) if "(" in each),
        *(each for each in _DOLLAR.findall(text) if "{" in each),
    ]
    return False, distinct([*literal, *others])


def protect(target: Target, text: str) -> tuple[str, list[str]]:
    """Escape what would break the filling of a new text, and list all that reads as a placeholder in it."""
    kept = target.placeholders
    if target.template:
        return _protect_braces(text, kept)
    if target.jinja:
        return text, jinja.tags(text)
    tags = MUSTACHE.findall(_LATEX_TAG.sub("", text))
    if sign := doubled_signs(target):
        escaped = re.escape(sign)
        tokens = re.compile(f"{escaped}{escaped}|({_SIGNS[sign].pattern})|{escaped}")
        protected, fields = _protect_sign(text, tokens, sign)
        return protected, fields + tags
    found = [each for each in kept if each in text]
    if any(map(_NAMED.fullmatch, kept)):
        found += _NAMED.findall(_LATEX.sub("", text))
    return text, found + tags


def doubled_signs(target: Target) -> str:
    """The signs that stay text only if they are written twice, once for each time that it is filled."""
    kept = target.placeholders
    if target.template:
        return "{}{}" if any(field.startswith("{{") for field in kept) else "{}"
    return next((sign for sign, pattern in _SIGNS.items() if kept and all(map(pattern.fullmatch, kept))), "")


def _protect_sign(text: str, tokens: re.Pattern[str], sign: str) -> tuple[str, list[str]]:
    return tokens.sub(lambda match: match[1] or sign * 2, text), list(filter(None, tokens.findall(text)))


def _protect_braces(text: str, kept: tuple[str, ...]) -> tuple[str, list[str]]:
    """A reflector may double its braces or not, so a closing brace is read as its opening one was."""
    known = [re.escape(each) for each in sorted(kept, key=len, reverse=True)]
    tokens = re.compile("|".join([*known, r"\{\{", _FORMAT.pattern, "[{}]"]))
    opened: list[str] = []
    out, fields, at = [], [], 0
    while match := tokens.search(text, at):
        token, end = match[0], match.end()
        out.append(text[at : match.start()])
        is_latex = re.search(r"\\[a-zA-Z]+(\{\w*\})*\Z", text[max(0, match.start() - 60) : match.start()])
        if token in kept or (len(token) > 2 and not is_latex):
            fields.append(token)
            out.append(token)
        elif token == "}":
            opening = opened.pop() if opened else "{{"
            if opening == "{{" and text.startswith("}", end):
                end += 1
            out.append("}}")
        else:
            opened.append("{{" if token == "{{" else "{")
            end = match.start() + len(opened[-1])
            out.append("{{")
        at = end
    return "".join([*out, text[at:]]), fields


def _format_fields(text: str) -> list[str]:
    """Each `{field}` as `str.format` reads the text, and none if it cannot."""
    try:
        return [
            "{" + name + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "") + "}"
            for _, name, spec, conversion in Formatter().parse(text)
            if name is not None
        ]
    except ValueError:
        return []
