"""One string in a YAML file, or in the front matter of a Markdown file.

Dumping a loaded document would lay all of it out anew. So ruamel.yaml finds the scalar, only that is spelled
again, and the parser confirms each spelling.
"""

import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tokens import ScalarToken

from optimizer.engine.program.targets import passages
from optimizer.engine.program.targets.files.document import Document, with_plain_ends
from optimizer.engine.program.targets.files.keys import BadKey, Entry, KeyedString, NotText, escaped, leaves
from optimizer.engine.program.targets.wrapping import rewrapped

SUFFIXES = (".yaml", ".yml")
_STRING = "tag:yaml.org,2002:str"
_INDENT = 2
_NARROWEST_FOLD = 72
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass(frozen=True)
class YamlString(KeyedString):
    style: str
    """How the scalar begins: a quote, "|" or ">", or "" if it is plain."""
    margin: int
    """The indentation of the mapping or list that holds it."""

    @staticmethod
    def entries(document: Document) -> list[Entry]:
        """The documents of one file are searched as one mapping."""
        try:
            with warnings.catch_warnings(action="ignore"):
                documents = list(_yaml().compose_all(_data(document)))
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
            place = f", in line {mark.line + 1}" if mark else ""
            raise BadKey(f"is not valid YAML{place}: {problem}. Mend it there.") from None
        return [
            Entry(path, node.value if node.tag == _STRING else NotText(node.value or "nothing"))
            for top in documents
            for path, node in leaves(top, _children)
        ]

    @classmethod
    def places(cls, document: Document, entry: Entry) -> Iterator[Self]:
        """A node begins at its anchor or tag, and its token at the text."""
        margins = [0]
        for token in _yaml().scan(_data(document)):
            first, last = token.start_mark.index, token.end_mark.index
            if token.id in ("<block mapping start>", "<block sequence start>"):
                margins.append(token.start_mark.column)
            elif token.id == "<block end>":
                margins.pop()
            elif isinstance(token, ScalarToken) and token.value == entry.value:
                style = (token.style or "").strip()
                if style in ("|", ">"):
                    last = first + _length_of_block(document.text[first:last])
                yield cls(document, entry, first, last, style, margins[-1])

    def spellings(self, value: str) -> Iterator[str]:
        can_be_bare = self.style != '"' and not _NEEDS_ESCAPE.search(value)
        unescaped = self._unescaped(value) if can_be_bare else ()
        for spelling in (*unescaped, escaped(value) + self._comment_of_block()):
            yield from self._wrapped_as_before(spelling)
            yield spelling

    def _wrapped_as_before(self, spelling: str) -> Iterator[str]:
        """In a plain or quoted scalar, a line end reads as a space."""
        first, *others = with_plain_ends(self.raw).split("\n")
        if others and self.style not in ("|", ">") and "\n" not in spelling:
            old = [line.strip() + " " for line in (first, *others)]
            lines = (old[line] if isinstance(line, int) else line for line in rewrapped(old, spelling + " "))
            indent = others[-1].removesuffix(others[-1].lstrip())
            yield f"\n{indent}".join(line.rstrip() for line in lines)

    def _unescaped(self, value: str) -> Iterator[str]:
        if self.style == "" and "\n" not in value and _reads_as_text(value):
            yield value
        if self.style == "'":
            yield self._single_quoted(value)
        if self.style == ">":
            yield self._block(">", value)
        # A block ends its line, so a comment after the old scalar would have to move.
        ends_line = self.document.text[self.last : self.last + 1] in ("", "\r", "\n")
        if self.style in ("|", ">") or ("\n" in value and ends_line):
            yield self._block("|", value)

    def _single_quoted(self, value: str) -> str:
        indent = " " * (self.margin + _INDENT)
        return "'" + re.sub(r"\n+", lambda ends: f"{ends[0]}\n{indent}", value.replace("'", "''")) + "'"

    def _block(self, style: str, value: str) -> str:
        body = value.rstrip("\n")
        ends = len(value) - len(body)
        indent = self._indent()
        depth = str(indent - self.margin) if body.lstrip("\n").startswith(" ") else ""
        chomping = "-" if ends == 0 else "" if ends == 1 else "+"
        lines = self._folded(body, indent) if style == ">" else body.split("\n")
        lines = [" " * indent + line if line else "" for line in lines] + [""] * (ends - 1)
        if self.last == len(self.document.text) and ends:
            lines.append("")
        return "\n".join([style + depth + chomping + self._comment_of_block(), *lines])

    def _old_lines(self) -> list[str]:
        return with_plain_ends(self.raw).split("\n")[1:] if self.style in ("|", ">") else []

    def _indent(self) -> int:
        depths = [len(line) - len(line.lstrip(" ")) for line in self._old_lines() if line.strip()]
        return min(depths, default=self.margin + _INDENT)

    def _folded(self, body: str, indent: int) -> list[str]:
        """In a folded block a line end reads as a space, so an empty line stands for each real one."""
        old = "\n".join(line[indent:] for line in self._old_lines())
        wrapped = {paragraph.replace("\n", " "): paragraph for paragraph in re.split(r"\n\n+", old)}
        width = max(_NARROWEST_FOLD, *map(len, old.split("\n")))
        lines: list[str] = []
        folds = False
        for line in body.split("\n"):
            if not line or line[0] in " \t":
                folds = folds and not line
                lines.append(line)
                continue
            lines += [""] * folds
            lines += wrapped[line].split("\n") if line in wrapped else _wrapped(line, width)
            folds = True
        return lines

    def _comment_of_block(self) -> str:
        header = re.match(r"[|>][-+\d]*([^\r\n]*)", self.raw)
        return header[1] if header else ""


def _children(node: Any) -> Sequence[tuple[str | int, Any]]:
    if isinstance(node, SequenceNode):
        return list(enumerate(node.value))
    if not isinstance(node, MappingNode):
        return []
    own: list[tuple[str | int, Any]] = [
        (str(key.value), value) for key, value in node.value if key.value != "<<"
    ]
    for merged in (value for key, value in node.value if key.value == "<<"):
        for mapping in merged.value if isinstance(merged, SequenceNode) else [merged]:
            own += [pair for pair in _children(mapping) if pair[0] not in dict(own)]
    return own


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def _data(document: Document) -> str:
    is_yaml = document.file.lower().endswith(SUFFIXES)
    return document.text if is_yaml else passages.yaml_front_matter(document.text)


def _reads_as_text(plain: str) -> bool:
    """PyYAML speaks YAML 1.1, in which a bare `no` or `1:30` is no string."""
    versions = ((1, 1), (1, 2))
    return all(
        VersionedResolver(version).resolve(ScalarNode, plain, (True, False)) == _STRING
        for version in versions
    )


def _length_of_block(raw: str) -> int:
    """Without the last line end, and without empty lines after it unless "+" makes them part of the text."""
    keeps_empty_lines = re.match(r"[|>]\d?\+", raw)
    ending = r"(\r\n|\r|\n)\Z" if keeps_empty_lines else r"[\r\n][\r\n ]*\Z"
    return len(re.sub(ending, "", raw))


def _wrapped(line: str, width: int) -> list[str]:
    lines = textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
    return lines if " ".join(lines) == line else [line]
