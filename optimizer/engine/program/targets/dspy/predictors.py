"""Finds the predictors of a marked DSPy module by following its source, and the signature of each."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from optimizer.engine.program.targets.python.imports import Local, Project, last_name
from optimizer.engine.program.targets.python.modules import Function, Module
from optimizer.engine.program.targets.python.uses import arguments, key_of, receivers

_PREDICTORS = (
    "Predict", "ChainOfThought", "ReAct", "ReActV2", "ProgramOfThought", "CodeAct", "RLM",
    "MultiChainComparison",
)  # fmt: skip


@dataclass(frozen=True)
class Expression:
    """A node, with the arguments that the functions around it were called with."""

    module: Module
    node: ast.AST
    arguments: Mapping[ast.AST, "Expression"] = field(default_factory=dict)

    @property
    def key(self) -> object:
        return self.node, tuple((parameter, each.key) for parameter, each in self.arguments.items())

    def at(self, node: ast.AST) -> "Expression":
        return Expression(self.module, node, self.arguments)


@dataclass(frozen=True)
class Predictor:
    path: tuple[str, ...]
    """The attributes that lead to it from the marked module."""
    signature: Expression


class Walk:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._open: set[ast.AST] = set()
        self._seen: set[object] = set()

    def dspy_name(self, of: Expression) -> str:
        """`Predict` for `dspy.Predict`, however it was imported, and "" for what is not DSPy's."""
        found = self.project.origin(of.module, of.node)
        return found.rpartition(".")[2] if isinstance(found, str) and found.startswith("dspy.") else ""

    def value(self, of: Expression) -> Expression:
        """Look through variables, parameters and `self.` attributes to what was written."""
        for _ in range(20):
            found = self.project.resolve(of.module, of.node) or _own_attribute(of)
            if not isinstance(found, Local):
                break
            if found.node in of.arguments:
                of = of.arguments[found.node]
            elif isinstance(found.node, ast.ClassDef | Function):
                return Expression(found.module, found.node, of.arguments)
            elif assigned := found.module.assigned(found.node):
                of = Expression(found.module, assigned, of.arguments)
            else:
                break
        return of

    def lineage(self, cls: Expression) -> list[Expression]:
        """A class of the program's own and its bases, nearest first."""
        found = [cls]
        for each in found:
            bases = each.node.bases if isinstance(each.node, ast.ClassDef) else []
            known = [one.node for one in found]
            found += [
                base for base in (self.value(each.at(node)) for node in bases) if base.node not in known
            ]
        return found

    def is_module(self, of: Expression) -> bool:
        return any(self.dspy_name(each) in ("Module", *_PREDICTORS) for each in self.lineage(of))

    def predictors(self, of: Expression) -> list[Predictor]:
        self._seen.clear()
        return list(self._visit(of, ()))

    def alternatives(self, of: Expression) -> list[Expression]:
        """Each value that an expression can take: one, or several in a loop or a conditional."""
        of = self.value(of)
        nodes: list[Expression] = []
        if isinstance(of.node, ast.IfExp):
            nodes = [of.at(of.node.body), of.at(of.node.orelse)]
        elif isinstance(variable := self.project.resolve(of.module, of.node), Local):
            loop = variable.module.parent[variable.node]
            if isinstance(loop, ast.For | ast.comprehension):
                items = self.value(of.at(loop.iter))
                nodes = [items.at(each) for each in getattr(items.node, "elts", ())]
        return [self.value(each) for each in nodes] or [of]

    def _visit(self, of: Expression, path: tuple[str, ...]) -> Iterator[Predictor]:
        node = of.node
        if node in self._open or of.key in self._seen:
            return
        self._seen.add(of.key)
        self._open.add(node)
        if isinstance(node, ast.ClassDef):
            yield from self._built(of, None, path)
        elif isinstance(node, ast.Call):
            yield from self._called(of, node, path)
        elif isinstance(node, ast.Name | ast.Attribute) and (value := self.value(of)).node is not node:
            if not isinstance(value.node, ast.ClassDef | Function):
                yield from self._visit(value, path)
        else:
            yield from self._inside(of, path)
        self._open.remove(node)

    def _inside(self, of: Expression, path: tuple[str, ...]) -> Iterator[Predictor]:
        for child in ast.iter_child_nodes(of.node):
            if isinstance(child, ast.ClassDef) or isinstance(getattr(child, "ctx", None), ast.Store):
                continue
            step = []
            if isinstance(child, ast.expr):
                step = [last_name(each) for each in receivers(of.module, child)[:1] if last_name(each)]
                if isinstance(of.node, ast.Dict) and isinstance(key := key_of(of.node, child), str):
                    step = [key]
            yield from self._visit(of.at(child), (*path, *step))

    def _called(self, of: Expression, call: ast.Call, path: tuple[str, ...]) -> Iterator[Predictor]:
        callee = self.value(of.at(call.func))
        lineage = self.lineage(callee)
        is_predictor = any(self.dspy_name(each) in _PREDICTORS for each in lineage)
        if is_predictor and not any(_method(each.node, "__init__") for each in lineage):
            yield Predictor(path, _signature(of, call))
        elif isinstance(callee.node, ast.ClassDef) and self.is_module(callee):
            yield from self._built(callee, of, path)
        elif isinstance(callee.node, Function) and self._may_build(callee):
            given = _given(callee.module, callee.node, of, skip=0)
            yield from self._inside(Expression(callee.module, callee.node, given), path)
        yield from self._inside(of, path)

    def _may_build(self, function: Expression) -> bool:
        """Keeps the walk out of the program's other code: a factory builds a predictor or a module."""
        calls = (function.at(each.func) for each in ast.walk(function.node) if isinstance(each, ast.Call))
        return any(self.is_module(self.value(each)) for each in calls)

    def _built(self, cls: Expression, call: Expression | None, path: tuple[str, ...]) -> Iterator[Predictor]:
        """Go up the bases, passing each `__init__` the arguments that the one below gives it."""
        for each in self.lineage(cls):
            if self.dspy_name(each) in _PREDICTORS and call and isinstance(call.node, ast.Call):
                yield Predictor(path, _signature(call, call.node))
            if not isinstance(each.node, ast.ClassDef):
                continue
            if init := _method(each.node, "__init__"):
                each = Expression(each.module, each.node, _given(each.module, init, call, skip=1))
                upward = (
                    n for n in ast.walk(init) if isinstance(n, ast.Call) and last_name(n.func) == "__init__"
                )
                # `super().__init__(*args, **kwargs)` passes on what it was given.
                call = next((each.at(n) for n in upward if not _only_forwards(n)), call)
            # `__init__` goes first, so that a predictor is named for its attribute and not for a use of it.
            for statement in [*filter(None, [init]), *getattr(each.node, "body", ())]:
                yield from self._visit(each.at(statement), path)


def _method(cls: ast.AST, name: str) -> Function | None:
    body = cls.body if isinstance(cls, ast.ClassDef) else []
    return next((each for each in body if isinstance(each, Function) and each.name == name), None)


def _only_forwards(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Starred) for each in call.args)


def _signature(of: Expression, call: ast.Call) -> Expression:
    named = (each.value for each in call.keywords if each.arg == "signature")
    return of.at(next(iter([*call.args, *named]), call))


def _given(
    module: Module, function: Function, call: Expression | None, *, skip: int
) -> dict[ast.AST, Expression]:
    """What each parameter holds in this call."""
    args = function.args
    given: dict[ast.AST, Expression] = {}
    for default in filter(None, [*args.defaults, *args.kw_defaults]):
        given |= dict.fromkeys(receivers(module, default), Expression(module, default))
    if call and isinstance(call.node, ast.Call):
        passed = arguments(function, call.node, skip=skip)
        given |= {parameter: call.at(argument) for parameter, argument in passed.items()}
    return given


def _own_attribute(of: Expression) -> Local | None:
    """Where the class around `self.name` binds that attribute."""
    match of.node:
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            for cls in (each for each in of.module.ancestors(of.node) if isinstance(each, ast.ClassDef)):
                named = (
                    node for node in ast.walk(cls) if isinstance(node, ast.Attribute) and node.attr == name
                )
                stores = [node for node in named if isinstance(node.ctx, ast.Store)]
                found = [*stores, *of.module.bindings.get((cls, name), ())]
                return Local(of.module, found[0]) if found else None
    return None
