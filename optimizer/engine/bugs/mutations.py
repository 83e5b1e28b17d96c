"""The single changes that can be made to a function. They are found in its syntax tree and made in its text,
so that nothing else in the file shows where one is."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

from optimizer.repair.definitions import Definition, span

Kind = Literal["operator", "bound", "condition", "arguments", "statement"]

_OTHER_OPERATOR: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("+", "-"), ast.Sub: ("-", "+"), ast.Mult: ("*", "+"), ast.Div: ("/", "*"),
    ast.FloorDiv: ("//", "/"), ast.Mod: ("%", "//"), ast.Pow: ("**", "*"), ast.LShift: ("<<", ">>"),
    ast.RShift: (">>", "<<"), ast.BitAnd: ("&", "|"), ast.BitOr: ("|", "&"), ast.BitXor: ("^", "&"),
}  # fmt: skip
_OTHER_BOUND: dict[type[ast.AST], tuple[str, str]] = {
    ast.Lt: ("<", "<="), ast.LtE: ("<=", "<"), ast.Gt: (">", ">="), ast.GtE: (">=", ">"),
}  # fmt: skip
_OTHER_CONDITION: dict[type[ast.AST], tuple[str, str]] = {
    ast.Eq: ("==", "!="), ast.NotEq: ("!=", "=="), ast.Is: ("is", "is not"), ast.IsNot: ("is not", "is"),
    ast.In: ("in", "not in"), ast.NotIn: ("not in", "in"), ast.Lt: ("<", ">"), ast.Gt: (">", "<"),
    ast.And: ("and", "or"), ast.Or: ("or", "and"),
}  # fmt: skip
_TABLES: dict[Kind, dict[type[ast.AST], tuple[str, str]]] = {
    "operator": _OTHER_OPERATOR,
    "bound": _OTHER_BOUND,
    "condition": _OTHER_CONDITION,
}
_DROPPABLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.Delete, ast.Return, ast.Raise, ast.Break, ast.Continue)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Mutation:
    """`new` in place of the characters from `start` to `end` of a file's text."""

    kind: Kind
    line: int
    start: int
    end: int
    new: str

    def applied(self, text: str) -> str:
        return text[: self.start] + self.new + text[self.end :]


def mutations(function: Definition) -> list[Mutation]:
    """Those in the function's own body. A nested function has its own."""
    finder = _Finder(function.lines)
    found = list(finder.dropped(function.node))
    for statement in function.node.body:
        for node in _own_nodes(statement):
            found += [*finder.changed(node), *finder.dropped(node)]
    return found


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    # Before Python 3.12, the places of an f-string's parts are not reliable.
    if isinstance(node, (*_SCOPES, ast.JoinedStr)):
        return
    yield node
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and name != "annotation":
                yield from _own_nodes(child)


class _Finder:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._text = "".join(lines)
        self._line_starts = [0, *accumulate(map(len, lines))]

    def changed(self, node: ast.AST) -> Iterator[Mutation]:
        match node:
            case ast.BinOp(left, operator, right) | ast.AugAssign(left, operator, right):
                yield from self._between(left, operator, right)
            case ast.BoolOp(operator, [left, right, *_]):
                yield from self._between(left, operator, right)
            case ast.Compare(first, operators, rest):
                for operator_, (left, right) in zip(operators, pairwise([first, *rest]), strict=True):
                    yield from self._between(left, operator_, right)
            case ast.UnaryOp(ast.Not()):
                start = self._start(node)
                rest_of_it = self._source(node).removeprefix("not").lstrip(" ")
                yield Mutation("condition", node.lineno, start, self._end(node), rest_of_it)
            case ast.If(test) | ast.While(test) | ast.IfExp(test):
                if isinstance(test, ast.Name | ast.Attribute | ast.Call | ast.Subscript):
                    yield self._replacing("condition", test, f"not {self._source(test)}")
            case ast.Constant(bool(value)):
                yield self._replacing("condition", node, str(not value))
            case ast.Constant(int(value)):
                for other in (value + 1, value - 1) if value else (1,):
                    yield self._replacing("bound", node, str(other))
            case ast.Call(args=arguments):
                for left, right in pairwise(arguments):
                    yield from self._swapped(left, right)

    def dropped(self, node: ast.AST) -> Iterator[Mutation]:
        """A statement that has its lines to itself, and leaves another in its block."""
        for name in ("body", "orelse", "finalbody"):
            block = getattr(node, name, None)
            statements = [part for part in block if not _is_text(part)] if isinstance(block, list) else []
            for statement in statements if len(statements) > 1 else ():
                start = self._line_starts[statement.lineno - 1]
                end = self._line_starts[span(statement)[-1]]
                around = self._text[start : self._start(statement)] + self._text[self._end(statement) : end]
                if isinstance(statement, _DROPPABLE) and around.strip()[:1] in ("", "#"):
                    yield Mutation("statement", statement.lineno, start, end, "")

    def _between(self, left: ast.expr, operator: ast.AST, right: ast.expr) -> Iterator[Mutation]:
        start = self._end(left)
        gap = re.sub("#.*", lambda comment: " " * len(comment[0]), self._text[start : self._start(right)])
        for kind, table in _TABLES.items():
            old, new = table.get(type(operator), ("", ""))
            if old and old in gap:
                at = start + gap.index(old)
                line = span(left)[-1] + gap.count("\n", 0, gap.index(old))
                yield Mutation(kind, line, at, at + len(old), new)

    def _swapped(self, left: ast.expr, right: ast.expr) -> Iterator[Mutation]:
        if (
            isinstance(left, ast.Starred)
            or isinstance(right, ast.Starred)
            or ast.dump(left) == ast.dump(right)
        ):
            return
        between = self._text[self._end(left) : self._start(right)]
        new = self._source(right) + between + self._source(left)
        yield Mutation("arguments", left.lineno, self._start(left), self._end(right), new)

    def _replacing(self, kind: Kind, node: ast.expr, new: str) -> Mutation:
        return Mutation(kind, node.lineno, self._start(node), self._end(node), new)

    def _source(self, node: ast.expr) -> str:
        return self._text[self._start(node) : self._end(node)]

    def _start(self, node: ast.expr | ast.stmt) -> int:
        return self._offset(node.lineno, node.col_offset)

    def _end(self, node: ast.expr | ast.stmt) -> int:
        return self._offset(span(node)[-1], node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        """The tree counts columns in bytes of UTF-8."""
        return self._line_starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
