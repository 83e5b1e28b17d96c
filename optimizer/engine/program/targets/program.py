"""Reads a program without running it."""

import ast
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import File, Target
from optimizer.engine.program.targets.access import read_access
from optimizer.engine.program.targets.dspy.predictors import Expression, Walk
from optimizer.engine.program.targets.dspy.signatures import read_module
from optimizer.engine.program.targets.files.markers import named_file, read_file_marker
from optimizer.engine.program.targets.project import find_root, import_folders
from optimizer.engine.program.targets.python.imports import Local, Project, read_project
from optimizer.engine.program.targets.python.markers import Marked, name_of, read_marker, read_options
from optimizer.engine.program.targets.python.modules import Definition, Function, Module, position
from optimizer.engine.program.targets.python.uses import Uses, receivers
from optimizer.engine.program.targets.source import DspyModule, Source, overlap
from optimizer.sandbox.python import Python


def read_program(
    path: Path,
    root: Path | str | None = None,
    import_roots: Sequence[str] | None = None,
    python_of: Callable[[Path], Python] = lambda root: Python.running(),
) -> Source:
    """The program at `path`, its local imports and its targets. Having no target or no `main` is allowed.

    A stored run gives the `root` and `import_roots` that it recorded, and so finds the same files again.
    `python_of` finds a project's Python. The default starts nothing of the project's, so it suits an upload.
    """
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name the program's .py file.")
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Name a Python program, or make one with `optimize init`.")
    program = path.resolve()
    top = find_root(program, root)
    entry = program.relative_to(top).as_posix()
    python = python_of(top)
    project = read_project(top, entry, import_roots or import_folders(top, program.parent, python))
    files = {
        marker: file for module, marker in _markers(project) if (file := named_file(project, module, marker))
    }
    marked, dspy_modules = _read(project, files)
    _refuse_overlaps(top, marked)
    marked = _unique([part for each in marked for part in each.with_examples()])
    return Source(
        root=top,
        entry=entry,
        files=project.files,
        targets=tuple(_from_folder(each.target, posixpath.dirname(entry)) for each in marked),
        access=read_access(project),
        imports=frozenset(project.third_party),
        has_main=project.entry.binding("main") is not None or isinstance(project.top_level("main"), Local),
        dspy_modules=tuple(dspy_modules),
        sites={each.target.name: each.site for each in marked},
        import_roots=tuple(project.import_roots),
        local_names=frozenset(project.local_names),
        packages=tuple(sorted(project.packages)),
        file_targets=frozenset(file.path for file in files.values()),
        python=python,
    )


def _from_folder(target: Target, folder: str) -> Target:
    return replace(target, file=posixpath.relpath(f"/{target.file}", f"/{folder}"))


def _refuse_overlaps(root: Path, marked: list[Marked]) -> None:
    for one, other in combinations(marked, 2):
        if not (one.target.in_file or other.target.in_file):
            continue
        if overlap(one.site, other.site) and _same_file(root / one.target.file, root / other.target.file):
            raise UsageError(
                f'{other.target.file}, line {other.target.line}: "{one.target.name}" and '
                f'"{other.target.name}" both mark this text. Remove one of the two markers.'
            )


def _same_file(one: Path, other: Path) -> bool:
    """A pool may not exist yet."""
    return one.samefile(other) if one.exists() and other.exists() else one == other


def _markers(project: Project) -> Iterator[tuple[Module, ast.expr]]:
    """Each call of the marker, and each bare use of it as a decorator."""
    for module in project.modules:
        calls = [each for each in module.nodes if isinstance(each, ast.Call)]
        found: list[ast.expr] = [each for each in calls if project.is_ours(module, each.func, "optimize")]
        for owner in (each for each in module.nodes if isinstance(each, Definition)):
            found += [each for each in owner.decorator_list if project.is_ours(module, each, "optimize")]
        yield from ((module, each) for each in sorted(found, key=position))


def _read(project: Project, files: dict[ast.expr, File]) -> tuple[list[Marked], list[DspyModule]]:
    uses, walk = Uses(project), Walk(project)
    marked: list[Marked] = []
    dspy_modules = []
    for module, marker in _markers(project):
        home = "" if module is project.entry else module.name
        named = any(each.arg == "name" for each in getattr(marker, "keywords", ()))
        prefix = f"{home}." if home and not named else ""
        if found := _dspy_module(walk, module, marker):
            value, name, expression = found
            dspy_modules.append(DspyModule(prefix + name, home, expression, module.place(marker)))
            for each in read_module(walk, value, prefix + name):
                if not any((m.target.file, m.site) == (each.target.file, each.site) for m in marked):
                    marked.append(each)
        elif isinstance(marker, ast.Call):
            file = files.get(marker)
            each = read_file_marker(uses, module, marker, file) if file else read_marker(uses, module, marker)
            marked.append(replace(each, target=replace(each.target, name=prefix + each.target.name)))
    return _unique(marked), dspy_modules


def _dspy_module(walk: Walk, module: Module, marker: ast.expr) -> tuple[Expression, str, str] | None:
    """What a marker on a DSPy module marks, its name, and an expression for it. None for other markers."""
    owner = module.parent[marker]
    if isinstance(owner, Definition) and marker in owner.decorator_list:
        if isinstance(marker, ast.Call) or not walk.is_module(Expression(module, owner)):
            raise module.error(
                marker,
                "as a decorator, write a bare @optimize on a subclass of dspy.Module. For a tool's "
                'description, write tool(function, description=optimize("...")).',
            )
        return Expression(module, owner), owner.name, owner.name
    if not isinstance(marker, ast.Call) or len(marker.args) != 1:
        return None
    value = walk.value(Expression(module, marker.args[0]))
    built = walk.value(value.at(value.node.func)) if isinstance(value.node, ast.Call) else value
    wraps = isinstance(value.node, ast.Call) and (isinstance(built.node, Function) or walk.dspy_name(built))
    if not (walk.is_module(built) or (wraps and walk.predictors(value))):
        return None
    options = read_options(walk.project, module, marker)
    if extra := options.keys() - {"name"}:
        raise module.error(marker, f"{min(extra)}= does not apply to a DSPy module. Remove it.")
    variables = receivers(module, marker) if module.scopes(marker) == [module.tree] else []
    expression = ast.unparse(variables[0] if variables else marker.args[0])
    return value, options.get("name") or name_of(module, marker)[0], expression


def _unique(marked: list[Marked]) -> list[Marked]:
    taken: dict[str, Marked] = {}
    for named in (each for each in marked if not each.guessed):
        target = named.target
        first = taken.setdefault(target.name, named).target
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
