"""Reads a program without running it."""

import ast
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Access
from optimizer.targets.imports import Local, Project
from optimizer.targets.markers import Marked, read_marker
from optimizer.targets.modules import Definition, Module, position
from optimizer.targets.source import Source
from optimizer.targets.uses import Uses


def read_program(path: Path) -> Source:
    """The program at `path`, its local imports and its targets. Having no target or no `main` is allowed."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name the program's .py file.")
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Name a Python program, or make one with `optimize init`.")
    project = Project(path.resolve())
    uses = Uses(project)
    marked = _unique([each for module in project.modules for each in _marked(uses, module)])
    return Source(
        root=project.root,
        entry=project.entry.file,
        files={module.file: module.data for module in project.modules},
        targets=tuple(each.target for each in marked),
        access=_access(project),
        imports=frozenset(project.third_party),
        has_main=project.entry.binding("main") is not None or isinstance(project.top_level("main"), Local),
        sites={each.target.name: each.site for each in marked},
        unread=frozenset(each.target.name for each in marked if each.unread),
    )


def _marked(uses: Uses, module: Module) -> Iterator[Marked]:
    project = uses.project
    for node in sorted(
        (each for each in module.nodes if isinstance(each, ast.Call | Definition)), key=position
    ):
        if isinstance(node, ast.Call) and project.is_ours(module, node.func, "optimize"):
            found = read_marker(uses, module, node)
            if module is not project.entry and not any(each.arg == "name" for each in node.keywords):
                found = replace(
                    found, target=replace(found.target, name=f"{module.name}.{found.target.name}")
                )
            yield found


def _unique(marked: list[Marked]) -> list[Marked]:
    taken: dict[str, Marked] = {}
    for each in (each for each in marked if not each.guessed):
        target, first = each.target, taken.setdefault(each.target.name, each).target
        if first is not target:
            raise UsageError(
                f'{target.file}, line {target.line}: a second target is named "{target.name}" (the first is '
                f'in {first.file}, line {first.line}). Give one another name: optimize(..., name="...").'
            )
    found = []
    for each in marked:
        name, number = each.target.name, 1
        while each.guessed and taken.setdefault(name, each) is not each:
            number += 1
            name = f"{each.target.name}_{number}"
        found.append(replace(each, target=replace(each.target, name=name)))
    return found


def _access(project: Project) -> Access:
    """Read statically: what a program may reach has to be known before any of it runs."""
    found = project.top_level("access")
    if not isinstance(found, Local):
        return Access()
    module, call = found.module, found.module.assigned(found.node)
    example = 'access = Access(hosts=["example.com"], folders=["data"], env=["REGION"])'
    if not (isinstance(call, ast.Call) and project.is_ours(module, call.func, "Access")):
        calls = (each for each in module.nodes if isinstance(each, ast.Call))
        if any(project.is_ours(module, each.func, "Access") for each in calls):
            raise module.error(
                found.node, f"access is read without running the program. Write it as {example}."
            )
        return Access()  # The program's own variable of that name.
    names = [each.name for each in fields(Access)]
    if call.args or any(keyword.arg not in names for keyword in call.keywords):
        raise module.error(call, f"Access takes only the keywords {', '.join(names)}, as in {example}.")
    declared = {}
    for keyword in call.keywords:
        try:
            items = ast.literal_eval(keyword.value)
        except (ValueError, TypeError):
            items = None
        if not isinstance(items, list | tuple) or not all(isinstance(each, str) and each for each in items):
            raise module.error(
                keyword,
                f"{keyword.arg}= is read without running the program, so it must be a literal list of strings, "
                f"as in {example}.",
            )
        declared[str(keyword.arg)] = tuple(items)
    return Access(**declared)
