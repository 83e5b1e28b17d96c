"""Where a target stands in its file, and how a new value is spelled there. A value is only ever a literal."""

import ast
import inspect
import math
import re
import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

from optimizer.engine.program.targets.python.literals import Field, doubled, scan
from optimizer.engine.program.targets.python.modules import Module
from optimizer.engine.program.targets.wrapping import aligned, rewrapped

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
    source: str = ""
    """The old literal as it is typed."""
    fields: tuple[Field, ...] | None = None
    """An f-string's fields. None for any other literal."""
    docstring: bool = False
    """Whether the text is read through `inspect.cleandoc`, so that its lines may be indented."""
    stays_long: bool = False
    """Whether its key finds it for being long. A short text then gets triple quotes, which count as long."""
    before: str = ""
    after: str = ""
    """Fixed code around the literal, where the source has no literal yet."""
    needs: tuple[Edit, ...] = ()
    """Other edits that this code depends on, such as an import."""

    @staticmethod
    def of(module: Module, node: ast.expr) -> "Site":
        source = module.text(node)
        scanned = scan(source)
        return Site(
            *module.span(node),
            encoding=module.encoding,
            newline=module.newline(node.lineno),
            indent=module.indent(node.lineno),
            quote=scanned.quote or '"',
            source=source,
            fields=scanned.fields if isinstance(node, ast.JoinedStr) else None,
        )

    def stored(self, value: Any) -> Any:
        if self.docstring:
            return _settled(value)
        if self.fields is not None:
            return "".join(p.text if isinstance(p, Field) else doubled(p) for p in self._pieces(value))
        return value

    def edits(self, value: Any) -> list[Edit]:
        literal = self._in_old_lines(value) or self._anew(value)
        # A comment between the old literal's parts moves to just before the new one, if its line is gone.
        staying = scan(literal).comments if self.source else []
        moved = [comment for comment in scan(self.source).comments if comment not in staying]
        comments = "".join(f"{comment}\n{self.indent}" for comment in moved)
        code = (self.before + comments + literal + self.after).replace("\n", self.newline)
        return [(self.start, self.end, code.encode(self.encoding)), *self.needs]

    def _anew(self, value: Any) -> str:
        if self.fields is not None:
            return self._f_string(value, self._quotes(value))
        if self.docstring:
            body = self._docstring(value)
            quote = self.quote[0] * 3 if "\n" in body or self._would_be_lost(body) else self.quote
            return quote + self._escaped(body, quote) + quote
        return self._data(value, self.indent, whole=True)

    def _would_be_lost(self, text: str) -> bool:
        return self.stays_long and not is_long(text)

    def _in_old_lines(self, value: Any) -> str | None:
        """A literal of several lines, in which each line that the new text still has is as it was."""
        if not isinstance(value, str) or "\n" not in self.source:
            return None
        if any("\n" in field.text for field in self.fields or ()):
            return None
        if len(self.quote) == 1 and self._would_be_lost(value):
            return None
        text = self._docstring(value) if self.docstring else self.stored(value)
        is_one_string = len(scan(self.source).parts) == 1
        literal = self._one_string(text) if is_one_string else self._adjacent_strings(text)
        return literal if self._reads_as(literal, text) else None

    def _one_string(self, text: str) -> str:
        """New lines are wrapped only if old ones end in a backslash: a real line end is part of the text."""
        prefix, quote = scan(self.source).prefix, self.quote
        opening = prefix + quote + "\\\n" * self.source.startswith("\\\n", len(prefix + quote))
        typed = re.findall(r".*\n|.+", self.source[len(opening) : -len(quote)])
        old = [self._read(prefix + quote + line + quote) for line in typed]
        is_continued = not all(line.endswith("\n") for line in old[:-1])
        lines = []
        for piece in rewrapped(old, text, self._unbroken) if is_continued else aligned(old, text):
            line = typed[piece] if isinstance(piece, int) else self._inside(piece, quote)
            if isinstance(piece, str) and "r" in prefix.lower():
                line = line.replace("\\\\", "\\")
            lines.append(line + "\\\n" if is_continued and not line.endswith("\n") else line)
        body = "".join(lines)
        if is_continued and not self.source.endswith("\\\n" + quote):
            body = body.removesuffix("\\\n")
        return opening + body + quote

    def _adjacent_strings(self, text: str) -> str:
        parts = scan(self.source).parts
        typed = [self.source[start:end] for start, end in parts]
        gaps = [self.source[end:start] for (_, end), (start, _) in pairwise(parts)]
        line_end = next((re.sub(r"[ \t]*#.*", "", gap) for gap in gaps if "\n" in gap), " ")
        all_formatted = all("f" in scan(part).prefix.lower() for part in typed)
        literal = gap = ""
        for piece in rewrapped(list(map(self._read, typed)), text, self._unbroken):
            literal += gap + (typed[piece] if isinstance(piece, int) else self._line(piece, all_formatted))
            gap = gaps[piece] if isinstance(piece, int) and piece < len(gaps) else line_end
        return literal

    def _line(self, text: str, formatted: bool) -> str:
        own, other = self.quote[0], "'" if self.quote[0] == '"' else '"'
        quotes = [other, own] if own in text and other not in text else [own, other]
        pieces = self._pieces(text) if self.fields is not None else [text]
        if formatted or len(pieces) > 1:
            return self._f_string(text, quotes)
        return quotes[0] + self._escaped(str(pieces[0]), quotes[0]) + quotes[0]

    @property
    def _unbroken(self) -> list[str]:
        return [] if self.fields is None else [*(field.text for field in self.fields), "{{", "}}"]

    def _read(self, literal: str) -> str:
        return scan(literal).plain if self.fields is None else scan(literal).template

    def _reads_as(self, literal: str, text: str) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                node = ast.parse(f"({literal})", mode="eval").body
        except SyntaxError:
            return False
        if self.fields is None:
            return isinstance(node, ast.Constant) and node.value == text
        return isinstance(node, ast.JoinedStr) and self._read(literal) == text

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
        """The text indented, with its quotes on lines of their own where the old one's were."""
        old = scan(self.source).plain
        first, *rest = _settled(value).split("\n")
        # With only indented lines after the first, cleandoc would take their indentation for the margin.
        if old.startswith("\n") or (rest and all(line[0].isspace() for line in rest if line)):
            first, rest = "", [first, *rest]
        body = "\n".join([first, *(self.indent + line if line else "" for line in rest)])
        closes_below = rest and old.rstrip(" \t").endswith("\n")
        return f"{body}\n{self.indent}" if closes_below else body

    def _inside(self, value: str, quote: str) -> str:
        """What stands between the quotes."""
        if self.fields is None:
            return self._escaped(value, quote)
        return "".join(
            piece.text if isinstance(piece, Field) else doubled(self._escaped(piece, quote))
            for piece in self._pieces(value)
        )

    def _f_string(self, value: str, quotes: list[str]) -> str:
        pieces = self._pieces(value)
        fields = [each.text for each in pieces if isinstance(each, Field)]
        # Before Python 3.12 a field can hold neither its string's own quote nor a backslash.
        for quote in quotes:
            unfit = (quote, "\\") if len(quote) == 3 else (quote, "\\", "\n")
            if not any(mark in text for text in fields for mark in unfit):
                return "f" + quote + self._inside(value, quote) + quote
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
        if "\n" in text.rstrip("\n") or len(self.quote) == 3 or self._would_be_lost(text):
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


def has_words(text: str, fewest: int = 2) -> bool:
    """A script without spaces has at least two bytes to a sign."""
    return len(text.split()) >= fewest or len(text.encode(errors="replace")) > 2 * len(text) > 8


def is_long(text: str) -> bool:
    return has_words(text, 3)


def _settled(text: str) -> str:
    """The nearest text that a docstring can hold: `inspect.cleandoc` expands tabs and trims the ends."""
    return "\n".join(line.rstrip() for line in text.strip().expandtabs().split("\n"))


def instructions(docstring: str) -> str:
    return _settled(inspect.cleandoc(docstring))
