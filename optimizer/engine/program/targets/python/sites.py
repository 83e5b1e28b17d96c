"""Where a target stands in its file, and how a new value is spelled there. A value is only ever a literal."""

import ast
import inspect
import math
import re
from dataclasses import dataclass
from typing import Any, Protocol

from optimizer.engine.program.targets.python.literals import Field, doubled, scan
from optimizer.engine.program.targets.python.modules import Module

Edit = tuple[int, int, bytes]
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}


class Place(Protocol):
    """The bytes of a file that hold a target."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...

    def stored(self, value: Any) -> Any:
        """What reading the file gives once `value` is written here."""

    def edits(self, value: Any) -> list[Edit]: ...


@dataclass(frozen=True)
class Site:
    """A place in Python."""

    start: int
    end: int
    encoding: str
    newline: str
    indent: str
    quote: str = '"'
    comments: tuple[str, ...] = ()
    """Comments that stood between the old literal's parts. They move to just before the new one."""
    fields: tuple[Field, ...] | None = None
    """An f-string's fields. None for any other literal."""
    docstring: bool = False
    """Whether the text is read through `inspect.cleandoc`, so that its lines may be indented."""
    before: str = ""
    after: str = ""
    """Fixed code around the literal, where the source has no literal yet."""
    needs: tuple[Edit, ...] = ()
    """Other edits that this code depends on, such as an import."""

    @staticmethod
    def of(module: Module, node: ast.expr) -> "Site":
        scanned = scan(module.text(node))
        return Site(
            *module.span(node),
            encoding=module.encoding,
            newline=module.newline(node.lineno),
            indent=module.indent(node.lineno),
            quote=scanned.quote or '"',
            comments=tuple(scanned.comments),
            fields=scanned.fields if isinstance(node, ast.JoinedStr) else None,
        )

    def stored(self, value: Any) -> Any:
        if self.docstring:
            return _settled(value)
        if self.fields is not None:
            return "".join(p.text if isinstance(p, Field) else doubled(p) for p in self._pieces(value))
        return value

    def edits(self, value: Any) -> list[Edit]:
        if self.fields is not None:
            literal = self._f_string(value)
        elif self.docstring:
            literal = self._docstring(value)
        else:
            literal = self._data(value, self.indent, whole=True)
        comments = "".join(f"{comment}\n{self.indent}" for comment in self.comments)
        code = (self.before + comments + literal + self.after).replace("\n", self.newline)
        return [(self.start, self.end, code.encode(self.encoding)), *self.needs]

    def _data(self, value: Any, indent: str, *, whole: bool = False) -> str:
        if isinstance(value, str):
            quote = self._quotes(value)[0] if whole else '"'
            return quote + self._escaped(value, quote) + quote
        if isinstance(value, dict):
            pairs = (f"{self._data(k, indent)}: {self._data(v, indent)}" for k, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, list | tuple):
            items = [self._data(each, indent) for each in value]
            if isinstance(value, tuple):
                return "(" + ", ".join(items) + "," * (len(items) == 1) + ")"
            if whole and any(isinstance(each, dict) for each in value):
                step = "\t" if "\t" in indent else "    "
                return "[\n" + "".join(f"{indent}{step}{item},\n" for item in items) + indent + "]"
            return "[" + ", ".join(items) + "]"
        if isinstance(value, float):  # No literal spells NaN, and JSON holds it as null.
            return "None" if math.isnan(value) else repr(float(value)).replace("inf", "1e999")
        if value is None or isinstance(value, int):
            return repr(value if value is None or isinstance(value, bool) else int(value))
        raise TypeError(f"{type(value).__name__} cannot be written as a literal")

    def _docstring(self, value: str) -> str:
        first, *rest = _settled(value).split("\n")
        quote = self.quote[0] * 3 if rest else self.quote
        if rest and all(line[0].isspace() for line in rest if line):
            first, rest = "", [first, *rest]  # Or cleandoc would take their indentation for the margin.
        body = "\n".join([first, *(self.indent + line if line else "" for line in rest)])
        return quote + self._escaped(body, quote) + quote

    def _f_string(self, value: str) -> str:
        pieces = self._pieces(value)
        fields = [each.text for each in pieces if isinstance(each, Field)]

        def spelled(piece: str | Field, quote: str) -> str:
            return piece.text if isinstance(piece, Field) else doubled(self._escaped(piece, quote))

        # Before Python 3.12 a field can hold neither its string's own quote nor a backslash.
        for quote in self._quotes(value):
            unfit = (quote, "\\") if len(quote) == 3 else (quote, "\\", "\n")
            if not any(mark in text for text in fields for mark in unfit):
                return "f" + quote + "".join(spelled(each, quote) for each in pieces) + quote
        return " ".join(
            each.prefix + each.quote + each.text + each.quote
            if isinstance(each, Field)
            else '"' + self._escaped(each, '"') + '"'
            for each in pieces
            if each
        )

    def _pieces(self, value: str) -> list[str | Field]:
        """Only the fields that the source already had become code. Any other brace is text."""
        known = {each.text: each for each in self.fields or ()}
        marks = [*map(re.escape, sorted(known, key=len, reverse=True)), r"\{\{", r"\}\}"]
        pieces: list[str | Field] = []
        text = ""
        for index, part in enumerate(re.split(f"({'|'.join(marks)})", value)):
            if index % 2 and part in known:
                pieces += [text, known[part]]
                text = ""
            else:
                text += part[0] if index % 2 else part
        return [*pieces, text]

    def _quotes(self, text: str) -> list[str]:
        """Quotes to try, best first: the author's own, unless the other kind spares escapes."""
        own, other = ('"', "'") if self.quote[0] == '"' else ("'", '"')
        triple = [own * 3, other * 3]
        if "\n" in text.rstrip("\n") or len(self.quote) == 3:
            return triple
        return [other, own, *triple] if own in text and other not in text else [own, other, *triple]

    def _escaped(self, text: str, quote: str) -> str:
        def spelled(match: re.Match[str]) -> str:
            char = match[0]
            if len(quote) == 3 and (char == "\n" or (char == "\t" and self.docstring)):
                return char
            if char in _ESCAPES:
                return _ESCAPES[char]
            if char.isprintable() and char.encode(self.encoding, "replace").decode(self.encoding) == char:
                return char
            return ascii(char)[1:-1]

        text = re.sub(r"[^ -\[\]-~]", spelled, text)
        if len(quote) == 1:
            return text.replace(quote, "\\" + quote)
        text = re.sub(f"{quote[0]}(?={quote[:2]}|\\Z|{quote[0]}\\Z)", lambda match: "\\" + match[0], text)
        return text.replace(" \n", "\\x20\n")  # Editors trim the ends of lines.


def _settled(text: str) -> str:
    """The nearest text that a docstring can hold: `inspect.cleandoc` expands tabs and trims the ends."""
    return "\n".join(line.rstrip() for line in text.strip().expandtabs().split("\n"))


def instructions(docstring: str) -> str:
    return _settled(inspect.cleandoc(docstring))
