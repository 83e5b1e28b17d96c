"""One parsed source file: its bytes, its tree, and which names each of its scopes binds."""

import ast
import io
import re
import sys
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import PurePosixPath

from optimizer.core.errors import UsageError

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
_SCOPES = Definition | ast.Lambda | ast.Module | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_BOM = b"\xef\xbb\xbf"


class UnknownSyntax(UsageError):
    """A mistake in a file, or syntax that came after the engine's own Python."""


class Module:
    def __init__(self, file: str, data: bytes, import_root: str = ".") -> None:
        """`file` and `import_root` lead from the project's root."""
        self.file, self.data, self.import_root = file, data, import_root
        parts = PurePosixPath(file).relative_to(import_root).with_suffix("").parts
        self.package = parts[:-1]
        self.name = ".".join(self.package if parts[-1] == "__init__" and self.package else parts)
        self.encoding, self.tree = _parse(file, data)
        self._lines = data.removeprefix(_BOM).splitlines(keepends=True)
        self._starts = list(accumulate(map(len, self._lines), initial=len(_BOM) * data.startswith(_BOM)))
        self.nodes = list(ast.walk(self.tree))
        self.parent = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._bind()

    def place(self, node: ast.AST) -> str:
        return f"{self.file}, line {getattr(node, 'lineno', 1)}"

    def error(self, node: ast.AST, message: str) -> UsageError:
        return UsageError(f"{self.place(node)}: {message}")

    def offset(self, line: int, column: int) -> int:
        """The tree counts columns in UTF-8 bytes, whatever the file's encoding is."""
        if self.encoding != "utf-8":
            before = self._lines[line - 1].decode(self.encoding).encode()[:column]
            column = len(before.decode().encode(self.encoding))
        return self._starts[line - 1] + column

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        end = self.offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self.offset(node.lineno, node.col_offset), end

    def text(self, node: ast.expr) -> str:
        start, end = self.span(node)
        return re.sub(r"\r\n?", "\n", self.data[start:end].decode(self.encoding))

    def indent(self, line: int) -> str:
        text = self._lines[line - 1].lstrip(b"\f")
        return text[: len(text) - len(text.lstrip(b" \t"))].decode()

    def newline(self, line: int) -> str:
        """The end of that line, or of the one before if it is the last and has none."""
        ends = (text[len(text.rstrip(b"\r\n")) :] for text in (self._lines[line - 1], self._lines[line - 2]))
        return next(filter(None, ends), b"\n").decode()

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def scopes(self, node: ast.AST) -> list[ast.AST]:
        """The scopes around a node, innermost first. Decorators, bases and defaults lie outside theirs."""
        found: list[ast.AST] = []
        child = node
        for each in self.ancestors(node):
            heading = isinstance(each, Definition) and not isinstance(child, ast.stmt)
            if isinstance(each, _SCOPES) and (not heading or isinstance(node, ast.arg)):
                found.append(each)
            child = each
        return found

    def home(self, name: str, node: ast.AST) -> ast.AST:
        """The scope whose variable `name` is, seen from `node`."""
        for depth, scope in enumerate(self.scopes(node)):
            if (scope, name) in self.bindings and not (depth and isinstance(scope, ast.ClassDef)):
                return scope
        return self.tree

    def binding(self, name: str, node: ast.AST | None = None) -> ast.AST | None:
        """What most plausibly bound `name` when `node` runs, or once the module is imported."""
        scope = self.home(name, node) if node else self.tree
        found = self.bindings.get((scope, name), [])
        # A fallback under `except ImportError` stands in for the real thing only where that is missing.
        found = [
            each for each in found if not any(isinstance(a, ast.ExceptHandler) for a in self.ancestors(each))
        ] or found
        if node and len(found) > 1 and self.scopes(node)[0] is scope:
            found = [each for each in found if position(each)[0] < position(node)[0]] or found[:1]
        return found[-1] if found else None

    def assigned(self, binding: ast.AST | None) -> ast.expr | None:
        """The expression that a plain assignment gave to this name or attribute."""
        statement = self.parent.get(binding) if binding else None
        return statement.value if isinstance(statement, ast.Assign | ast.AnnAssign | ast.NamedExpr) else None

    def _bind(self) -> None:
        outer = {
            (self.scopes(node)[0], name)
            for node in self.nodes
            if isinstance(node, ast.Global | ast.Nonlocal)
            for name in node.names
        }
        for node in self.nodes:
            if (name := _bound(node)) and (key := (self.scopes(node)[0], name)) not in outer:
                self.bindings[key].append(node)
        for found in self.bindings.values():
            found.sort(key=position)


def position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def _bound(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, Definition) else None


def _parse(file: str, data: bytes) -> tuple[str, ast.Module]:
    try:
        encoding = tokenize.detect_encoding(
            io.BytesIO(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")).readline
        )[0]
        text = data.decode(encoding)
    except (SyntaxError, UnicodeError, LookupError) as error:
        line = data.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise UsageError(
            f"{file}, line {line}: Python cannot decode this file ({error}). Save it as UTF-8."
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            return encoding.removesuffix("-sig"), ast.parse(text, file)
    except SyntaxError as error:
        quoted = f"\n    {error.text.strip()[:200]}" if error.text and error.text.strip() else ""
        minor = sys.version_info.minor
        raise UnknownSyntax(
            f"{file}, line {error.lineno or 1}: syntax error: {error.msg}.{quoted}\n"
            f"If that is a mistake, mend it. If the file needs a Python newer than 3.{minor}, with which "
            "optimize reads it, install optimize again on your project's version, as in: "
            f"uv tool install --force --python 3.{max(minor + 1, 13)} CLONE_OR_GIT_URL"
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{file}: Python cannot parse this file ({error}).") from None
