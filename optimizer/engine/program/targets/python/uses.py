"""Follows a marked value through the source, to see what it is for and how it is filled."""

import ast
from collections import defaultdict
from dataclasses import dataclass, field

from optimizer.engine.program.targets.python.imports import Local, Project, last_name
from optimizer.engine.program.targets.python.modules import Function, Module

_KEYWORD_ROLES = {
    "system": "system prompt",
    "system_prompt": "system prompt",
    "system_message": "system prompt",
    "system_instruction": "system prompt",
    "instructions": "system prompt",
    "prompt": "user message",
    "input": "user message",
    "description": "tool description",
    "desc": "field description",
}
_MESSAGE_ROLES = {
    "system": "system prompt",
    "developer": "system prompt",
    "user": "user message",
    "human": "user message",
}
_PASSING_METHODS = (
    "format",
    "format_map",
    "replace",
    "strip",
    "lstrip",
    "rstrip",
    "substitute",
    "safe_substitute",
    "render",
)
_PASSING_FUNCTIONS = ("dedent", "cleandoc", "str", "Template")
_MESSAGE_CLASSES = {"SystemMessage": "system prompt", "HumanMessage": "user message"}


@dataclass
class Use:
    role: str = ""
    fills: set[str] = field(default_factory=set)
    replaced: list[str] = field(default_factory=list)


class Uses:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._reads: dict[str, list[tuple[Module, ast.expr]]] = defaultdict(list)
        self._aliases: dict[str, set[str]] = defaultdict(set)
        for module in project.modules:
            for node in module.nodes:
                if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                    self._reads[last_name(node)].append((module, node))
                elif isinstance(node, ast.AugAssign):
                    self._reads[last_name(node.target)].append((module, node.target))
                elif isinstance(node, ast.alias) and node.asname:
                    self._aliases[node.name].add(node.asname)

    def of(self, module: Module, marker: ast.expr) -> Use:
        use = Use()
        pending, seen = [(module, marker, True)], set()
        for module, node, unfilled in pending:  # Grows as the value is passed on.
            if node not in seen:
                seen.add(node)
                node, unfilled = self._climb(module, node, use, unfilled)
                use.role = use.role or role_of(module, node)
                if unfilled and _callee(module, node) in ("llm", "allm", *_MESSAGE_CLASSES):
                    use.fills.add("sent")
                if unfilled and (fill := _library_fill(module, node)):
                    use.fills.add(fill)
                pending += [(*each, unfilled) for each in self._onward(module, node)]
        return use

    def readers(self, module: Module, variable: ast.AST) -> list[tuple[Module, ast.expr]]:
        name = variable.arg if isinstance(variable, ast.arg) else last_name(variable)
        home = module.home(name, variable)
        if isinstance(variable, ast.Attribute) or isinstance(home, ast.ClassDef):
            return self._reads.get(name, [])
        found = []
        spellings = [name, *sorted(self._aliases[name])]
        reads = [read for spelling in spellings for read in self._reads.get(spelling, [])]
        for other, node in reads:
            source = self.project.resolve(other, node)
            if isinstance(source, Local):
                if source.node in module.bindings.get((home, name), ()):
                    found.append((other, node))
            elif source is None and home is module.tree:
                # Such as an attribute of a module held in a variable.
                found.append((other, node))
        return found

    def _onward(self, module: Module, node: ast.expr) -> list[tuple[Module, ast.expr]]:
        """What next holds this value: reads of its variable, or of the parameter that it is given to."""
        found = self._variable_reads(module, node)
        parent = module.parent[node]
        if call := _call_of(module, node):
            match self.project.origin(module, call.func):
                case Local(home, ast.FunctionDef() | ast.AsyncFunctionDef() as function):
                    for parameter, argument in arguments(function, call).items():
                        found += self.readers(home, parameter) if argument is node else []
        if isinstance(parent, ast.Return):
            found += self._calls(module.scopes(parent)[0])
        is_message = isinstance(parent, ast.Tuple) and _pair_role(parent, node)
        if is_message and isinstance(messages := module.parent[parent], ast.List):
            found += self._variable_reads(module, messages)
        if isinstance(parent, ast.Dict) and isinstance(key := key_of(parent, node), str):
            for other, read in self._variable_reads(module, parent):
                match other.parent[read]:
                    case ast.Subscript(slice=ast.Constant(value=index)) as item if index == key:
                        found.append((other, item))
        return found

    def _calls(self, function: ast.AST) -> list[tuple[Module, ast.expr]]:
        return [
            (module, call)
            for module, read in self._reads.get(getattr(function, "name", ""), [])
            if isinstance(call := module.parent[read], ast.Call) and call.func is read
        ]

    def _variable_reads(self, module: Module, node: ast.expr) -> list[tuple[Module, ast.expr]]:
        """Reads of the variables that an expression is given to."""
        return [read for name in receivers(module, node) for read in self.readers(module, name)]

    def _climb(self, module: Module, node: ast.expr, use: Use, unfilled: bool) -> tuple[ast.expr, bool]:
        """Go out through what only fills, trims or extends the text, noting how it is first filled."""
        while outer := wrapper(module, node):
            fill = ""
            match outer:
                case ast.Call(func=ast.Attribute(attr="format" | "format_map")):
                    fill = "format"
                case ast.Call(func=ast.Attribute(attr="substitute" | "safe_substitute")):
                    fill = "$"
                case ast.Call(func=ast.Attribute(attr="render")):
                    fill = "jinja"
                case ast.BinOp(op=ast.Mod()) if outer.left is node:
                    fill = "%"
                case ast.Call(func=ast.Attribute(attr="replace"), args=[ast.Constant(str(old)), *_]):
                    use.replaced += [old] if unfilled else []
            if fill and unfilled:
                use.fills.add(fill)
            node = outer
            unfilled = unfilled and not fill
        return node, unfilled


def wrapper(module: Module, node: ast.expr) -> ast.expr | None:
    """The expression around `node` whose value is still that text, if there is one."""
    parent = module.parent[node]
    outer = module.parent.get(parent)
    if isinstance(parent, ast.Attribute) and parent.attr in _PASSING_METHODS and isinstance(outer, ast.Call):
        return outer
    if isinstance(parent, ast.Call) and last_name(parent.func) in _PASSING_FUNCTIONS and node in parent.args:
        return parent
    if isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Mod):
        return parent if node is parent.left else None
    if isinstance(parent, ast.BinOp | ast.BoolOp | ast.FormattedValue | ast.JoinedStr):
        return parent
    return parent if isinstance(parent, ast.IfExp) and node is not parent.test else None


def receivers(module: Module, node: ast.expr) -> list[ast.AST]:
    """The variables, attributes or parameter that an expression is directly given to."""
    parent = module.parent[node]
    found: list[ast.AST] = []
    if isinstance(parent, ast.Assign):
        found += parent.targets
    elif isinstance(parent, ast.AnnAssign | ast.NamedExpr):
        found.append(parent.target)
    elif isinstance(parent, ast.Tuple | ast.List):
        match module.parent[parent]:
            case ast.Assign(targets=[ast.Tuple(names) | ast.List(names)]) if len(names) == len(parent.elts):
                found.append(names[parent.elts.index(node)])
    elif isinstance(parent, ast.arguments):
        positional = zip(
            reversed([*parent.posonlyargs, *parent.args]), reversed(parent.defaults), strict=False
        )
        pairs = [*positional, *zip(parent.kwonlyargs, parent.kw_defaults, strict=True)]
        found += [parameter for parameter, default in pairs if default is node]
    return [each for each in found if isinstance(each, ast.Name | ast.Attribute | ast.arg)]


def arguments(function: Function, call: ast.Call, *, skip: int = 0) -> dict[ast.arg, ast.expr]:
    """What a call gives to each of a function's parameters, after the first `skip`."""
    args, named = function.args, {keyword.arg: keyword.value for keyword in call.keywords}
    given = dict(zip([*args.posonlyargs, *args.args][skip:], call.args, strict=False))
    return given | {one: named[one.arg] for one in [*args.args, *args.kwonlyargs] if one.arg in named}


def key_of(mapping: ast.Dict, value: ast.expr) -> object:
    key = mapping.keys[mapping.values.index(value)] if value in mapping.values else None
    return key.value if isinstance(key, ast.Constant) else None


def speaker(mapping: ast.Dict) -> str:
    """The role of a `{"role": ..., "content": ...}` message."""
    roles = (each for each in mapping.values if key_of(mapping, each) == "role")
    return next((str(each.value) for each in roles if isinstance(each, ast.Constant)), "")


def role_of(module: Module, node: ast.expr) -> str:
    parent = module.parent[node]
    if role := _MESSAGE_CLASSES.get(_callee(module, node)):
        return role
    if isinstance(parent, ast.Tuple):
        return _pair_role(parent, node)
    if isinstance(parent, ast.keyword):
        if parent.arg == "description" and _callee(module, node).endswith("Field"):
            return "field description"
        return _KEYWORD_ROLES.get(parent.arg or "", "")
    if isinstance(parent, ast.Dict):
        key = key_of(parent, node)
        return (
            _MESSAGE_ROLES.get(speaker(parent), "") if key == "content" else _KEYWORD_ROLES.get(str(key), "")
        )
    if isinstance(parent, ast.Call) and last_name(parent.func) in ("llm", "allm") and node in parent.args[:1]:
        return "user message"
    if isinstance(parent, ast.Call) and last_name(parent.func) == "Signature" and node in parent.args[1:]:
        return "instructions of a DSPy signature"
    return ""


def _pair_role(pair: ast.Tuple, node: ast.expr) -> str:
    """The role of the text in a message such as `("system", text)`."""
    match pair.elts:
        case [ast.Constant(str(name)), content] if content is node:
            return _MESSAGE_ROLES.get(name, "")
    return ""


def _call_of(module: Module, node: ast.AST) -> ast.Call | None:
    """The call of which `node` is an argument."""
    parent = module.parent[node]
    call = module.parent[parent] if isinstance(parent, ast.keyword) else parent
    return call if isinstance(call, ast.Call) and call.func is not node else None


def _callee(module: Module, node: ast.expr) -> str:
    call = _call_of(module, node)
    return last_name(call.func) if call else ""


def is_langchain_template(call: ast.Call) -> bool:
    name = last_name(call.func)
    return name in ("from_template", "from_messages") or name.endswith("PromptTemplate")


def _library_fill(module: Module, node: ast.expr) -> str:
    """How a library fills the text, where it is given to one alone or in a list of messages."""
    held: ast.AST = node
    while isinstance(module.parent[held], ast.Tuple | ast.List):
        held = module.parent[held]
    call = _call_of(module, held)
    if call is None:
        return ""
    if last_name(call.func) in ("from_string", "render_template_string"):
        return "jinja"
    if not is_langchain_template(call):
        return ""
    syntaxes = [ast.unparse(keyword.value) for keyword in call.keywords if keyword.arg == "template_format"]
    return "format" if syntaxes in ([], ["'f-string'"]) else "jinja"
