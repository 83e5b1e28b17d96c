"""What an agent run is started with: its settings, its task, its working folder and its process's world."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.journal.agent_events import Launched
from optimizer.engine.journal.events import Started
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import read_tasks
from optimizer.engine.program.tasks.answers import without_answers
from optimizer.engine.runner import Declared
from optimizer.engine.runner.stage import Patch, Stage
from optimizer.sandbox import folders

Notify = Callable[[str], object]


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What `exec` takes beyond the options of every run. Stored with them, so a resume keeps it."""

    input: str | None = None
    dir: str | None = None
    approve: tuple[str, ...] = ()
    reject: tuple[str, ...] = ()
    sandboxed: bool = False
    cwd: str = ""


def launch_of(started: Started) -> Launch:
    return Launch(
        **{name: value for name, value in started.options.items() if name in Launch.__annotations__}
    )


def given_tasks(options: Options, notify: Notify) -> list[Task] | None:
    """Those of --tasks, which the program's own give way to."""
    return _read(options.tasks, Path(), options, notify) if options.tasks else None


def declared_tasks(source: Source, options: Options, declared: Declared, notify: Notify) -> list[Task]:
    """From what the program's process says that its `tasks` is."""
    origin = declared.tasks_path or declared.tasks
    return _read(origin, source.folder, options, notify) if origin else [Task()]


def _read(origin: object, folder: Path, options: Options, notify: Notify) -> list[Task]:
    read = read_tasks(origin, folder, options)
    notices = list(read.notices)
    tasks = without_answers(read.tasks, notices)
    for notice in notices:
        notify(notice)
    return tasks


def set_out(task: Task, launch: Launch, work: Path, stage: Stage, patch: Patch) -> Launched:
    """Copy the task's files to the working folder, unless the run works in place."""
    if launch.dir is None:
        try:
            _empty(work)
            if task.files is not None:
                stage.copy(task.files, str(work), patch)
        except OSError as error:
            raise UsageError(f"Cannot copy the task's files: {error}.") from error
    given = task.input if launch.input is None else launch.input
    return Launched(given, task.id, dict(task.metadata), task.group, task.files is not None)


def _empty(folder: Path) -> None:
    """The folder itself stays, as a sandbox may have been granted it already."""
    for path in folder.iterdir():
        folders.remove(str(path))
