"""The files that a rollout sees: a copy of the patched program, its declared folders and its task's files."""

import glob
import hashlib
import heapq
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Files, Task
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import read_tasks, tasks_path
from optimizer.engine.runner import env_file, mirrors
from optimizer.engine.runner.project import Selection, is_dotenv, is_upload, off_path
from optimizer.sandbox import folders
from optimizer.sandbox.network import certificates
from optimizer.sandbox.policy import carve, inside, is_private
from optimizer.worker.declarations import Declared
from optimizer.worker.loader import Layout
from optimizer.worker.messages import Surroundings

Patch = Mapping[str, bytes]
_MOST_MATCHES = 5
_MOST_WITHHELD = 20
"""Every rollout is told of them, and there may be one for each task."""
_PLAIN_TASKS_PATH = re.compile(rb"""^tasks *= *["']([^"'\\\n\0]+)["']\s*(?:#|$)""", re.MULTILINE)


class Stage:
    """Landlock can only allow, so a program runs from a copy that has nothing secret beside it.

    `shipped_from` is the project's root on the machine that sent it here.
    """

    def __init__(self, source: Source, sandbox: bool, shipped_from: str | None = None) -> None:
        self._source, self._sandbox, self._shipped = source, sandbox, shipped_from is not None
        self.root = os.path.realpath(source.root)
        self.secret: frozenset[str] = frozenset()
        self._named = [
            os.path.normpath(source.folder / os.path.expanduser(name)) for name in source.access.folders
        ]
        for name, path in zip(source.access.folders, self._named, strict=True):
            if not os.path.exists(path):
                raise UsageError(
                    f'{source.entry}: Access(folders=...) names "{name}", but there is no {path}.'
                )
        self.declared = [os.path.realpath(path) for path in self._named]
        self._home = os.path.expanduser("~") if sandbox and not is_upload() else ""
        self._own = {f"{self.root}/{name}" for name in source.files}
        self._above_own = {str(folder) for path in self._own for folder in Path(path).parents}
        self._targets = {
            f"{root}/{name}": name
            for root in {self.root, shipped_from or self.root, os.path.realpath(source.working_root)}
            for name in source.file_targets
        }
        self._left_out: set[str] = set()
        """What the project's copy lacks, though a task or a declared folder may still show it."""
        self.pruned: list[str] = []
        """What was staged before it was known to belong to the tasks."""
        self.notices: list[str] = []
        self._withheld: list[str] = []
        self._rights: tuple[tuple[str, ...], tuple[str, ...]] | None = None
        self._mirrors: set[str] = set()
        self._lock = threading.RLock()
        if settings := env_file.declared_path(source):
            self.hide([settings])
        # Known before the import, so that many tasks do not count toward the limit on the project's size.
        if named := _PLAIN_TASKS_PATH.search(source.files[source.entry]):
            self._leave_out([source.folder / os.fsdecode(named[1])])

    def hide(self, paths: Iterable[Path | str]) -> None:
        with self._lock:
            real = {os.path.realpath(path) for path in paths}
            self.secret |= real
            self._rights = None
            self._leave_out(real)

    def hide_tasks(self, tasks: Sequence[Task], path: Path | str | None) -> None:
        self.hide([*self._folders(task.hidden for task in tasks), *filter(None, [path])])
        self._leave_out_files(tasks)

    def leave_out_declared(self, declared: Declared) -> None:
        """The program's own tasks stay out of the project's copy even when --tasks stands in for them."""
        origin = declared.tasks_path or declared.tasks
        if path := tasks_path(origin, self._source.folder):
            self._leave_out([path])
        if self._source.access.project and (path or declared.tasks):
            with suppress(UsageError):  # If they are the tasks in use, their reader reports it.
                tasks = read_tasks(origin, self._source.folder, Options()).tasks
                self._leave_out(self._folders(task.hidden for task in tasks))
                self._leave_out_files(tasks)

    def _folders(self, files: Iterable[Files | None]) -> set[str]:
        named = {folder for folder in files if isinstance(folder, str | Path)}
        return {os.path.realpath(self._source.folder / folder) for folder in named}

    def _leave_out_files(self, tasks: Sequence[Task]) -> None:
        """A task may also be set on the application itself."""
        modules = [Path(self.root, name) for name in self._source.modules]
        holders = {str(folder) for module in modules for folder in module.parents}
        self._leave_out(self._folders(task.files for task in tasks) - holders)

    def _leave_out(self, paths: Iterable[Path | str]) -> None:
        with self._lock:
            fresh = {path for path in map(os.path.realpath, paths) if path.startswith(self.root + "/")}
            fresh -= self._left_out
            self._left_out |= fresh
            self._withheld = heapq.nsmallest(_MOST_WITHHELD, self._left_out, key=len)
            for mirror in self._mirrors:
                for path in fresh:
                    self._prune(mirror, path)

    def _prune(self, mirror: str, path: str) -> None:
        if path in self._own or not (mirrors.holds(mirror, path) and os.path.lexists(mirror + path)):
            return
        if path not in self._above_own:
            folders.remove(mirror + path)
            self.pruned.append(path)
            return
        for name in os.listdir(mirror + path):
            self._prune(mirror, f"{path}/{name}")

    def layout(self, mirror: str, program_text: str = "") -> Layout:
        source = self._source
        roots = list(source.import_roots)
        if source.access.project:  # For what a subprocess imports, or a name that is worked out as it runs.
            roots += [root for root in ("src", ".") if root not in roots]
        return Layout(self.root, mirror, source.entry, roots, sorted(source.local_names), program_text)

    def surroundings(self, mirror: str, missing: dict[str, str], emptied: dict[str, str]) -> Surroundings:
        """`missing` are the variables of the `.env` files that the program does not get."""
        access = self._source.access
        redirects = {path: f"{mirror}{self.root}/{name}" for path, name in self._targets.items()}
        return Surroundings(
            project=access.project,
            folders=self.declared,
            withheld=self._withheld,
            env=list(access.env),
            env_file=access.env_file,
            missing_variables=missing,
            home=self._home,
            off_path=self._off_path,
            redirects=emptied | (redirects if mirror else {}),
        )

    @cached_property
    def _off_path(self) -> dict[str, str]:
        return off_path(self._source)

    def matches(self, pattern: str) -> list[str]:
        """The project's data files that fit it, in one folder. A sandbox asks, so no secret is named."""
        folder, name = os.path.split(pattern)
        if "\0" in pattern or not inside(folder := os.path.realpath(folder), [self.root]):
            return []
        paths = (f"{folder}/{found}" for found in sorted(glob.glob(name, root_dir=folder)))
        data = (path for path in paths if os.path.isfile(path) and not path.endswith(".py"))
        shown = (path for path in data if not (self.withholds(path) or any(map(is_private, path.split("/")))))
        return list(islice(shown, _MOST_MATCHES))

    def withholds(self, path: str) -> bool:
        """Whether it belongs to the tasks or to the runs, so that no declaration would give it."""
        places = {path, *map(str, Path(path).parents)}
        if inside(path, [self.root]):  # A job's upload lies in the home, which is secret.
            places -= set(map(str, Path(self.root).parents))
        return not (places.isdisjoint(self.secret) and places.isdisjoint(self._left_out))

    def furnish(self, home: str) -> None:
        """What is declared as "~/notes" lies there in a sandbox's HOME too."""
        for name, path in sorted(zip(self._source.access.folders, self._named, strict=True)):
            if name.startswith("~/") and not os.path.lexists(link := Path(home, name[2:])):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)

    def rights(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The parts of the declared folders that may be read, and the folders that may only be listed."""
        with self._lock:
            if self._rights is None:
                shown = self._shown()
                # A File target's original would be the baseline's text under any candidate.
                secret = self.secret.union(self._targets, *map(_private, shown))
                read = tuple(part for folder in shown for part in carve(folder, secret))
                read += tuple(certificates.files()) if self._source.access.hosts else ()
                self._rights = read, tuple(path for path in shown if path not in read and os.path.isdir(path))
            return self._rights

    def _shown(self) -> list[str]:
        # A job's upload lies in the home, which is secret, yet it may read its own folders.
        walls = [secret for secret in self.secret if not inside(self.root, [secret])]
        return [
            path
            for path in self.declared
            if not inside(path, walls if inside(path, [self.root]) else self.secret)
            and not is_private(os.path.basename(path))
        ]

    def toolchains(self) -> tuple[str, ...]:
        """Model-written code may read a declared folder only if it holds programs on PATH."""
        if not self.declared:
            return ()
        path = [os.path.realpath(folder) for folder in os.get_exec_path()]
        holders = [folder for folder in self.declared if any(inside(entry, [folder]) for entry in path)]
        return tuple(
            part for part in self.rights()[0] if inside(part, holders) and not inside(self.root, [part])
        )

    def program(self, home: str, patch: Patch) -> str:
        """Stage a candidate, once, for rollouts to share. Returns its mirror."""
        digest = hashlib.sha256(repr(sorted(patch.items())).encode()).hexdigest()[:20]
        mirror = f"{os.path.realpath(home)}/{digest}"
        with self._lock:
            if mirror not in self._mirrors:
                folders.remove(mirror)
                mirrors.clone(self.baseline(home), mirror, os.link)
                mirrors.write(patch, mirror + self.root)
                mirrors.compile(patch, mirror + self.root, self._source.python)
                self._link_declared(mirror)
                if not self._sandbox:
                    mirrors.link(self.root, mirror, lambda _: False)
                self._mirrors.add(mirror)
        return mirror

    def project(self, home: str, patch: Patch, mirror: str) -> None:
        """Make `mirror` a writable copy of the project, without the program's own file."""
        mirrors.clone(self.baseline(home), mirror, folders.copy_file)
        mirrors.write(patch, mirror + self.root)
        mirrors.remove_module(Path(mirror + self.root, self._source.entry))
        self._link_declared(mirror)

    def refresh(self, patch: Patch, mirror: str) -> None:
        """Bring the code in an earlier copy of the project up to date."""
        files = {**self._source.files, **patch}
        del files[self._source.entry]
        mirrors.write(files, mirror + self.root)

    def program_text(self, patch: Patch, folder: str) -> str:
        """Put the program's own file where the project's copy does not show it. Returns its path."""
        entry = self._source.entry
        mirrors.write({"program.py": patch.get(entry, self._source.files[entry])}, folder)
        return f"{folder}/program.py"

    def export(self, mirror: str) -> None:
        """All that another machine needs, but for the folders that are declared by an absolute path."""
        self._lay_out(mirror)

        def skip(path: str) -> bool:
            not_in_copy = path in self._left_out or is_dotenv(os.path.basename(path))
            return self._is_secret(path) or (self._source.access.project and not_in_copy)

        for name, path in zip(self._source.access.folders, self._named, strict=True):
            if name.startswith(("/", "~")) or not mirrors.holds(mirror, path):
                continue
            if (real := os.path.realpath(path)) in self._shown():
                mirrors.merge(real, mirror + path, skip)
            else:
                os.makedirs(mirror + path, exist_ok=True)

    def baseline(self, home: str) -> str:
        """The project as it was when it was first needed. Later edits do not reach a run."""
        mirror = f"{os.path.realpath(home)}/baseline"
        with self._lock:
            if mirror not in self._mirrors:
                folders.remove(mirror)
                self._lay_out(mirror)
                mirrors.compile(self._source.files, mirror + self.root, self._source.python)
                self._mirrors.add(mirror)
        return mirror

    def _lay_out(self, mirror: str) -> None:
        selection = Selection(self._source, self.declared, self._left_out.__contains__, self._shipped)
        paths = selection.paths()
        self.notices = selection.notices
        mirrors.write(self._source.files, mirror + self.root)
        mirrors.fill(mirror, self.root, paths)

    def _link_declared(self, mirror: str) -> None:
        copied = self._source.access.project

        def skip(path: str) -> bool:
            return self._is_secret(path) or (copied and inside(os.path.realpath(path), [self.root]))

        for path in self._named:
            mirrors.link(path, mirror, skip)

    def _is_secret(self, path: str) -> bool:
        is_ours = path in self.secret and not inside(self.root, [path])
        return is_ours or is_private(os.path.basename(path))

    def copy(self, files: Files, target: str, patch: Patch | None) -> None:
        """Copy a task's files, with the candidate in any File target and without whatever secrets lie there.

        With no `patch`, a File target becomes a link to its original, which another machine fills in.
        """
        if isinstance(files, Mapping):
            mirrors.write({name: self._candidate(name, text, patch) for name, text in files.items()}, target)
            return
        source = os.path.realpath(self._source.folder / files)
        if not os.path.isdir(source):
            raise UsageError(f"{source}: a task names this folder, but it is not there.")
        entry = f"{self.root}/{self._source.entry}"
        placed: dict[str, str] = {}

        def skip(path: str) -> bool:
            if path in self.secret or path == entry or is_private(os.path.basename(path)):
                return True
            real = os.path.realpath(path) if self._targets and os.path.islink(path) else path
            if real in self._targets:
                placed[os.path.relpath(path, source)] = self._targets[real]
            return real in self._targets

        folders.copy(source, target, skip)
        for place, name in placed.items():
            if patch is None:
                os.symlink(f"{self.root}/{name}", f"{target}/{place}")
            else:
                mirrors.write({place: patch.get(name, self._source.files[name])}, target)

    def _candidate(self, name: str, text: str, patch: Patch | None) -> bytes:
        """Files that a task holds as text have no place, so a target is known by its name and text."""
        for target in self._source.file_targets & (patch or {}).keys():
            same_name = Path(target).name == Path(name).name
            if patch and same_name and self._source.files[target].splitlines() == text.encode().splitlines():
                return patch[target]
        return text.encode()


def _private(folder: str) -> Sequence[str]:
    found = []
    for parent, subfolders, names in os.walk(folder):
        found += [os.path.join(parent, name) for name in (*subfolders, *names) if is_private(name)]
        subfolders[:] = [name for name in subfolders if not is_private(name)]
    return found
