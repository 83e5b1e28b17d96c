"""The functions in a Python file's text, and how one is replaced by what a model wrote.

Every other byte of the file stays, line ends included.
"""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from optimizer.harness.tool import ToolError

Node = ast.FunctionDef | ast.AsyncFunctionDef

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MOST_NAMED = 30


class BadCode(ToolError):
    """Code cannot be used. The message is written for the model that wrote it."""


def lines_of(text: str) -> list[str]:
    """With their ends, and counted as Python counts them: a form feed starts no line."""
    return _LINE.findall(text)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def parse(text: str, *, compiled: bool = True) -> ast.Module:
    """It is compiled too, since the parser lets a stray `break` or `return` pass."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.removeprefix("\ufeff"))
            if compiled:
                compile(tree, "", "exec", dont_inherit=True)
    except SyntaxError as error:
        shown = f": {error.text.strip()}" if error.text else ""
        raise BadCode(f"That is not valid Python ({error.msg}{shown}).") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadCode(f"That is not valid Python ({error}).") from None
    return tree


def span(node: ast.stmt | ast.expr) -> range:
    """The numbers of its lines, decorators included."""
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)


@dataclass(frozen=True)
class Definition:
    """One function of a text."""

    name: str
    """With the classes and functions around it, as in `Cache.get`. A second of one name is `Cache.get#2`."""
    node: Node
    lines: list[str]
    """All the lines of the text."""

    @property
    def indent(self) -> str:
        return indentation(self.lines[self.node.lineno - 1])

    @property
    def opening(self) -> str:
        """How its def line begins."""
        keyword = "async def" if isinstance(self.node, ast.AsyncFunctionDef) else "def"
        return f"{keyword} {self.node.name}"

    @cached_property
    def docstring_lines(self) -> range:
        """Empty unless the docstring has lines of its own."""
        first, *rest = self.node.body
        if ast.get_docstring(self.node) is None or not rest or rest[0].lineno in span(first):
            return range(0)
        return span(first) if self._starts_its_line(first) else range(0)

    def code(self, *, docstring: bool = True) -> str:
        """Its text, moved to the left margin."""
        left_out = range(0) if docstring else self.docstring_lines
        return "".join(self.moved(number, "", "\n") for number in span(self.node) if number not in left_out)

    def moved(self, number: int, indent: str, end: str) -> str:
        """One of its lines under another indentation. What lies inside a string stays where it is."""
        line = self.lines[number - 1].rstrip("\r\n").removeprefix("\ufeff")
        if line.strip() and line.startswith(self.indent) and number not in self._inside_strings:
            line = indent + line.removeprefix(self.indent)
        return line + end

    @cached_property
    def _inside_strings(self) -> set[int]:
        strings = (node for node in ast.walk(self.node) if isinstance(node, ast.Constant | ast.JoinedStr))
        return {number for node in strings for number in span(node)[1:]} - set(self.docstring_lines)

    def _starts_its_line(self, statement: ast.stmt) -> bool:
        return len(indentation(self.lines[statement.lineno - 1])) == statement.col_offset

    @property
    def docstring_place(self) -> int | None:
        """The line before which a docstring can go."""
        first = self.node.body[0]
        if not self._starts_its_line(first):
            return None
        number = span(first).start
        while self.lines[number - 2].strip()[:1] in ("", "#"):
            number -= 1
        return number


def definitions(text: str) -> list[Definition]:
    lines = lines_of(text)
    seen: Counter[str] = Counter()
    found = []
    for name, node in _functions(parse(text), ""):
        seen[name] += 1
        found.append(Definition(name if seen[name] == 1 else f"{name}#{seen[name]}", node, lines))
    return found


def _functions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, Node]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Node):
            yield prefix + node.name, node
        if isinstance(node, Node | ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _functions(node, prefix)


def find(text: str, name: str) -> Definition:
    """The function of that name, or the only one whose name ends so."""
    everything = definitions(text)
    named = [found for found in everything if found.name == name]
    named = named or [found for found in everything if found.name.endswith(f".{name}")]
    if len(named) == 1:
        return named[0]
    names = ", ".join(found.name for found in (named or everything)[:_MOST_NAMED]) or "none"
    problem = "Several functions are" if named else "No function is"
    raise BadCode(f'{problem} named "{name}" there. Choose from: {names}.')


def with_function(text: str, name: str, code: str, *, same_docstring: bool = False) -> str:
    """`text`, with the function `name` as `code` defines it.

    The decorators and the docstring stay unless `code` has its own. Imports and helpers that `code` brings
    are added if the function needs them.
    """
    old = find(text, name)
    new = _written(code, old.node.name)
    end = _line_end(old.lines)
    keeps_docstring = same_docstring or ast.get_docstring(new.node) is None
    decorators = range(span(old.node).start, old.node.lineno)
    lines = [] if new.node.decorator_list else [old.lines[number - 1] for number in decorators]
    for number in span(new.node):
        if keeps_docstring and number == new.docstring_place:
            lines += _docstring(old, old.indent + _body_indent(new), end)
        if not (keeps_docstring and number in new.docstring_lines):
            lines.append(new.moved(number, old.indent, end))
    replaced = _spliced(old.lines, span(old.node), lines)
    return _checked(_with_needs(replaced, old, new, end))


def with_functions(text: str, code: str) -> str:
    """`text`, with each of its functions that `code` defines otherwise. `code` may be the whole file.

    A model that copies a file drops imports and comments and adds trial calls, so only functions are taken.
    """
    written = definitions(code)
    names = Counter(new.node.name for new in written)
    outermost = (new for new in written if not any(new.name.startswith(f"{one.name}.") for one in written))
    for new in outermost:
        with suppress(BadCode):  # A new helper, which comes with the function that needs it.
            own = code if names[new.node.name] == 1 else new.code()
            changed = with_function(text, new.name, own, same_docstring=True)
            text = text if meaning(changed) == meaning(text) else changed
    return text


def with_line(text: str, number: int, code: str) -> str:
    """`text`, with `code` in place of one line. Neighbours that `code` only repeats are not doubled."""
    lines = lines_of(text)
    written = [line for line in code.splitlines() if line.strip()]
    before = [line.strip() for line in lines[: number - 1] if line.strip()]
    after = [line.strip() for line in lines[number:] if line.strip()]
    if len(written) > 1 and [written[0].strip()] == before[-1:]:
        del written[0]
    for count in reversed(range(1, len(written))):
        if [line.strip() for line in written[-count:]] == after[:count]:
            del written[-count:]
            break
    if not written:
        raise BadCode("There is no code in that.")
    margin = indentation(written[0])
    indent = indentation(lines[number - 1])
    moved = [indent + line.removeprefix(margin) + _line_end(lines) for line in written]
    return _checked(_spliced(lines, range(number, number + 1), moved))


def _written(code: str, name: str) -> Definition:
    """The last function of that name in a model's code, which may be indented or inside its class."""
    code = code.strip("\r\n") + "\n"
    if indentation(code):
        code = f"if True:\n{code}"
    tree = parse(code, compiled=False)  # Alone, a nested function's `nonlocal` would not compile.
    nodes = [node for _, node in _functions(tree, "") if node.name == name]
    if not nodes:
        raise BadCode(f"That code does not define {name}. Write the whole function, from its def line.")
    return Definition(name, nodes[-1], lines_of(code))


def _body_indent(function: Definition) -> str:
    return indentation(function.lines[function.node.body[0].lineno - 1]).removeprefix(function.indent)


def _docstring(function: Definition, indent: str, end: str) -> list[str]:
    lines = [function.lines[number - 1] for number in function.docstring_lines]
    return [indent + lines[0].lstrip(" \t").rstrip("\r\n") + end, *lines[1:]] if lines else []


def _with_needs(text: str, old: Definition, new: Definition, end: str) -> str:
    """Imports go with the first that the file has. Helpers go before the function, or its class."""
    statements = parse(text).body
    known = {name for statement in statements for name in _bound(statement)} | {new.node.name}
    brought = _needed(new.node, ast.parse("".join(new.lines)).body, known)
    if not brought:
        return text
    holder = next(statement for statement in statements if span(statement)[-1] >= span(old.node).start)
    imports = [part for part in statements if _is_import(part) and part.lineno < holder.lineno]
    lines = lines_of(text)
    for statement in sorted(reversed(brought), key=_is_import):
        added = [new.lines[number - 1].rstrip("\r\n") + end for number in span(statement)]
        if _is_import(statement) and imports:
            lines[span(imports[0])[-1] : span(imports[0])[-1]] = added
        else:
            at = span(holder).start - 1
            lines[at:at] = [*added, end, end]
    return "".join(lines)


def _needed(function: Node, offered: list[ast.stmt], known: set[str]) -> list[ast.stmt]:
    """The statements that bind the names which it uses, and those which they use in turn."""
    found: list[ast.stmt] = [function]
    for user in found:
        wanted = {node.id for node in ast.walk(user) if isinstance(node, ast.Name)} - known
        found += [part for part in offered if wanted & _bound(part) and part not in found]
    return [part for part in offered if part in found]


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    return {statement.name} if isinstance(statement, Node | ast.ClassDef) else set()


def _line_end(lines: list[str]) -> str:
    return lines[0][len(lines[0].rstrip("\r\n")) :] or "\n"


def _spliced(lines: list[str], numbers: range, new: list[str]) -> str:
    text = "".join([*lines[: numbers.start - 1], *new, *lines[numbers[-1] :]])
    mark = "\ufeff" if lines[0].startswith("\ufeff") else ""
    return mark + text.removeprefix("\ufeff")


def _checked(text: str) -> str:
    parse(text)
    return text


def meaning(text: str) -> str:
    """Equal for two texts that differ only in layout and comments."""
    return ast.dump(parse(text))
