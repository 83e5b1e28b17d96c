"""What an agent run is started with: its settings, its task, its working folder and its process's world."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.options import Options
from optimizer.core.values import Door, Task
from optimizer.journal.agent_events import Launched
from optimizer.journal.events import Started
from optimizer.sandbox import folders, policy
from optimizer.targets import Source
from optimizer.tasks import load_tasks, settle


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What `exec` takes beyond the options of every run. Stored with them, so a resume keeps it."""

    input: str | None = None
    dir: str | None = None
    approve: tuple[str, ...] = ()
    reject: tuple[str, ...] = ()
    sandboxed: bool = False
    cwd: str = ""


def settings(started: Started) -> tuple[Options, Launch]:
    def taken_by(kind: Any) -> Any:
        names = [each.name for each in fields(kind) if each.name in started.options]
        return kind(**{name: started.options[name] for name in names})

    return taken_by(Options), taken_by(Launch)


def first_task(path: Path, options: Options) -> Task:
    _check_within(path)
    tasks = load_tasks(path, input_column=options.input_column, expected_column=options.expected_column)
    return tasks[0] if tasks else Task()


def declared_task(program: Path, options: Options, path: str | None = None, task: Any = None) -> Task:
    """The first task, from what the program's process says that its `tasks` is."""
    if path is not None:
        return first_task(program.parent / path, options)
    if task is None:
        return Task()
    if isinstance(task["files"], str):
        _check_within(program.parent / task["files"])
    return settle([Task(**task)], program.parent)[0]


def _check_within(path: Path) -> None:
    within = os.environ.get("OPTIMIZE_WITHIN")
    if within and not path.expanduser().resolve().is_relative_to(Path(within).resolve()):
        raise UsageError(f"The tasks name {path}, which is outside the job's files. Upload it instead.")


def set_out(task: Task, launch: Launch, work: Path, home: Path) -> Launched:
    """Copy the task's files to the working folder, unless the run works in place."""
    if launch.dir is None:
        try:
            _empty(work)
            if isinstance(task.files, Mapping):
                _write(task.files, work)
            elif task.files is not None:
                _check_within(Path(task.files))
                folders.copy(str(task.files), str(work), lambda path: _is_kept_out(path, task, home))
        except OSError as error:
            raise UsageError(f"Cannot copy the task's files: {error}.") from error
    return Launched(task.input if launch.input is None else launch.input, task.id, dict(task.metadata))


def _empty(folder: Path) -> None:
    """The folder itself stays, as a sandbox may have been granted it already."""
    for each in folder.iterdir():
        if each.is_symlink() or not each.is_dir():
            each.unlink()
        else:
            folders.remove(str(each))


def _is_kept_out(path: str, task: Task, home: Path) -> bool:
    hidden = task.hidden if isinstance(task.hidden, str | Path) else home
    return policy.is_private(os.path.basename(path)) or path in (str(home), str(hidden))


def _write(files: Mapping[str, str] | Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise UsageError(f"The file name {name!r} leaves its folder. Use a relative name without '..'.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def stage(source: Source, patch: Mapping[str, bytes], folder: Path, home: Path) -> list[str]:
    """Copy the program to where a sandbox may read it, and return everything that it may read."""
    folders.remove(str(folder))
    _write({**source.files, **patch}, folder)
    readable = [str(folder)]
    for name in source.access.folders:
        original = (source.root / Path(name).expanduser()).resolve()
        if not original.exists():
            raise UsageError(f"{source.entry}: access names {name}, which does not exist.")
        if original.is_relative_to(source.root):
            _copy_data(original, folder / original.relative_to(source.root), home)
        else:
            readable += policy.carve(str(original), [str(home)])
    return readable


def _copy_data(original: Path, copy: Path, home: Path) -> None:
    def skip(path: str) -> bool:
        staged = copy / os.path.relpath(path, original)
        return path == str(home) or policy.is_private(os.path.basename(path)) or staged.is_file()

    if original.is_dir():
        folders.copy(str(original), str(copy), skip)
    elif not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        folders.copy_file(str(original), str(copy))


def environment(source: Source, door: Door, *, sandboxed: bool, work: Path) -> dict[str, str]:
    """Every model call goes through the gateway, an SDK's too. A sandboxed program has no other way out."""
    if sandboxed:
        proxy = door.url.removesuffix("/v1").replace("://", f"://rollout:{door.token}@")
        env = policy.environment(str(work))
        env |= {name: os.environ[name] for name in (*source.access.env, "PYTHONPATH") if name in os.environ}
        env |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
    else:
        env = dict(os.environ)
    return env | {
        "OPTIMIZE_GATEWAY_URL": door.url,
        "OPTIMIZE_GATEWAY_TOKEN": door.token,
        "OPENAI_BASE_URL": door.url,
        "OPENAI_API_KEY": door.token,
        "PYTHONHASHSEED": "0",  # A resume must walk a set in the same order.
    }
