"""A program as read, and its candidates as patched copies."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Access, Target, Values
from optimizer.engine.program.targets.diffs import file_diff
from optimizer.engine.program.targets.examples import whole
from optimizer.engine.program.targets.python.sites import Edit, Place
from optimizer.sandbox.python import Python


@dataclass(frozen=True)
class DspyModule:
    """A marked DSPy module: `expression` gives it or its class, in `module` ("" for the program itself)."""

    name: str
    module: str
    expression: str
    place: str


@dataclass(frozen=True)
class Revision:
    """A commit, laid out in `folder`. Each file lies there under its own absolute path."""

    ref: str
    commit: str
    folder: Path
    notices: tuple[str, ...] = ()

    def copy_of(self, path: Path) -> Path:
        return self.folder / path.absolute().relative_to("/")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """An error must say that it is about the revision, and name no temporary folder."""
        try:
            yield
        except UsageError as error:
            raise UsageError(f"At {self.ref}: {str(error).replace(str(self.folder), '')}") from error


@dataclass(frozen=True)
class Source:
    root: Path
    """The project's root. Every other path here is relative to it, except a target's `file`."""
    entry: str
    files: Mapping[str, bytes]
    """The program, its local imports and its file targets."""
    targets: tuple[Target, ...]
    access: Access
    imports: frozenset[str]
    """The third-party packages that those files import."""
    has_main: bool
    dspy_modules: tuple[DspyModule, ...] = ()
    sites: Mapping[str, Place] = field(default_factory=dict, repr=False)
    import_roots: tuple[str, ...] = (".",)
    """The folders in which local imports are looked for, in the order of `sys.path`."""
    local_names: frozenset[str] = frozenset()
    """The top-level names of the program and its local imports."""
    packages: tuple[str, ...] = ()
    """The folders of the local packages. They may hold data and modules that `files` lacks."""
    file_targets: frozenset[str] = frozenset()
    """The files that `File(...)` names."""
    python: Python = field(default_factory=Python.running, compare=False)
    """Runs the program."""
    revision: Revision | None = None
    """For a program that was read from git, and not from the working tree."""
    aligns: "Source | None" = None
    """For a judge that runs as a program: the user's program, with that judge's texts as its targets."""

    @property
    def working_root(self) -> Path:
        """The project's root as the user knows it."""
        return "/" / self.root.relative_to(self.revision.folder) if self.revision else self.root

    @property
    def program(self) -> Path:
        return self.root / self.entry

    @property
    def folder(self) -> Path:
        """The program's own folder, from which its tasks, its `Access` and its targets name files."""
        return self.program.parent

    @property
    def modules(self) -> dict[str, bytes]:
        """Those of `files` that are Python."""
        return {
            file: data
            for file, data in self.files.items()
            if file.endswith(".py") or file not in self.file_targets
        }

    @property
    def has_dspy(self) -> bool:
        return bool(self.dspy_modules)

    @property
    def baseline(self) -> Values:
        return {target.name: target.value for target in self.targets}

    def file_of(self, target: Target) -> str:
        """Which of `files` holds the target."""
        return posixpath.normpath(posixpath.join(posixpath.dirname(self.entry), target.file))

    def marking(self, target: Target, place: Place) -> "Source":
        """The program as if it also marked this text, whose file leads from the root. Unless it does."""
        for other in self.targets:
            if self.file_of(other) == target.file and overlap(self.sites[other.name], place):
                return self
        data = self.files.get(target.file) or (self.root / target.file).read_bytes()
        file = posixpath.relpath(f"/{target.file}", f"/{posixpath.dirname(self.entry)}")
        return replace(
            self,
            targets=(*self.targets, replace(target, file=file, line=data.count(b"\n", 0, place.start) + 1)),
            sites={**self.sites, target.name: place},
            files={**self.files, target.file: data},
            file_targets=self.file_targets | {target.file},
        )

    def patch(self, values: Values) -> dict[str, bytes]:
        """The files that change when targets take these values. Other targets stay as they are."""
        if unknown := values.keys() - self.sites.keys():
            raise UsageError(f'{self.entry} has no target "{min(unknown)}". It has: {", ".join(self.sites)}.')
        edits: dict[str, set[Edit]] = defaultdict(set)
        for target in self.targets:
            old, new = (whole(target, self.targets, given) for given in ({}, values))
            if not target.inside and not same(new, old):
                edits[self.file_of(target)].update(self.sites[target.name].edits(new))
        patched = {}
        for file, changes in edits.items():
            data = self.files[file]
            for start, end, new in sorted(changes, reverse=True):
                data = data[:start] + new + data[end:]
            if data != self.files[file]:
                patched[file] = data
        return patched

    def diff(self, values: Values, prefix: str = "") -> str:
        """The change as a patch for `git apply`. `prefix` leads from where it is applied to `root`."""
        folder = f"{prefix.rstrip('/')}/" if prefix not in ("", ".") else ""
        return "".join(
            file_diff(folder + file, self.files[file], new) for file, new in self.patch(values).items()
        )


def overlap(one: Place, other: Place) -> bool:
    return one.start == other.start or (one.start < other.end and other.start < one.end)


def same(one: object, other: object) -> bool:
    """Equality, except that True is not 1."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)
