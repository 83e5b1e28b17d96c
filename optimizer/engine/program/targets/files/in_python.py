"""One string in a Python file, by the names around it.

A key must find its string again after a rewrite, so it depends on where the string stands and not on what
it says. The exception is a key that stands for its only long string, which is therefore always written long.
"""

import ast
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from optimizer.core.values import Target
from optimizer.engine.program.targets import passages
from optimizer.engine.program.targets.files.keys import BadKey, Entry, dotted, lookup, not_text
from optimizer.engine.program.targets.python.imports import last_name
from optimizer.engine.program.targets.python.markers import as_used, literal_value
from optimizer.engine.program.targets.python.modules import Definition, Function, Module, position
from optimizer.engine.program.targets.python.sites import Site, has_words, instructions, is_long
from optimizer.engine.program.targets.python.uses import Use, is_langchain_template, key_of, receivers

_HOLDERS = ("dedent", "cleandoc", "Template", "from_string", "Field", "field", "optimize")
"""Functions whose result stands for the one text that they are given."""
_TEXT_KEYWORDS = ("default", "template", "source")
_MOST_LISTED = 40


@dataclass(frozen=True)
class PythonString:
    module: Module
    node: ast.expr
    path: str
    """The definitions, variables, keywords and indexes around it, from the outside in."""
    keys: Sequence[str]
    """Each key that means this string alone. The first is the plainest."""
    stays_long: bool = False

    @property
    def documented(self) -> ast.AST | None:
        """The function, class or module whose docstring this is."""
        statement = self.module.parent[self.node]
        owner = self.module.parent[statement]
        return owner if _is_docstring(owner, statement) else None

    @property
    def text(self) -> str:
        written: str = literal_value(self.module, self.node)
        return instructions(written) if self.documented else written

    def target(self, named: Target, use: Use, wording: str | None = None) -> Target:
        """A docstring is sent as it is, and libraries parse its list of parameters, which therefore stays."""
        target = replace(named, value=self.text if wording is None else wording, line=self.node.lineno)
        if not self.documented:
            return as_used(target, use, self.site.fields)
        role = "tool description" if isinstance(self.documented, Function) else "description of a schema"
        return replace(target, role=role, keep=tuple(filter(None, [passages.parameters(target.value)])))

    @property
    def site(self) -> Site:
        site = Site.of(self.module, self.node)
        return replace(site, docstring=self.documented is not None, stays_long=self.stays_long)


def strings(module: Module) -> list[PythonString]:
    """Every string that may be a text, in the file's order. Those with one path are numbered: `build#2`."""
    literals = (node for node in module.nodes if isinstance(node, ast.Constant | ast.JoinedStr))
    nodes = [node for node in literals if _whole(node) and _may_be_text(module, node)]
    located = [(node, *_locate(module, node)) for node in sorted(nodes, key=position)]
    claims = Counter(name for _, _, names in located for name in names)
    numbers: Counter[str] = Counter()
    found = []
    for node, path, names in located:
        numbers[path] += 1
        keys = [*(name for name in names if claims[name] == 1), f"{path}#{numbers[path]}"]
        found.append(PythonString(module, node, path, keys))
    return found


def texts(module: Module) -> Iterator[tuple[str, PythonString]]:
    """The strings of two words or more, each with the key that a person would write."""
    everything = strings(module)
    taken = {key for string in everything for key in string.keys}
    worded = [string for string in everything if has_words(string.text)]
    for string in worded:
        key = string.keys[0]
        if "#" in key and string.path and string.path not in taken:
            # Were a second string marked too, its rewrite could take the plain key from this one.
            inside = [
                other for other in _inside(worded, string.path) if not isinstance(other.documented, Function)
            ]
            key = string.path if inside == [string] else key
        yield key, string


def _inside(found: Sequence[PythonString], path: str) -> list[PythonString]:
    return [string for string in found if f"{string.path}.".startswith(f"{path}.")]


def find(module: Module, key: str) -> PythonString:
    everything, key = strings(module), dotted(key) if "[" in key else key
    if named := [string for string in everything if key in string.keys]:
        return named[0]
    inside = _inside(everything, key)
    if len(meant := _likeliest(inside)) == 1:
        return replace(meant[0], stays_long=True)
    if meant:
        worded = [string for string in inside if string in meant or has_words(string.text)]
        raise BadKey(f'has several strings in "{key}". Name one:{_listed(worded)}')
    if inside:
        raise BadKey(
            f'has no long string in "{key}". Name the file that the text is read from, or one of these:'
            + _listed(inside)
        )
    _refuse_computed(module, key)
    found: PythonString = lookup([Entry((string.keys[0],), string) for string in everything], key).value
    return found


def _likeliest(inside: Sequence[PythonString]) -> list[PythonString]:
    """A function's docstring is meant only if nothing else can be."""
    code = [string for string in inside if not isinstance(string.documented, Function)]
    long = [string for string in code if is_long(string.text) or len(string.site.quote) == 3]
    worded = [string for string in code if has_words(string.text)]
    return long or worded or [string for string in inside if string.documented]


def _listed(found: Sequence[PythonString]) -> str:
    return "".join(
        f'\n    key="{string.keys[0]}"  (line {string.node.lineno})  {string.text.strip()[:50]!r}'
        for string in found[:_MOST_LISTED]
    )


def _refuse_computed(module: Module, key: str) -> None:
    for node in module.nodes:
        is_value = isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store)
        if not is_value or _locate(module, node)[0] != key:
            continue
        shown = textwrap.shorten(ast.unparse(node), 60, placeholder="...")
        if isinstance(node, ast.Constant):
            raise not_text(key, shown)
        raise BadKey(
            f'computes "{key}" in line {position(node)[0]}, as {shown}. Name the place where the text is '
            "written, or the file that it is read from."
        )


def _may_be_text(module: Module, node: ast.expr) -> bool:
    """Not a key, a type or what is compared with, and no part of an f-string or of a marker's `File`."""
    parent = module.parent[node]
    is_key = node is getattr(parent, "slice", None) or node in getattr(parent, "keys", ())
    is_type = node in (getattr(parent, "annotation", None), getattr(parent, "returns", None))
    if is_key or is_type or isinstance(parent, ast.Compare | ast.MatchValue):
        return False
    return not any(
        isinstance(outer, ast.JoinedStr) or (isinstance(outer, ast.Call) and _is_file_marker(outer))
        for outer in module.ancestors(node)
    )


def _is_file_marker(call: ast.Call) -> bool:
    given = call.args[0] if call.args and last_name(call.func) == "optimize" else None
    return isinstance(given, ast.Call) and last_name(given.func) == "File"


def _locate(module: Module, node: ast.AST) -> tuple[str, list[str]]:
    """A node's path, and each beginning of it whose whole value is that string."""
    path: list[str] = []
    names = []
    for child in reversed([node, *module.ancestors(node)][:-1]):
        parent = module.parent[child]
        if (name := _name_in(module, parent, child)) is None:
            continue
        path.append(name)
        is_part = isinstance(parent, ast.AugAssign) or child is getattr(parent, "annotation", None)
        if _whole(child) is node and not is_part and not isinstance(parent, Definition):
            names.append(".".join(path))
    return ".".join(path), names


def _name_in(module: Module, parent: ast.AST, child: ast.AST) -> str | None:
    """What a node is called by the one around it."""
    if isinstance(child, ast.expr) and (variables := receivers(module, child)):
        return variables[0].arg if isinstance(variables[0], ast.arg) else last_name(variables[0])
    match parent:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return parent.name
        case ast.Expr() if _is_docstring(module.parent[parent], parent):
            return "__doc__"
        case ast.AugAssign():
            return last_name(parent.target) or None
        case ast.keyword() | ast.arg():
            return parent.arg
        case ast.Dict() if isinstance(child, ast.expr) and (key := key_of(parent, child)) is not None:
            return str(key)
        case ast.List() | ast.Tuple() if isinstance(child, ast.expr):
            return str(parent.elts.index(child))
    return None


def _is_docstring(owner: ast.AST, statement: ast.AST) -> bool:
    is_string = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_string and isinstance(owner, Definition | ast.Module) and statement is owner.body[0]


def _whole(node: ast.AST) -> ast.expr | None:
    """The string that an expression is, or that it only trims or makes a template of."""
    match node:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return node
        case ast.Call(func=ast.Attribute(value=text, attr="strip" | "lstrip" | "rstrip" | "format")):
            return _whole(text)
        case ast.Call() if last_name(node.func) in _HOLDERS or is_langchain_template(node):
            named = [keyword.value for keyword in node.keywords if keyword.arg in _TEXT_KEYWORDS]
            given = [*node.args, *named]
            return _whole(given[0]) if given else None
    return None
