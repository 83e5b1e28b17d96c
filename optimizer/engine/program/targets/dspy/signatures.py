"""Makes a target of each DSPy signature's instructions, even those that the source does not spell yet."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from optimizer.core.values import Target
from optimizer.engine.program.targets.dspy.predictors import Expression, Walk
from optimizer.engine.program.targets.python.imports import last_name
from optimizer.engine.program.targets.python.markers import Marked
from optimizer.engine.program.targets.python.modules import Function, Module
from optimizer.engine.program.targets.python.sites import Edit, Site, instructions

_KEEP_INSTRUCTIONS = ("append", "prepend", "insert", "delete", "with_updated_fields")
_KEEP_FIELDS = ("with_instructions", *_KEEP_INSTRUCTIONS)
_MAKERS = ("Signature", "make_signature")
Found = tuple[Module, int, str, Site]
"""A file, a line, the instructions that DSPy uses now, and where to write new ones."""


def read_module(walk: Walk, marked: Expression, name: str) -> Iterator[Marked]:
    """A target for the signature of each predictor in a marked module."""
    predictors = walk.predictors(marked)
    if not predictors:
        raise marked.module.error(
            marked.node,
            "no predictor was found in this DSPy module. Build each in the program's own source, "
            "as in self.answer = dspy.Predict(MySignature).",
        )
    for predictor, signature in ((p, each) for p in predictors for each in walk.alternatives(p.signature)):
        if found := _instructions(walk, signature, predictor.signature):
            module, line, value, site = found
            inputs, outputs = _fields(walk, signature)
            shape = f" ({', '.join(inputs)} -> {', '.join(outputs)})" if outputs else ""
            role = f"instructions of a DSPy signature{shape}"
            target = Target(".".join([name, *predictor.path]), "text", value, module.file, line, role=role)
            yield Marked(target, replace(site, docstring=True), guessed=True)


def _instructions(walk: Walk, signature: Expression, use: Expression) -> Found | None:
    """None where the user has marked the instructions directly, so that they are a target already."""
    module, node = signature.module, signature.node
    match node:
        case ast.ClassDef() if any(walk.dspy_name(each) == "Signature" for each in walk.lineage(signature)):
            if written := _docstring(module, node):
                return _literal(walk, signature.at(written), use)
            return module, node.lineno, _inherited(walk, signature), _new_docstring(module, node)
        case ast.Constant(value=str(text)) if "->" in text:
            start, end = module.span(node)
            maker, needs = _signature_maker(walk, module, node)
            opening = (start, start, f"{maker}(".encode(module.encoding))
            site = _insertion(module, node.lineno, end, before=", ", after=")", needs=(opening, *needs))
            return module, node.lineno, _default(walk, signature), site
        case ast.Call(func=ast.Attribute(attr="with_instructions"), args=[written]):
            return _literal(walk, signature.at(written), use)
        case ast.Call(func=ast.Attribute(attr=method, value=inner)) if method in _KEEP_INSTRUCTIONS:
            return _instructions(walk, walk.value(signature.at(inner)), use)
        case ast.Call(func=function) if walk.dspy_name(signature.at(function)) in _MAKERS:
            named = (each.value for each in node.keywords if each.arg == "instructions")
            if written := next(iter([*node.args[1:], *named]), None):
                return _literal(walk, signature.at(written), use)
            _, end = module.span(node)
            site = _insertion(module, node.lineno, end, before=".with_instructions(", after=")")
            return module, node.lineno, _default(walk, signature), site
    raise use.module.error(
        use.node,
        f"the signature {ast.unparse(use.node)[:60]} cannot be traced without running the program. "
        'Name a dspy.Signature class of the program\'s own, or write a string such as "text -> label".',
    )


def _literal(walk: Walk, written: Expression, use: Expression) -> Found | None:
    written = walk.value(written)
    module, node = written.module, written.node
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return module, node.lineno, instructions(node.value), Site.of(module, node)
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    if any(walk.project.is_ours(module, each.func, "optimize") for each in calls):
        return None
    raise module.error(
        node,
        f"the instructions of the predictor in {use.module.place(use.node)} are computed. "
        'Write them as one plain string, or mark the part to search over: optimize(f"...").',
    )


def _docstring(module: Module, cls: ast.ClassDef) -> ast.expr | None:
    if assigned := module.bindings.get((cls, "__doc__")):
        return module.assigned(assigned[-1])
    match cls.body[0]:
        case ast.Expr(value=ast.Constant(value=str()) as written):
            return written
    return None


def _inherited(walk: Walk, signature: Expression) -> str:
    classes = [each for each in walk.lineage(signature) if isinstance(each.node, ast.ClassDef)]
    written = (ast.get_docstring(each.node) for each in classes if isinstance(each.node, ast.ClassDef))
    return instructions(next(filter(None, written), None) or _default(walk, classes[-1]))


def _default(walk: Walk, signature: Expression) -> str:
    """What DSPy tells the model when a signature has no instructions."""
    inputs, outputs = (", ".join(f"`{name}`" for name in names) for names in _fields(walk, signature))
    return f"Given the fields {inputs}, produce the fields {outputs}."


def _fields(walk: Walk, signature: Expression) -> tuple[list[str], list[str]]:
    """The names of a signature's inputs and of its outputs, as far as the source shows them."""
    declared: list[tuple[str, ast.AST]] = []
    match signature.node:
        case ast.Constant(value=str(text)):
            before, _, after = text.partition("->")
            try:
                return _parameters(before), _parameters(after)
            except SyntaxError:
                raise signature.module.error(
                    signature.node,
                    'this is not a DSPy signature. Write it as in "question, context -> answer".',
                ) from None
        case ast.Call(func=ast.Attribute(value=inner, attr=name)) if name in _KEEP_FIELDS:
            return _fields(walk, walk.value(signature.at(inner)))
        case ast.Call(args=[first, *_]):
            return _fields(walk, walk.value(signature.at(first)))
        case ast.Dict(keys=keys, values=values):
            declared = [
                (str(k.value), v) for k, v in zip(keys, values, strict=True) if isinstance(k, ast.Constant)
            ]
        case ast.ClassDef():
            for cls in reversed(walk.lineage(signature)):
                for statement in getattr(cls.node, "body", ()):
                    match statement:
                        case ast.Assign(targets=[variable, *_]) | ast.AnnAssign(target=variable):
                            declared.append((last_name(variable), statement))
    kinds = {name: {last_name(each) for each in ast.walk(node)} for name, node in declared}
    return [n for n in kinds if "InputField" in kinds[n]], [n for n in kinds if "OutputField" in kinds[n]]


def _parameters(text: str) -> list[str]:
    return [each.arg for each in ast.walk(ast.parse(f"def f({text}): ...")) if isinstance(each, ast.arg)]


def _insertion(
    module: Module, line: int, at: int, *, before: str = "", after: str = "", needs: tuple[Edit, ...] = ()
) -> Site:
    indent = module.indent(line) + "    "
    return Site(
        at, at, module.encoding, module.newline(line), indent, before=before, after=after, needs=needs
    )


def _new_docstring(module: Module, cls: ast.ClassDef) -> Site:
    line, at = _beginning(module, cls.body[0])
    indent = module.indent(line)
    on_own_line = at == module.offset(line, 0) + len(indent)
    site = _insertion(module, line, at, after=f"\n\n{indent}" if on_own_line else "; ")
    return replace(site, indent=indent, quote='"""')


def _beginning(module: Module, statement: ast.stmt) -> tuple[int, int]:
    """A statement's first line and byte, its decorators included."""
    if isinstance(statement, ast.ClassDef | Function) and statement.decorator_list:
        first = statement.decorator_list[0]
        return first.lineno, module.data.rindex(b"@", 0, module.span(first)[0])
    return statement.lineno, module.span(statement)[0]


def _signature_maker(walk: Walk, module: Module, node: ast.expr) -> tuple[str, tuple[Edit, ...]]:
    """How this file can say `dspy.Signature`, and the import to add if it cannot yet."""
    for alias in (each for each in module.nodes if isinstance(each, ast.alias)):
        name = alias.asname or alias.name
        if module.binding(name, node) is alias and alias.lineno < node.lineno:
            match module.parent[alias], alias.name:
                case ast.Import(), "dspy":
                    return f"{name}.Signature", ()
                case ast.ImportFrom(module="dspy"), "Signature":
                    return name, ()
    first = next(
        each
        for each in module.tree.body[ast.get_docstring(module.tree) is not None :]
        if getattr(each, "module", None) != "__future__"
    )
    line, at = _beginning(module, first)
    return "dspy.Signature", ((at, at, f"import dspy{module.newline(line)}".encode()),)
