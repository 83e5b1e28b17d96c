"""A text file as it is saved, and a whole one as a target."""

import codecs
import difflib
import re
from collections import Counter
from dataclasses import dataclass

from optimizer.core.errors import UsageError
from optimizer.engine.program.targets.python.sites import Edit

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_WIDE = re.compile(r"\0?(?:[ -~]\0){8}")
"""UTF-16 without a byte order mark, read as UTF-8."""
_LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Document:
    file: str
    text: str
    """With the file's own line ends, and without its byte order mark."""
    encoding: str
    mark: bytes

    @staticmethod
    def of(file: str, data: bytes) -> "Document":
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        encoding = _MARKS.get(mark, "utf-8")
        try:
            text = data.removeprefix(mark).decode(encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise UsageError(
                f"{file}, line {line}: this is not UTF-8 text, so it could not hold every rewrite. "
                "Save it as UTF-8."
            ) from None
        if _WIDE.match(text):
            raise UsageError(f"{file}: this is not UTF-8 text. Name a text file, saved as UTF-8.")
        return Document(file, text, encoding, mark)

    @property
    def newline(self) -> str:
        """The commonest line end."""
        ends = Counter(_LINE_END.findall(self.text))
        return max(ends, key=ends.__getitem__, default="\n")

    def offset(self, index: int) -> int:
        """The byte at which a character begins."""
        return len(self.mark) + len(self.text[:index].encode(self.encoding))

    def line(self, index: int) -> int:
        return len(_LINE_END.findall(self.text, 0, index)) + 1

    def respelled(self, start: int, end: int, new: str) -> str:
        """`new`, to stand in place of those characters. Lines that stay keep their own line ends."""
        old_lines, new_lines = _LINE.findall(self.text[start:end]), _LINE.findall(new)
        newline = self.newline
        lines = [line.replace("\n", newline) for line in new_lines]
        matcher = difflib.SequenceMatcher(None, list(map(with_plain_ends, old_lines)), new_lines, False)
        for old_at, new_at, count in matcher.get_matching_blocks():
            lines[new_at : new_at + count] = old_lines[old_at : old_at + count]
        text = "".join(lines)
        # A kept "\r" and the "\n" of an empty line after it would read as one line end.
        return text if with_plain_ends(text) == new else new.replace("\n", newline)

    def edit(self, start: int, end: int, new: str) -> Edit:
        return self.offset(start), self.offset(end), new.encode(self.encoding)


def with_plain_ends(text: str) -> str:
    return _LINE_END.sub("\n", text)


@dataclass(frozen=True)
class WholeFile:
    """Its value is what Python's `open` reads: every line ends in "\\n"."""

    document: Document

    @property
    def start(self) -> int:
        return self.document.offset(0)

    @property
    def end(self) -> int:
        return self.document.offset(len(self.document.text))

    def stored(self, value: str) -> str:
        return with_plain_ends(value).lstrip("\ufeff")

    def edits(self, value: str) -> list[Edit]:
        document, end = self.document, len(self.document.text)
        return [document.edit(0, end, document.respelled(0, end, self.stored(value)))]
