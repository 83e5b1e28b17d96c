"""The tags of a Jinja template. Handlebars, Mustache, Go and Semantic Kernel templates are read alike."""

import re
from collections.abc import Collection, Sequence

SUFFIXES = (".j2", ".jinja", ".jinja2", ".hbs", ".mustache")
_ANY_TAG = re.compile(r"\{\{\{.*?\}\}\}|\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_BLOCK = re.compile(
    r"\{%[-+]?\s*\w.*?%\}|\{\{[-~]?\s*(?:[#/^]\s*[\w.]|(?:else|end|if|range|with)\b)", re.DOTALL
)
_CLOSING = re.compile(r"\{[{%][-+~]?\s*(?:end|/)")
_BRANCH = re.compile(r"\{[{%][-+~]?\s*(?:else|elif)\b")
_SINGLE_STATEMENT = re.compile(
    r"\{%[-+]?\s*(?:set\b[^|]*=|(?:include|import|from|extends|do|break|continue)\b)"
)
TOP = 0
"""The scope outside every branch and loop."""
_VARIABLE = re.compile(r"(?<!\$)\{\{[-~]?\s*(?:[.$@]|[&>]\s*)?[^\W\d][^{}:]*\}\}")
_SINGLE = re.compile(r"(?<![{$])\{[^\W\d]\w*\}")


def is_template(text: str, fills: Collection[str], replaced: Collection[str]) -> bool:
    """By what the source does with the text, or else by the text. See `placeholders.find`."""
    if "jinja" in fills:
        return True
    if fills or any(passage in text for passage in replaced):
        return False
    return bool(_BLOCK.search(text) or (_VARIABLE.search(text) and not _SINGLE.search(text)))


def is_block(tag: str) -> bool:
    """Whether a tag decides what is rendered, as `{% if %}` and `{% endfor %}` do."""
    return bool(_BLOCK.match(tag))


def nesting(tag: str) -> int:
    """1 if a tag opens a branch or loop, -1 if it closes one, and otherwise 0."""
    if not is_block(tag) or _BRANCH.match(tag) or _SINGLE_STATEMENT.match(tag):
        return 0
    return -1 if _CLOSING.match(tag) else 1


def is_comment(tag: str) -> bool:
    return tag.startswith(("{#", "{{!"))


def tags(text: str) -> list[str]:
    """Each statement, expression and comment as it is typed, in order."""
    from jinja2 import Environment

    if syntax_error(text):
        return _ANY_TAG.findall(text)
    found: list[str] = []
    for _, kind, token in Environment().lex(text):
        if kind.endswith("_begin") or kind == "raw_end":
            found.append(token)
        elif kind != "data":
            found[-1] += token
    return [tag.strip() for tag in found]


def syntax_error(text: str) -> str | None:
    """Why Jinja cannot split a text into tags. Statements are not parsed, since extensions add their own."""
    from jinja2 import Environment, TemplateSyntaxError

    try:
        tokens = [kind for _, kind, _ in Environment().lex(text)]
    except TemplateSyntaxError as error:
        return f"{error.message}, in line {error.lineno}"
    if tokens and tokens[-1] != "data" and not tokens[-1].endswith("_end"):
        return "a tag is never closed"
    return None


def scopes(found: Sequence[str]) -> dict[str, set[int]]:
    """For each expression among a text's tags, the branches and loop bodies that hold it, by number."""
    places: dict[str, set[int]] = {}
    enclosing, number = [TOP], TOP
    for tag in found:
        if is_comment(tag):
            continue
        if not is_block(tag):
            places.setdefault(tag, set()).add(enclosing[-1])
            continue
        number += 1
        if (_CLOSING.match(tag) or _BRANCH.match(tag)) and len(enclosing) > 1:
            enclosing.pop()
        if not _CLOSING.match(tag) and not _SINGLE_STATEMENT.match(tag):
            enclosing.append(number)
    return places
