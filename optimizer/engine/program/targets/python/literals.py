"""Reads what the syntax tree drops from a literal: its quotes, its comments, an f-string's fields as typed.

Python 3.11 gives no reliable positions inside an f-string, so the text is scanned here. It has been parsed
already, and is known to be well formed.
"""

import ast
import re
import warnings
from dataclasses import dataclass, field

_OPENING = re.compile(r"""(?<!\w)([rRuUfFbB]{0,2})('''|\"\"\"|'|")""")


@dataclass(frozen=True)
class Field:
    """One `{expression!conversion:spec}` of an f-string, and the string that it stood in."""

    text: str
    prefix: str
    quote: str


@dataclass
class Scanned:
    pieces: list[str | Field] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    parts: list[tuple[int, int]] = field(default_factory=list)
    """Where each of the strings that Python joins into one begins and ends."""
    prefix: str = ""
    quote: str = ""
    """The first string's, like `prefix`."""

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(each for each in self.pieces if isinstance(each, Field))

    @property
    def template(self) -> str:
        """The text as an f-string spells it, without its escapes: fields as typed, other braces doubled."""
        return "".join(each.text if isinstance(each, Field) else doubled(each) for each in self.pieces)

    @property
    def plain(self) -> str:
        """The text of a literal that is no f-string."""
        return "".join(map(str, self.pieces))


def doubled(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def scan(source: str) -> Scanned:
    found = Scanned()
    at = 0
    while at < len(source):
        if source[at] == "#":
            found.comments.append(source[at:].partition("\n")[0])
            at += len(found.comments[-1])
        elif opening := _OPENING.match(source, at):
            if not found.parts:
                found.prefix, found.quote = opening.groups()
            at = _string(source, opening, found.pieces)
            found.parts.append((opening.start(), at))
        else:
            at += 1
    return found


def _string(source: str, opening: re.Match[str], pieces: list[str | Field]) -> int:
    prefix, quote = opening[1].lower(), opening[2]
    at, chunk = opening.end(), ""
    while not source.startswith(quote, at):
        pair, step = source[at : at + 2], 1
        if "f" in prefix and pair in ("{{", "}}"):
            at += 1
        elif "f" in prefix and pair[0] == "{":
            end = _field_end(source, at)
            pieces += [_unescaped(chunk, prefix, quote), Field(source[at:end], prefix, quote)]
            at, chunk = end, ""
            continue
        elif pair == "\\N" and prefix == "f":
            step = source.index("}", at) + 1 - at
        elif pair[0] == "\\" and pair[1] not in "{}":
            step = 2
        chunk += source[at : at + step]
        at += step
    if "f" in prefix or "b" not in prefix:
        pieces.append(_unescaped(chunk, prefix, quote))
    return at + len(quote)


def _field_end(source: str, start: int) -> int:
    at, depth = start + 1, 0
    while depth or source[at] not in ":}":
        if opening := _OPENING.match(source, at):
            at = _string(source, opening, [])
        elif source[at] == "#":
            at = source.index("\n", at)
        else:
            depth += (source[at] in "([{") - (source[at] in ")]}")
            at += 1
    while source[at] != "}":  # A format spec, where quotes and "#" are plain text.
        at = _field_end(source, at) if source[at] == "{" else at + 1
    return at + 1


def _unescaped(chunk: str, prefix: str, quote: str) -> str:
    if "r" in prefix or "\\" not in chunk:
        return chunk
    with warnings.catch_warnings(action="ignore"):
        # The space keeps a final backslash or quote away from the closing quote.
        return str(ast.literal_eval(f"{quote}{chunk} {quote}"))[:-1]
