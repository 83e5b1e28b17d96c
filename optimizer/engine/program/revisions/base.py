"""Lays a project out as it was at a revision, with what it needs of the working tree."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Access
from optimizer.engine.program.revisions.git import Repository
from optimizer.engine.program.revisions.metric import Graft
from optimizer.engine.program.targets import Source, read_program
from optimizer.engine.program.targets.source import Revision
from optimizer.sandbox.pytest.testrun import named


@contextmanager
def at_revision(new: Source, ref: str, commit: str = "") -> Iterator[Source]:
    """The program as it was, in a temporary folder. A resume gives the `commit` that `ref` then named."""
    repository = Repository.holding(new.program)
    with tempfile.TemporaryDirectory(prefix="optimize-base-") as folder:
        revision = Revision(ref, repository.commit(commit or ref), Path(folder).resolve())
        repository.export(revision.commit, revision.copy_of(repository.top))
        yield _Base(new, repository, revision).read()


class _Base:
    def __init__(self, new: Source, repository: Repository, revision: Revision) -> None:
        self._new, self._repository, self._revision = new, repository, revision
        self._notices: list[str] = []

    def read(self) -> Source:
        new, ref = self._new, self._revision.ref
        self._refuse_changed_libraries()
        self._lend(self._repository.ignored([new.root / name for name in (*new.files, *new.packages)]))
        program = self._find_program()
        graft = Graft(new, self._read(program))
        for name, content in graft.files.items():
            if path := self._make_room(new.root / name):
                path.write_bytes(content)
        if graft.files:
            self._notices.append(
                f"The metric has changed since {ref}, in {named(sorted(graft.files))}. "
                "The working tree's scores both sides."
            )
        if graft.shared:
            self._notices.append(
                f"The metric uses {named(graft.shared)}, which changed since {ref}. "
                "The application uses them too, so each side keeps its own."
            )
        old = self._read(program)
        access = self._grant(old, program.parent)
        return replace(old, access=access, revision=replace(self._revision, notices=tuple(self._notices)))

    def _find_program(self) -> Path:
        """Where it lay in the working tree. A new one runs on the revision's application and prompts."""
        new, revision = self._new, self._revision
        if revision.copy_of(new.program).is_file():
            return new.program
        former = self._repository.former_path(new.program, revision.commit)
        if former != new.program and former.is_relative_to(new.root):
            return former
        if former != new.program:
            raise UsageError(
                f"At {revision.ref} the program was {former}, outside its project, {new.root}. "
                "Pass --root with a folder above both."
            )
        lacking = [name for name in new.files if not revision.copy_of(new.root / name).exists()]
        self._lend(new.root / name for name in lacking)
        self._notices.append(f"{revision.ref} has no {named(lacking)}, so both sides run the working tree's.")
        return new.program

    def _read(self, program: Path) -> Source:
        """It runs in the working tree's Python, whose editable installs show where modules lie."""
        python, copy_of = self._new.python, self._revision.copy_of
        moved = replace(python, path=tuple(str(copy_of(Path(folder))) for folder in python.path))
        with self._revision.explaining():
            old = read_program(copy_of(program), copy_of(self._new.root), python_of=lambda root: moved)
            if not old.has_main:
                raise UsageError(f"{program} has no main. Name a later revision.")
        return replace(old, python=python)

    def _grant(self, old: Source, folder: Path) -> Access:
        """What either program declares, since the older one runs the newer one's metric."""
        ours, theirs = old.access, self._new.access
        folders = list(ours.folders)
        for name in theirs.folders:
            is_absolute = name.startswith(("/", "~"))
            folders.append(name if is_absolute else os.path.relpath(self._new.folder / name, folder))
        named_here = [name for name in (*folders, ours.env_file) if name and not name.startswith(("/", "~"))]
        for path in (Path(os.path.normpath(folder / name)) for name in named_here):
            if os.path.lexists(self._revision.copy_of(path)):
                self._lend(self._repository.ignored([path]))
            elif path.is_dir() and not (ours.project and path.is_relative_to(self._new.root)):
                # It is only read, and may be large.
                if link := self._make_room(path):
                    link.symlink_to(path)
            else:
                self._lend([path, *path.rglob("*")])
        return replace(
            ours,
            folders=tuple(dict.fromkeys(folders)),
            hosts=tuple(dict.fromkeys([*ours.hosts, *theirs.hosts])),
            env=tuple(dict.fromkeys([*ours.env, *theirs.env])),
        )

    def _lend(self, paths: Iterable[Path]) -> None:
        """Copy those that the revision lacks."""
        for path in paths:
            is_lacking = not os.path.lexists(self._revision.copy_of(path))
            if not is_lacking or "__pycache__" in path.parts or not path.exists():
                continue
            if (copy := self._make_room(path)) and path.is_dir() and not path.is_symlink():
                copy.mkdir()
            elif copy and (path.is_file() or path.is_symlink()):
                shutil.copy2(path, copy, follow_symlinks=path.is_file())

    def _make_room(self, path: Path) -> Path | None:
        """The free place of a file in the copy. None where a link would lead a write out of the copy."""
        copy = self._revision.copy_of(path)
        if not copy.parent.resolve().is_relative_to(self._revision.folder):
            return None
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        return copy

    def _refuse_changed_libraries(self) -> None:
        """Both sides would run the one copy that is installed, and the change would pass unseen."""
        for path in self._repository.changed(self._revision.commit):
            package = next(filter(self._is_installed, (path, *path.parents)), None)
            older = self._revision.copy_of(path)
            if package and not (
                older.is_file() and path.is_file() and older.read_bytes() == path.read_bytes()
            ):
                raise UsageError(
                    f"{path} has changed since {self._revision.ref}, but the program imports "
                    f"{package.stem} as an installed library, so both sides would run the same one. Make it "
                    f"part of the project: pass --root {self._repository.top}, with {package.parent} on "
                    "PYTHONPATH."
                )

    def _is_installed(self, path: Path) -> bool:
        if path.stem not in self._new.imports or not path.is_relative_to(self._repository.top):
            return False
        is_package = (path / "__init__.py").exists() and not (path.parent / "__init__.py").exists()
        return is_package or (str(path.parent) in self._new.python.path and path.suffix in ("", ".py"))
