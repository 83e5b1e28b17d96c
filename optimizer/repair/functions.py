"""A file of a repository, one function or one line: what to show a model, and where its code goes."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from optimizer.harness.answers import Code
from optimizer.harness.folders import ConfinedPath
from optimizer.repair.definitions import (
    BadCode,
    Definition,
    definitions,
    find,
    meaning,
    span,
    with_function,
    with_functions,
    with_line,
)
from optimizer.repair.files import read_source, write_source

_LINES_FOR_ONE = 2
"""A model may put a missing statement beside the line that it is asked about."""


class SourceFile:
    """A Python file as it was when it was read. Get one from `Function.source`."""

    form = Code()
    """For `llm(returns=...)`: a block of code, and nothing more."""

    def __init__(self, place: ConfinedPath) -> None:
        self.name = place.name
        self.code = read_source(place.path)
        self._path = place.path
        self._tried: set[str] = set()

    def replace(self, code: str) -> None:
        """As `Function.replace`, for each function that `code` has changed."""
        self._change(lambda text: with_functions(text, code))

    def _change(self, edit: Callable[[str], str]) -> None:
        before = read_source(self._path)
        after = edit(before)
        tried = meaning(after)
        if tried == meaning(before):
            raise BadCode("That is the same code as before.")
        if tried in self._tried:
            raise BadCode("That code has been tried already.")
        self._tried.add(tried)
        write_source(self._path, after)


class Function:
    """A function as it was when its file was read. Get one from `functions` or `Suite.suspects`."""

    def __init__(self, source: SourceFile, definition: Definition) -> None:
        self.source = source
        self.file = source.name
        self.name = definition.name
        """With its class, as in `Cache.get`."""
        self.docstring = ast.get_docstring(definition.node) or ""
        self.lines = span(definition.node)
        """The numbers of its lines in the file."""
        self.body_start = definition.node.body[0].lineno
        self.form = Code(start=definition.opening)
        """For `llm(returns=...)`: a reply that is this function, and nothing more."""
        self._definition = definition

    def __repr__(self) -> str:
        return f"{self.file}:{self.name}"

    @cached_property
    def code(self) -> str:
        """At the left margin, and without its docstring, which a model would spend tokens on copying."""
        return self._definition.code(docstring=False)

    def code_until(self, number: int, most: int) -> str:
        """Its def line, and at most `most` lines up to the end of the statement at line `number`."""
        node = self._definition.node
        simple = (part for part in ast.walk(node) if isinstance(part, ast.stmt) and not hasattr(part, "body"))
        last = next((span(part)[-1] for part in simple if number in span(part)), number)
        body = range(node.lineno + 1, min(last, number + most) + 1)
        numbers = [node.lineno, *[at for at in body if at not in self._definition.docstring_lines][-most:]]
        return "".join(filter(str.strip, (self._definition.moved(at, "", "\n") for at in numbers)))

    def line(self, number: int) -> "Line":
        """One of its lines, by its number in the file."""
        if number not in self.lines:
            raise ValueError(f"{self!r} has lines {self.lines.start} to {self.lines[-1]}, not {number}.")
        return Line(self, number, self._definition.lines[number - 1].strip())

    def replace(self, code: str) -> None:
        """Put `code` in its place, under its docstring.

        Raises `BadCode`, and leaves the file, if the code is not valid, changes nothing or was tried before.
        """
        self.source._change(lambda text: with_function(text, self.name, code, same_docstring=True))


@dataclass(frozen=True)
class Line:
    function: Function
    number: int
    code: str

    @property
    def form(self) -> Code:
        """For `llm(returns=...)`: the new line and nothing more. It begins with the same word, since a small
        model that is free to begin anywhere copies the function from its def line."""
        return Code(start=re.split(r"\W", self.code)[0], max_lines=_LINES_FOR_ONE)

    def replace(self, code: str) -> None:
        """As `Function.replace`. The code gets the line's indentation."""

        def edit(text: str) -> str:
            now = find(text, self.function.name)
            number = span(now.node).start + self.number - self.function.lines.start
            if number not in span(now.node) or now.lines[number - 1].strip() != self.code:
                raise BadCode(f"{self.function!r} has changed since it was read.")
            return with_line(text, number, code)

        self.function.source._change(edit)


def functions(dir: str | Path, file: str) -> list[Function]:
    """The functions and methods of one Python file in `dir`, nested ones too, in the file's order."""
    source = SourceFile(ConfinedPath.find(dir, file))
    return [Function(source, definition) for definition in definitions(source.code)]
