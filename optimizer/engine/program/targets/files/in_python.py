"""One string in a Python file, by the variable that holds it."""

import ast
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from optimizer.engine.program.targets.files.keys import BadKey, Entry, lookup, not_text
from optimizer.engine.program.targets.python.imports import last_name
from optimizer.engine.program.targets.python.modules import Definition, Module
from optimizer.engine.program.targets.python.uses import is_langchain_template

_HOLDERS = ("dedent", "cleandoc", "Template", "from_string", "Field", "field", "optimize")
"""Functions whose result stands for the one text that they are given."""
_TEXT_KEYWORDS = ("default", "template", "source")


def find(module: Module, key: str) -> ast.expr:
    """The literal of `PROMPT`, `Agent.PROMPT`, `function.prompt` or `PROMPTS.greeting`."""
    named = [
        entry
        for entry in entries(module, module.tree)
        if literal(entry.value) or not _children(module, entry.value)
    ]
    value = lookup(named, key).value
    if found := literal(value):
        return found
    if isinstance(value, ast.Constant):
        raise not_text(key, ast.unparse(value))
    shown = textwrap.shorten(ast.unparse(value), 60, placeholder="...")
    raise BadKey(
        f'computes "{key}" in line {value.lineno}, as {shown}. Name a variable that holds one string, or the '
        "file that the text is read from."
    )


def entries(module: Module, node: ast.AST, path: tuple[str | int, ...] = ()) -> Iterator[Entry]:
    """Each expression that a key leads to."""
    for name, child in _children(module, node):
        yield Entry((*path, name), child)
        yield from entries(module, child, (*path, name))


def literal(node: ast.AST) -> ast.expr | None:
    """The string that an expression is, or that it only trims or makes a template of."""
    match node:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return node
        case ast.Call(func=ast.Attribute(value=text, attr="strip" | "lstrip" | "rstrip" | "format")):
            return literal(text)
        case ast.Call() if last_name(node.func) in _HOLDERS or is_langchain_template(node):
            named = [keyword.value for keyword in node.keywords if keyword.arg in _TEXT_KEYWORDS]
            given = [*node.args, *named]
            return literal(given[0]) if given else None
    return None


def _children(module: Module, node: Any) -> Sequence[tuple[str | int, Any]]:
    match node:
        case ast.Module() | ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
            return _variables(module, node)
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return [(str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant)]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(enumerate(items))
        case ast.Call(args=arguments, keywords=keywords):
            listed = _children(module, arguments[0]) if arguments else []
            return [*listed, *((keyword.arg, keyword.value) for keyword in keywords if keyword.arg)]
    return []


def _variables(module: Module, scope: ast.AST) -> list[tuple[str, ast.AST]]:
    found: list[tuple[str, ast.AST]] = []
    for (home, name), bindings in module.bindings.items():
        for binding in bindings if home is scope else ():
            if value := binding if isinstance(binding, Definition) else module.assigned(binding):
                found.append((name, value))
    return found
