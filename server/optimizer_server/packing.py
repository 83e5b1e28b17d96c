"""Chooses what `--server` uploads: what the run would read, less what is private or ignored."""

import base64
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.ignored import Ignored
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.runner import Runner
from optimizer.engine.runner.project import Selection
from optimizer.engine.runs.loading import inspect
from optimizer.sandbox.policy import is_private
from optimizer_server.limits import check_job_access, check_job_optimizer, check_job_tasks

OUTSIDE_TASKS = Path(".tasks")
"""Where the upload holds `--tasks` that lie outside the project."""
MOST_NAMED = 5


def pack(
    source: Source, options: Options, home: Home, notify: Callable[[str], None], against: Source | None = None
) -> dict[str, Any]:
    """The body of POST /v1/jobs. Its paths start at the deepest folder that holds all the program's files."""
    check_job_optimizer(options.optimizer)
    check_job_tasks(options.tasks)
    sources = [source, against] if against else [source]
    needed: set[Path] = set()
    tasks: set[Path] = set()
    for side in sources:
        check_job_access(side.access)
        needed |= _code(side) | _declared_folders(side)
        tasks |= _tasks(side, options, home)
    is_inside = all(path.is_relative_to(source.root) for path in tasks)
    outside = tasks if options.tasks and not is_inside else set()
    needed |= tasks - outside
    root = _common([*(side.root for side in sources), *(path.parent for path in needed)])
    above_tasks = _common(path.parent for path in outside) if outside else root
    for side in sources:
        _check_root(side, root)

    def name(path: Path) -> str:
        return path.relative_to(root).as_posix()

    def task_name(path: Path) -> str:
        return (OUTSIDE_TASKS / path.relative_to(above_tasks)).as_posix() if outside else name(path)

    project = {file for side in sources for file in _project(side, outside | {home.path}, notify)}
    files = {name(file): file for file in _sendable(needed, project, root, home, notify)}
    files |= {task_name(file): file for file in _sendable(outside, (), above_tasks, home, notify)}
    chosen = _job_options(options)
    if options.tasks:
        chosen["tasks"] = task_name(_given_tasks(options.tasks))
    body = _contents(files) | {"program": name(source.program), "options": chosen}
    return body | ({"against": name(against.program)} if against else {})


def _job_options(options: Options) -> dict[str, Any]:
    """Only those in use, since an older server refuses any that it does not know."""
    return {
        option.name: getattr(options, option.name)
        for option in fields(Options)
        if not option.metadata["local"] and getattr(options, option.name) != option.default
    }


def _code(source: Source) -> set[Path]:
    # A pool may not exist yet.
    named = {path for name in source.files if (path := source.root / name).exists()}
    settings = source.root / "pyproject.toml"  # It may say where the packages lie.
    return named | {settings} if _imports_from_elsewhere(source) and settings.is_file() else named


def _imports_from_elsewhere(source: Source) -> bool:
    return any(source.root / folder != source.folder for folder in source.import_roots)


def _declared_folders(source: Source) -> set[Path]:
    """An absolute one is taken to be the server's."""
    relative = (name for name in source.access.folders if not name.startswith(("/", "~")))
    return {_beside(source, name) for name in relative}


def _tasks(source: Source, options: Options, home: Home) -> set[Path]:
    """The task file and the tasks' folders."""
    with Runner(source, secret=[home.path]) as runner:
        declared = None if options.tasks else runner.inspect().tasks_path
        check_job_tasks(declared)
        tasks = inspect(source, runner, options).tasks
    names = [declared, *(folder for task in tasks for folder in (task.files, task.hidden))]
    found = {_beside(source, name) for name in names if isinstance(name, str | Path)}
    return found | {_given_tasks(options.tasks)} if options.tasks else found


def _given_tasks(path: str) -> Path:
    return Path(path).expanduser().resolve()


def _beside(source: Source, name: str | Path) -> Path:
    return Path(os.path.normpath(source.folder / name))


def _common(folders: Iterable[Path]) -> Path:
    return Path(os.path.commonpath(list(folders)))


def _check_root(source: Source, root: Path) -> None:
    """A job's project is its upload, so a wider one could change what the program imports and opens."""
    if root != source.root and (source.access.project or _imports_from_elsewhere(source)):
        raise UsageError(
            f"The run needs files from outside its project, {source.root}, and a job has nothing but its "
            f"project. Move them into it, or pass --root {root} if the program works from there."
        )


def _project(source: Source, left_out: Collection[Path], notify: Callable[[str], None]) -> Iterator[Path]:
    """The data of the program's packages, and with `Access(project=True)` all that a rollout's copy has."""
    declared = [os.path.realpath(path) for path in _declared_folders(source)]
    selection = Selection(source, declared, lambda path: Path(path) in left_out, shipped=False)
    paths = selection.paths()
    for notice in selection.notices:
        notify(notice)
    return filter(Path.is_file, map(Path, paths))


def _sendable(
    needed: Collection[Path], project: Collection[Path], root: Path, home: Home, notify: Callable[[str], None]
) -> set[Path]:
    found = {path: set(_files(path, home)) for path in needed}
    everything = set(project).union(*found.values())
    ignored = Ignored(root)
    withheld = {
        file for file in everything if ignored(file) or _is_private(file, needed, everything, ignored)
    }
    for path, under in sorted(found.items()):
        if under and under <= withheld:
            raise UsageError(
                f"The run needs {path}, which is private or ignored by git, and so is never uploaded. "
                "Stop ignoring it, or use a copy that is not ignored."
            )
    if names := sorted({file.name for file in withheld}):
        more = ", ..." if len(names) > MOST_NAMED else ""
        notify(f"Not uploaded, being private or ignored: {', '.join(names[:MOST_NAMED])}{more}")
    return everything - withheld


def _files(path: Path, home: Home) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        skipped = {"__pycache__", *([home.path.name] if Path(folder) == home.path.parent else [])}
        folders[:] = [name for name in folders if name not in skipped and not is_private(name)]
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def _is_private(file: Path, named: Collection[Path], uploaded: Collection[Path], ignored: Ignored) -> bool:
    """A link counts as private unless the run names it, or it leads to something that is uploaded anyway."""
    if not file.is_symlink():
        return is_private(file.name)
    target = file.resolve()
    within = file in named or target in uploaded
    hidden = is_private(file.name) or any(map(is_private, target.parts))
    return hidden or not within or ignored(target)


def _contents(files: dict[str, Path]) -> dict[str, Any]:
    body: dict[str, Any] = {"files": {}, "binary_files": {}}
    for name, file in sorted(files.items()):
        content = file.read_bytes()
        try:
            body["files"][name] = content.decode()
        except UnicodeDecodeError:
            body["binary_files"][name] = base64.b64encode(content).decode()
    return body
