"""Import a program, in a rollout and under `exec` alike."""

import inspect
import linecache
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec, spec_from_loader
from pathlib import PurePath
from types import ModuleType
from typing import Any

from optimizer.sandbox.policy import inside

_RENAMED = "_program"


@dataclass(frozen=True)
class Layout:
    """Where a process finds the program. A copy's files lie at their own absolute paths, under `mirror`."""

    root: str
    """The project's own root."""
    mirror: str
    """Empty if the program runs where it lies."""
    entry: str
    import_roots: list[str]
    local_names: list[str]
    program_text: str = ""
    """Where the program's own text lies, if the copy leaves it out."""

    @property
    def folder(self) -> str:
        """The program's own folder, from which `Access` names files."""
        return os.path.dirname(os.path.join(self.root, self.entry))

    @property
    def copy(self) -> str:
        """The root of the files that run."""
        return self.mirror + self.root

    @property
    def program(self) -> str:
        return os.path.join(self.copy, self.entry)

    @property
    def search_path(self) -> list[str]:
        return [os.path.normpath(os.path.join(self.copy, folder)) for folder in self.import_roots]

    def original(self, path: str | os.PathLike[str]) -> str:
        """A path built from `__file__` points into the copy. This is what it stands for."""
        return os.fspath(path).removeprefix(self.mirror)


class _OwnFirst:
    """Finds the project's modules in the files that run, whatever is installed and however it was.

    The order of `sys.path` is not enough: an editable install may bring a finder of its own, an installed
    package beats a namespace package, and a program may put its original folder first.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        layout = self._layout
        if name.partition(".")[0] not in layout.local_names:
            return None
        places = layout.search_path if path is None else [p for p in path if inside(p, [layout.copy])]
        own = PathFinder.find_spec(name, places)
        if own is None or own.loader:
            return own
        # A namespace package, of which an installed library may hold other parts.
        portions = list(own.submodule_search_locations or ())
        whole = PathFinder.find_spec(name, path)
        if whole is None or whole.submodule_search_locations is None:
            return own
        if whole.loader:
            whole.submodule_search_locations[:0] = portions
        return whole


class _Elsewhere(SourceFileLoader):
    """Imports a file as if it lay at `path`."""

    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text
        linecache.cache[path] = len(text), None, decode_source(text).splitlines(keepends=True), path

    def get_data(self, path: str) -> bytes:
        return self._text if path == self.path else super().get_data(path)


def load(layout: Layout) -> ModuleType:
    """The program's own modules come first, as under plain `python`, and in its subprocesses too."""
    sys.path[:0] = layout.search_path
    sys.argv[:] = [layout.program]
    sys.meta_path.insert(0, _OwnFirst(layout))
    stem = PurePath(layout.entry).stem
    if len(layout.local_names) > 1 or len(layout.import_roots) > 1:
        search_path = [*layout.search_path, os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    shadowed = set(layout.local_names) - {stem}
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed] if shadowed else ():
        del sys.modules[name]
    loader = SourceFileLoader(_module_name(stem), layout.program)
    if layout.program_text:
        with open(layout.program_text, "rb") as file:
            loader = _Elsewhere(loader.name, layout.program, file.read())
    spec = spec_from_loader(loader.name, loader)
    assert spec
    program = sys.modules[loader.name] = module_from_spec(spec)
    loader.exec_module(program)
    return program


def _module_name(stem: str) -> str:
    """The file's own name, unless a library has it already or it would read as a package's module."""
    if stem in sys.modules or "." in stem:
        return stem.replace(".", "_") + _RENAMED
    return stem


def original_name(module: str) -> str:
    """The same for a program whether or not `load` had to rename it."""
    return str(module).replace(".", "_").removesuffix(_RENAMED)


def awaited(value: Any) -> Any:
    """What a function returned, once it has run to its end: `main` and `metric` may be async."""
    if not inspect.isawaitable(value):
        return value
    import asyncio

    async def wait() -> Any:
        return await value

    return asyncio.run(wait())
