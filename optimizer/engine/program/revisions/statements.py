"""Which of a module's top-level statements a name needs, so that a metric can be told from the rest."""

import ast
import copy
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from optimizer.engine.program.targets.python.modules import Definition, Module


@dataclass(frozen=True)
class Statement:
    """One `import a, b` is two of these."""

    form: str
    """Its tree, which no comment or line break changes."""
    text: str = field(compare=False)
    """As it was written. `ast.unparse` may use syntax that the application's Python lacks."""
    defines: frozenset[str]
    """The module's variables that it sets, or changes in place."""
    uses: frozenset[str]


def statements(file: str, data: bytes) -> list[Statement]:
    """All but `if __name__ == "__main__":`, which no rollout runs."""
    module = Module(file, data)
    defined: dict[ast.AST, set[str]] = {node: set() for node in module.tree.body}
    variables = set()
    for (scope, name), bindings in module.bindings.items():
        for binding in bindings if scope is module.tree else ():
            *_, outermost, _ = binding, *module.ancestors(binding)
            defined[outermost].add(name)
            if not isinstance(binding, ast.alias):
                variables.add(name)
    found: list[Statement] = []
    for node in module.tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            found += _imports(node)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
            names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
            uses = {name.id for name in names if module.home(name.id, name) is module.tree}
            defines = defined[node] | (_changed_in_place(node) & variables)
            found.append(Statement(ast.dump(node), _text(module, node), frozenset(defines), frozenset(uses)))
    return found


def needed_by(names: Collection[str], among: list[Statement]) -> list[Statement]:
    """The statements that define these names, and all that those use, in their order."""
    wanted = set(names)
    while True:
        found = [statement for statement in among if statement.defines & wanted]
        used = {name for statement in found for name in statement.uses}
        if used <= wanted:
            return found
        wanted |= used


def without(names: Collection[str], among: list[Statement]) -> list[Statement]:
    """The module less these names, and less what nothing else in it needs."""
    theirs = needed_by(names, among)
    others = [statement for statement in among if statement not in theirs or "main" in statement.defines]
    still_needed = needed_by({name for statement in others for name in statement.uses}, among)
    return [statement for statement in among if statement in others or statement in still_needed]


def as_module(parts: Iterable[Statement]) -> bytes:
    futures_first = sorted(parts, key=lambda statement: not statement.text.startswith("from __future__"))
    return "".join(f"{statement.text}\n" for statement in futures_first).encode()


def _text(module: Module, statement: ast.stmt) -> str:
    start, end = module.span(statement)
    if isinstance(statement, Definition) and statement.decorator_list:
        start = module.data.rindex(b"@", 0, module.span(statement.decorator_list[0])[0])
    return module.data[start:end].decode(module.encoding)


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[Statement]:
    for alias in node.names:
        single = copy.copy(node)
        single.names = [alias]
        name = alias.asname or alias.name.partition(".")[0]
        yield Statement(ast.dump(single), ast.unparse(single), frozenset([name]), frozenset())


def _changed_in_place(statement: ast.stmt) -> set[str]:
    """`weights`, for `weights["tone"] = 2` and for `weights.update(tone=2)`."""
    match statement:
        case ast.Assign([place]) | ast.AugAssign(place) | ast.Expr(ast.Call(ast.Attribute(place))):
            while isinstance(place, ast.Attribute | ast.Subscript):
                place = place.value
            return {place.id} if isinstance(place, ast.Name) else set()
    return set()
