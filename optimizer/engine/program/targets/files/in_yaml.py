"""One string in a YAML file, or in the front matter of a Markdown file.

Dumping a loaded document would lay all of it out anew. So ruamel.yaml finds the scalar, only that is spelled
again, and the parser confirms each spelling.
"""

import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import ScalarEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.tokens import ScalarToken

from optimizer.engine.program.targets import passages
from optimizer.engine.program.targets.files.document import Document, with_plain_ends
from optimizer.engine.program.targets.files.keys import (
    KEYS_SHOWN,
    BadKey,
    KeyedString,
    escaped,
    leaves,
    lookup,
    not_text,
)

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

    def spellings(self, value: str) -> Iterator[str]:
        if self.style != '"' and not _NEEDS_ESCAPE.search(value):
            yield from self._unescaped(value)
        yield escaped(value) + self._comment_of_block()

    def holds(self, text: str, value: str) -> bool:
        old = self.document
        wanted = [
            _summary(event, value if self._is_here(event) else None) for event in _events(old.file, old.text)
        ]
        try:
            return [_summary(event) for event in _events(old.file, text)] == wanted
        except YAMLError:
            return False

    def _is_here(self, event: Any) -> bool:
        return bool(event.start_mark.index <= self.first < event.end_mark.index)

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


def find(document: Document, key: str) -> YamlString:
    documents = parse(document)
    holders = [top for top in documents if any(key.startswith(name) for name, _ in children(top))]
    top = next(iter(holders or documents), None)
    if len(holders) > 1:  # The documents of one file are searched as one mapping.
        top = MappingNode(
            None, [pair for one in holders if isinstance(one, MappingNode) for pair in one.value]
        )
    path, node = lookup(top, key, children)
    if not isinstance(node, ScalarNode) or node.tag != _STRING:
        raise not_text(key, node, children, str(node.value) if isinstance(node, ScalarNode) else "")
    if others := [".".join(other) for other in _paths_to(node, top, Counter()) if other != path]:
        raise BadKey(
            f'shares the text of "{key}" with {", ".join(others[:KEYS_SHOWN])}, through an anchor or a merge '
            f'key, so a rewrite would change those too. Write out a text for "{key}" alone.'
        )
    tokens = list(_yaml().scan(_data(document.file, document.text)))
    # The node begins at its anchor or tag, and the token at the text.
    token = next(
        token
        for token in tokens
        if isinstance(token, ScalarToken) and token.end_mark.index == node.end_mark.index
    )
    first, last = token.start_mark.index, token.end_mark.index
    style = (node.style or "").strip()
    if style in ("|", ">"):
        last = first + _length_of_block(document.text[first:last])
    return YamlString(document, first, last, node.value, style, _margin(tokens[: tokens.index(token)]))


def strings(document: Document) -> list[tuple[str, str]]:
    return [
        (key, scalar.value)
        for top in parse(document)
        for key, scalar in leaves(top, children, lambda node: isinstance(node, ScalarNode))
    ]


def parse(document: Document) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_yaml().compose_all(_data(document.file, document.text)))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        place = f", in line {mark.line + 1}" if mark else ""
        raise BadKey(f"is not valid YAML{place}: {problem}. Mend it there.") from None


def children(node: Any) -> Sequence[tuple[str, Any]]:
    if isinstance(node, SequenceNode):
        return [(str(index), item) for index, item in enumerate(node.value)]
    if not isinstance(node, MappingNode):
        return []
    own = [(str(key.value), value) for key, value in node.value if key.value != "<<"]
    for merged in (value for key, value in node.value if key.value == "<<"):
        for mapping in merged.value if isinstance(merged, SequenceNode) else [merged]:
            own += [pair for pair in children(mapping) if pair[0] not in dict(own)]
    return own


def _paths_to(scalar: ScalarNode, node: Any, visits: Counter[Any]) -> Iterator[tuple[str, ...]]:
    """Aliases can make a document endless, so each node is entered only a few times."""
    visits[node] += 1
    if node is scalar:
        yield ()
    elif visits[node] <= KEYS_SHOWN:
        for name, child in children(node):
            yield from ((name, *path) for path in _paths_to(scalar, child, visits))


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def _data(file: str, text: str) -> str:
    return text if file.lower().endswith(SUFFIXES) else passages.yaml_front_matter(text)


def _events(file: str, text: str) -> list[Any]:
    return list(_yaml().parse(_data(file, text)))


def _summary(event: Any, new_value: str | None = None) -> tuple[Any, ...]:
    value = None
    if isinstance(event, ScalarEvent):
        value = event.value if new_value is None else new_value
    return type(event), getattr(event, "anchor", None), value


def _reads_as_text(plain: str) -> bool:
    """PyYAML speaks YAML 1.1, in which a bare `no` or `1:30` is no string."""
    versions = ((1, 1), (1, 2))
    return all(
        VersionedResolver(version).resolve(ScalarNode, plain, (True, False)) == _STRING
        for version in versions
    )


def _margin(before: Sequence[Any]) -> int:
    """The column of the innermost block collection that is open after these tokens."""
    columns = []
    for token in before:
        if token.id in ("<block mapping start>", "<block sequence start>"):
            columns.append(token.start_mark.column)
        elif token.id == "<block end>":
            columns.pop()
    return int(columns[-1]) if columns else 0


def _length_of_block(raw: str) -> int:
    """Without the last line end, and without empty lines after it unless "+" makes them part of the text."""
    keeps_empty_lines = re.match(r"[|>]\d?\+", raw)
    ending = r"(\r\n|\r|\n)\Z" if keeps_empty_lines else r"[\r\n][\r\n ]*\Z"
    return len(re.sub(ending, "", raw))


def _wrapped(line: str, width: int) -> list[str]:
    lines = textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
    return lines if " ".join(lines) == line else [line]
