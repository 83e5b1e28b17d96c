"""A program with its local imports, and what a name in one of them stands for. Nothing is executed."""

import ast
import os
import posixpath
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from optimizer.core.errors import UsageError
from optimizer.engine.program.targets.python.modules import Module

_OURS = ("optimizer", "optimizer_metrics", "optimizer_server")
_DEEPEST = 40
"""Steps after which following a name is given up, since imports can go round in a circle."""
_STAR_STEPS = 8
"""What a star import counts for, since each one branches."""


@dataclass(frozen=True)
class Local:
    """A variable, function or class of the program's own, by the node that binds it."""

    module: Module
    node: ast.AST


class Project:
    def __init__(
        self, root: Path, entry: str, import_roots: Sequence[str], text: bytes | None = None
    ) -> None:
        """`entry` and `import_roots` lead from `root`. The first of them is the program's own folder.

        `text` stands in for the program's own.
        """
        self.root = root
        self.modules: list[Module] = []
        self.files: dict[str, bytes] = {} if text is None else {entry: text}
        """All that was read, by its path from the root."""
        self._import_roots = import_roots
        self._used_roots = {import_roots[0]}
        self._imported: set[str] = set()
        self._by_name: dict[str, Module] = {}
        self._by_file: dict[str, Module] = {}
        self._followed = 0
        self.entry = self._parse(entry, posixpath.dirname(entry) or ".")
        self._by_name[self.entry.name] = self.entry
        self._follow_imports()

    @property
    def local_names(self) -> set[str]:
        return {name.partition(".")[0] for name in self._by_name}

    @property
    def third_party(self) -> set[str]:
        return self._imported - self.local_names - sys.stdlib_module_names

    @property
    def import_roots(self) -> list[str]:
        """Those in which a module was found."""
        return [folder for folder in self._import_roots if folder in self._used_roots]

    @property
    def packages(self) -> set[str]:
        """The folder of each local top-level package."""
        return {_joined(module.import_root, module.package[0]) for module in self.modules if module.package}

    def read(self, file: str) -> bytes:
        try:
            return self.files.setdefault(file, (self.root / file).read_bytes())
        except OSError as error:
            raise UsageError(f"{self.root / file}: cannot be read ({error.strerror}).") from None

    def include(self, file: str) -> Module:
        """Add a file that no import may lead to, such as a script, with what it imports."""
        holders = [folder for folder in self._import_roots if PurePosixPath(file).is_relative_to(folder)]
        module = self._parse(file, max(holders, key=len, default="."))
        self._load(module.name)
        self._follow_imports()
        return module

    def resolve(self, module: Module, node: ast.AST, *, depth: int = 0) -> Local | str | None:
        """The program's own binding that an expression names, or the dotted name of something imported."""
        if depth > _DEEPEST:
            return None
        if isinstance(node, ast.Name):
            return self._follow(module, node.id, module.binding(node.id, node), depth)
        if isinstance(node, ast.Attribute):
            owner = self.resolve(module, node.value, depth=depth + 1)
            if isinstance(owner, str):
                return self._member(owner, node.attr, depth)
            if owner and (found := owner.module.bindings.get((owner.node, node.attr))):
                return Local(owner.module, found[-1])
        return None

    def origin(self, module: Module, node: ast.AST) -> Local | str | None:
        """Like `resolve`, and also through aliases such as `tune = optimize`."""
        found = self.resolve(module, node)
        for _ in range(10):
            value = found.module.assigned(found.node) if isinstance(found, Local) else None
            if not isinstance(found, Local) or not isinstance(value, ast.Name | ast.Attribute):
                break
            found = self.resolve(found.module, value)
        return found

    def is_ours(self, module: Module, node: ast.AST, name: str) -> bool:
        found = self.origin(module, node)
        return isinstance(found, str) and found.startswith("optimizer.") and found.endswith(f".{name}")

    def top_level(self, name: str) -> Local | str | None:
        return self._follow(self.entry, name, self.entry.binding(name), 0)

    def _follow(self, module: Module, name: str, binding: ast.AST | None, depth: int) -> Local | str | None:
        if depth > _DEEPEST:
            return None
        if binding is None:
            return self._starred(module, name, depth)
        if not isinstance(binding, ast.alias):
            return Local(module, binding)
        statement = module.parent[binding]
        if isinstance(statement, ast.ImportFrom):
            return self._member(_absolute(module, statement), binding.name, depth)
        return binding.name if binding.asname else name

    def _member(self, owner: str, name: str, depth: int) -> Local | str | None:
        dotted = f"{owner}.{name}".lstrip(".")
        if module := self._by_name.get(owner):
            return self._follow(module, name, module.binding(name), depth + 1) or dotted
        return dotted

    def _starred(self, module: Module, name: str, depth: int) -> Local | str | None:
        for alias in reversed(module.bindings.get((module.tree, "*"), [])):
            statement = module.parent[alias]
            owner = _absolute(module, statement) if isinstance(statement, ast.ImportFrom) else ""
            if other := self._by_name.get(owner):
                if found := self._follow(other, name, other.binding(name), depth + _STAR_STEPS):
                    return found
            elif owner == "optimizer" or (owner == "dspy" and name[0].isupper()):
                return f"{owner}.{name}"
        return None

    def _follow_imports(self) -> None:
        while self._followed < len(self.modules):
            for name in _imported(self.modules[self._followed]):
                self._load(name)
            self._followed += 1

    def _load(self, dotted: str) -> None:
        parts = dotted.split(".")
        if parts[0] in _OURS or parts[0] in sys.builtin_module_names or not all(parts):
            return
        # Only beside the program does a file hide the standard library, as under plain `python`.
        folders = self._import_roots[:1] if parts[0] in sys.stdlib_module_names else self._import_roots
        for count in range(1, len(parts) + 1):
            name = ".".join(parts[:count])
            if found := self._find(name.replace(".", "/"), folders):
                file, import_root = found
                self._by_name.setdefault(name, self._parse(file, import_root))
                self._used_roots.add(import_root)
                folders = [import_root]  # Only a namespace package has parts in several folders.
                if file == self.entry.file and count < len(parts):
                    self._refuse_hidden_package(name)
        self._imported.add(parts[0])

    def _find(self, stem: str, folders: Sequence[str]) -> tuple[str, str] | None:
        for folder in folders:
            for file in (_joined(folder, f"{stem}/__init__.py"), _joined(folder, f"{stem}.py")):
                if os.path.isfile(self.root / file):
                    return file, folder
        return None

    def _refuse_hidden_package(self, name: str) -> None:
        for folder in self._import_roots[1:]:
            if any((self.root / folder / name).glob("*.py")):
                raise UsageError(
                    f"{self.entry.file} has the name of the package {_joined(folder, name)}, so "
                    f"`import {name}` would find the program itself. Rename it, such as to eval_{name}.py."
                )

    def _parse(self, file: str, import_root: str) -> Module:
        if file not in self._by_file:
            self._by_file[file] = Module(file, self.read(file), import_root)
            self.modules.append(self._by_file[file])
        return self._by_file[file]


def read_project(root: Path, entry: str, folders: Sequence[str]) -> Project:
    """A folder that the code imports as a package, as in `from src.agent import run`, is no import root."""
    project = Project(root, entry, folders)
    packages = {_joined(folder, name) for folder in project.import_roots for name in project.local_names}
    kept = [folders[0], *(folder for folder in folders[1:] if folder not in packages)]
    return project if kept == list(folders) else Project(root, entry, kept)


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))


def _absolute(module: Module, node: ast.ImportFrom) -> str:
    base = module.package[: max(0, len(module.package) - node.level + 1)] if node.level else ()
    return ".".join([*base, *filter(None, [node.module])])


def _imported(module: Module) -> Iterator[str]:
    """Every module that may be imported, wherever the statement stands."""
    for node in module.nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            owner = _absolute(module, node)
            yield from (f"{owner}.{alias.name}".lstrip(".") for alias in node.names)
        elif isinstance(node, ast.Call) and last_name(node.func) in ("import_module", "__import__"):
            match node.args:
                case [ast.Constant(str(name)), *_] if all(map(str.isidentifier, name.split("."))):
                    yield name


def last_name(node: ast.AST) -> str:
    """`create` for `client.chat.completions.create`, and "" for what is not a name."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
