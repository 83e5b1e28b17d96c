"""Turns one `optimize(...)` call into a target, and says what is wrong with one that cannot be."""

import ast
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from optimizer.core.values import Target
from optimizer.engine.program.targets import examples, jinja, passages, placeholders
from optimizer.engine.program.targets.python.imports import Local, Project, last_name
from optimizer.engine.program.targets.python.literals import Field, scan
from optimizer.engine.program.targets.python.modules import Definition, Module
from optimizer.engine.program.targets.python.sites import Place, Site
from optimizer.engine.program.targets.python.uses import Use, Uses, key_of, receivers, speaker, wrapper
from optimizer.harness.examples import is_example

_OPTIONS = ("name", "low", "high", "choices", "examples", "keep")


@dataclass(frozen=True)
class Marked:
    target: Target
    site: Place
    guessed: bool = False
    """Whether the name was made up from the surroundings, and may be numbered to keep it unique."""
    most_examples: int = 0
    block: str = ""
    """The examples that the text holds already. They are no part of the target's value."""

    def with_examples(self) -> "list[Marked]":
        """Itself, and the examples in its text if it may have any."""
        if not self.most_examples:
            return [self]
        return [self, Marked(examples.target_in(self.target, self.block, self.most_examples), self.site)]


def read_marker(uses: Uses, module: Module, call: ast.Call) -> Marked:
    options = read_options(uses.project, module, call)
    keep = options.pop("keep", ())
    node = call.args[0]
    if any(isinstance(each, ast.JoinedStr) for each in module.ancestors(call)):
        raise module.error(call, "optimize() cannot stand inside an f-string. Assign it to a variable first.")
    value = literal_value(module, node)
    most, block = 0, ""
    if isinstance(value, str) and "choices" not in options and options.get("examples"):
        most = options.pop("examples")
        value, block = examples.split(value)
    if "name" in options:
        name, guessed = options.pop("name"), False
    else:
        name, guessed = name_of(module, call)
    target = _typed(module, call, Target(name, "text", value, module.file, call.lineno), options)
    site = Site.of(module, node)
    if site.fields is not None and target.kind != "text":
        raise module.error(call, "an f-string cannot be one of several choices. Use plain strings.")
    target = as_used(target, uses.of(module, call), site.fields)
    target = with_kept(module, call, target, keep)
    return Marked(target, site, guessed, most, block)


def as_used(target: Target, use: Use, f_string: Sequence[Field] | None = None) -> Target:
    """The target with its role and placeholders, from what the source does with it."""
    target = replace(target, role=use.role)
    if f_string is not None:
        later = placeholders.MUSTACHE.findall(target.value) if "format" in use.fills else []
        fields = placeholders.distinct([*(field.text for field in f_string), *later])
        return replace(target, template=True, placeholders=fields)
    if target.kind != "text":
        return target
    template, fields = placeholders.find(target.value, use.fills, use.replaced)
    if not template and jinja.is_template(target.value, use.fills, use.replaced):
        return replace(target, jinja=True, placeholders=tuple(dict.fromkeys(jinja.tags(target.value))))
    return replace(target, template=template, placeholders=fields)


def with_kept(module: Module, call: ast.Call, target: Target, keep: Any) -> Target:
    named = [keep] if isinstance(keep, str) else keep
    if not isinstance(named, list | tuple) or not all(isinstance(one, str) and one.strip() for one in named):
        raise module.error(call, 'keep= must be a list of passages, such as keep=["## Refund policy"].')
    if target.kind != "text":
        if named:
            raise module.error(call, f"keep= does not apply to a {target.kind} target. Remove it.")
        return target
    try:
        return replace(target, keep=passages.kept(target.value, [*target.keep, *named]))
    except passages.Missing as missing:
        raise module.error(
            call,
            f'keep= names "{missing.passage}", which is not in the text at {target.file}, '
            f"line {target.line}. {missing.mend}",
        ) from None


def read_options(project: Project, module: Module, call: ast.Call) -> dict[str, Any]:
    if len(call.args) != 1:
        raise module.error(
            call, 'optimize() takes one value, then keywords: optimize("text", name="system").'
        )
    options = {}
    for keyword in call.keywords:
        if keyword.arg not in _OPTIONS:
            raise module.error(
                call, f'optimize() has no option "{keyword.arg or "**"}". It takes: {", ".join(_OPTIONS)}.'
            )
        try:
            options[keyword.arg] = ast.literal_eval(written(project, module, keyword.value))
        except (ValueError, TypeError):
            raise module.error(
                call, f"{keyword.arg}= is read without running the program. Write its value out as a literal."
            ) from None
    name = options.get("name", "unnamed")
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise module.error(call, 'name= must be one line of text, such as name="system".')
    if type(most := options.get("examples", 1)) is not int or most < 1:
        raise module.error(call, "examples= must be a whole number from 1 up, such as examples=3.")
    return options


def written(project: Project, module: Module, node: ast.expr) -> ast.expr:
    """The expression itself, or what was assigned to the variable that it names."""
    source = project.origin(module, node)
    return (source.module.assigned(source.node) if isinstance(source, Local) else None) or node


def name_of(module: Module, marker: ast.expr) -> tuple[str, bool]:
    """The dotted name of a marker that was given none, and whether it is a guess."""
    node = marker
    while outer := wrapper(module, node):
        node = outer
    parent = module.parent[node]
    variables = receivers(module, node)
    scopes = [each for each in reversed(module.scopes(marker)) if isinstance(each, Definition)]
    path = [each.name for each in scopes]
    match variables:
        case [ast.arg(arg=name) as parameter, *_]:
            path += [getattr(module.scopes(parameter)[0], "name", "lambda"), name]
        case [ast.Attribute(value=ast.Name(id="self"), attr=name), *_] if path:
            path[-1] = name
        case [variable, *_]:
            path.append(last_name(variable))
        case _ if not isinstance(parent, ast.Return):
            path += _context(module, node)
    return ".".join(path), not variables or node is not marker


def _context(module: Module, node: ast.expr) -> list[str]:
    parent = module.parent[node]
    if isinstance(parent, ast.keyword) and parent.arg:
        call = module.parent[parent]
        owner = receivers(module, call) if isinstance(call, ast.Call) and "desc" in parent.arg else []
        return [*(last_name(each) for each in owner[:1]), parent.arg]
    if isinstance(parent, ast.Dict) and (key := key_of(parent, node)) is not None:
        owner = receivers(module, parent)
        return [*(last_name(each) for each in owner[:1]), (key == "content" and speaker(parent)) or str(key)]
    if isinstance(parent, ast.Call) and last_name(parent.func) in ("llm", "allm"):
        return ["prompt"]
    if isinstance(parent, ast.List | ast.Tuple) and (owner := receivers(module, parent)):
        return [last_name(owner[0]) or "value"]
    return ["value"]


def literal_value(module: Module, node: ast.expr) -> Any:
    if isinstance(node, ast.JoinedStr):
        return scan(module.text(node)).template
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        shown = textwrap.shorten(ast.unparse(node), 60, placeholder="...")
        mend = 'Mark the text where it is written: optimize("...").'
        if isinstance(node, ast.Call) and (last_name(node.func) in ("format", "strip", "dedent", "cleandoc")):
            mend = f'Mark only the text, and call {last_name(node.func)}() on the result of optimize("...").'
        elif isinstance(node, ast.BinOp):
            mend = "Write it as one string or f-string, or mark each part."
        raise module.error(node, f"optimize() needs a literal, and {shown} is not one. {mend}") from None


def _typed(module: Module, call: ast.Call, target: Target, options: dict[str, Any]) -> Target:
    value = target.value
    if "choices" in options:
        choices = options.pop("choices")
        if not isinstance(choices, list | tuple) or not all(map(_is_plain, choices)):
            raise module.error(call, "choices= must be a list of strings, numbers, booleans or None.")
        choices = tuple({repr(each): each for each in choices}.values())
        if len(choices) < 2:
            raise module.error(call, "choices= leaves nothing to choose. Give at least two different values.")
        if value not in choices:
            raise module.error(
                call, f"the starting value {value!r} is not in choices=. Add it, or start from one."
            )
        target = replace(target, kind="choice", choices=choices)
    elif isinstance(value, bool):
        target = replace(target, kind="bool")
    elif isinstance(value, int | float):
        target = _number(module, call, target, options.pop("low", None), options.pop("high", None))
    elif isinstance(value, list):
        most = options.pop("examples", None)
        if most is None:
            raise module.error(
                call, "a list is for few-shot examples. Say how many: optimize([], examples=3)."
            )
        if not all(map(is_example, value)):
            raise module.error(call, 'each example must look like {"input": ..., "output": ...}.')
        target = replace(target, kind="examples", high=most)
    elif not isinstance(value, str):
        raise module.error(
            call,
            f"optimize() cannot search over {value!r}. Give it text, a number, a boolean, or choices=[...].",
        )
    if options:
        raise module.error(
            call, f"{next(iter(options))}= does not apply to a {target.kind} target. Remove it."
        )
    return target


def _number(module: Module, call: ast.Call, target: Target, low: Any, high: Any) -> Target:
    value = target.value
    if not all(type(each) in (int, float) and abs(each) < math.inf for each in (low, high)):
        raise module.error(call, f"a number needs two finite bounds: optimize({value}, low=..., high=...).")
    if low >= high:
        raise module.error(call, f"low={low} must be less than high={high}.")
    if not low <= value <= high:
        raise module.error(
            call,
            f"the starting value {value} is outside low={low}, high={high}. Widen the bounds.",
        )
    whole = all(isinstance(each, int) for each in (value, low, high))
    return replace(target, kind="int" if whole else "float", low=low, high=high)


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float)
