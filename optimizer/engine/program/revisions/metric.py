"""Gives an older revision of a program the working tree's metric.

The metric is `metric` and whatever only it needs: statements of the program, modules, and the files that
those name. What `main` needs too is the application, of which each side keeps its own. So the metric runs
beside the `main` that it scores, and sees that side's classes and state, as it does in any other run.
"""

import ast
import builtins
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from optimizer.engine.program.revisions.statements import Statement, as_module, needed_by, statements, without
from optimizer.engine.program.targets import Source
from optimizer.engine.program.targets.python.imports import Local, Project, last_name

_GIVEN = ("metric", "tasks", "goal")
"""What the working tree's program works out for both."""


def metric_of(source: Source) -> list[Statement]:
    return _definition("metric", statements(source.entry, source.files[source.entry]))


class Graft:
    def __init__(self, new: Source, old: Source) -> None:
        self.files: dict[str, bytes] = {}
        """What to write over the older project, from its root."""
        self.shared: list[str] = []
        """The names and modules that the metric needs, which differ and belong to the application."""
        self._new, self._old = new, old
        metric = metric_of(new)
        rest = without(_GIVEN, statements(old.entry, old.files[old.entry]))
        self._application = Project(old.root, old.entry, old.import_roots, as_module(rest))
        self._take_modules(Project(new.root, new.entry, new.import_roots, as_module(metric)))
        # The older program's tasks and metric may need what those modules no longer have.
        if self.files or metric != metric_of(old):
            self.files[old.entry] = self._joined(rest, metric, "metric", _defined(rest))

    def _take_modules(self, scoring: Project) -> None:
        # The application may also start a module by its name, as a script or a subprocess.
        started = {word for text in _texts(self._application.entry.tree) for word in re.findall(r"\w+", text)}
        kept = {module.file for module in self._application.modules} | self._old.file_targets
        origin = scoring.top_level("metric")
        self._take_named_files(scoring.entry.tree, self._new.folder)
        for module in scoring.modules[1:]:
            older = self._old.root / module.file
            is_applications = module.file in kept or (module.name.split(".")[0] in started and older.exists())
            if not is_applications:
                self._take(module.file)
                self._take_named_files(module.tree, (self._new.root / module.file).parent)
            elif not self._differs(module.file):
                continue
            elif isinstance(origin, Local) and origin.module is module:
                self._take_definition(module.file, getattr(origin.node, "name", ast.unparse(origin.node)))
            else:
                self.shared.append(module.file)

    def _take_definition(self, file: str, name: str) -> None:
        """For a metric that is defined in a module of the application."""
        older = statements(file, (self._old.root / file).read_bytes())
        metric = _definition(name, statements(file, self._new.files[file]))
        others = [module.data for module in self._application.modules if module.file != file]
        used_elsewhere = set(re.findall(r"\w+", b"\n".join(others).decode(errors="replace")))
        if metric != _definition(name, older):
            reserved = _defined(without([name], older)) | (used_elsewhere & _defined(older))
            self.files[file] = self._joined(older, metric, name, reserved)

    def _take_named_files(self, code: ast.AST, folder: Path) -> None:
        """Such as a judge's rubric."""
        # A marked file is a prompt, unless it is the metric that marks it.
        prompts = self._new.file_targets | self._old.file_targets
        calls = [node for node in ast.walk(code) if isinstance(node, ast.Call)]
        marked_here = {text for call in calls if last_name(call.func) == "File" for text in _texts(call)}
        applications = {text for module in self._application.modules for text in _texts(module.tree)}
        for text in set(_texts(code)) - applications:
            for path in (folder / text, self._new.root / text):
                name = os.path.relpath(path, self._new.root)
                is_applications = name.endswith(".py") or (name in prompts and text not in marked_here)
                if os.path.isfile(path) and not is_applications and not name.startswith("../"):
                    self._take(name)

    def _take(self, file: str) -> None:
        if self._differs(file):
            self.files[file] = (self._new.root / file).read_bytes()

    def _differs(self, file: str) -> bool:
        older = self._old.root / file
        return not older.is_file() or older.read_bytes() != (self._new.root / file).read_bytes()

    def _joined(
        self, older: list[Statement], metric: list[Statement], name: str, reserved: Collection[str]
    ) -> bytes:
        """`reserved` are the application's names, which keep their meaning."""
        added = []
        for statement in metric:
            taken = statement.defines.intersection(reserved) - {name}
            if not taken or re.fullmatch(r"import [\w.]+", statement.text):
                added.append(statement)
            elif statement not in older:
                self.shared += sorted(taken)
        return as_module([*older, *added])


def _definition(name: str, module: list[Statement]) -> list[Statement]:
    """With the module's `from __future__`, and its star imports if a name can only come from those."""
    used = {name, *(used for statement in needed_by([name], module) for used in statement.uses)}
    unknown = used - _defined(module) - {"__file__", *dir(builtins)}
    return needed_by([name, "annotations", *(["*"] if unknown else [])], module)


def _defined(module: list[Statement]) -> set[str]:
    return {name for statement in module for name in statement.defines}


def _texts(code: ast.AST) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
