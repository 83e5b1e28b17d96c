"""The program under test: its source, sandbox, tasks and goal, checked before anything is spent."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Files, Task
from optimizer.engine.journal.events import Started
from optimizer.engine.journal.home import Home, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Item, Label, Labels
from optimizer.engine.models.names import is_qualified
from optimizer.engine.options import Options
from optimizer.engine.program.python import find_python
from optimizer.engine.program.targets import Source, judges, read_program
from optimizer.engine.program.targets.source import Revision
from optimizer.engine.program.tasks import ReadTasks, digest, read_tasks, tasks_path
from optimizer.engine.runner import Declared, Runner
from optimizer.engine.runs import stored_tasks
from optimizer.engine.runs.task_migration import migrate_tasks
from optimizer.worker.messages import StandIn


@dataclass(frozen=True)
class LoadedProgram:
    source: Source
    runner: Runner
    read: ReadTasks
    tasks_path: Path | None
    tasks_are_transient: bool
    """Whether they came from a caller or from MLflow, where a resume would not find them again."""
    goal: str
    stand_in: StandIn | None
    """Which of our metrics scores a program that has none."""

    @property
    def tasks(self) -> list[Task]:
        return self.read.tasks

    @property
    def our_metrics(self) -> bool:
        is_imported = any(b"optimizer_metrics" in data for data in self.source.modules.values())
        return is_imported or self.stand_in is not None

    @property
    def lacks_expected(self) -> bool:
        """Whether no task has an answer or hidden tests, though the program reads `task.expected`."""
        if any(task.expected is not None or task.hidden for task in self.tasks):
            return False
        trees = (ast.parse(data) for data in self.source.modules.values() if b"expected" in data)
        return any(_reads_expected(node) for tree in trees for node in ast.walk(tree))


def _reads_expected(function: ast.AST) -> bool:
    """A task is a function's first parameter, or the one called `task`."""
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return False
    tasks = {"task", *(first.arg for first in function.args.args[:1])} - {"self", "cls"}
    reads = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    return any(node.attr == "expected" and ast.unparse(node.value) in tasks for node in reads)


def read(program: Path, options: Options, *, need_targets: bool = False) -> Source:
    source = read_program(program, options.root, python_of=partial(find_python, given=options.python))
    if need_targets:
        judges.refuse_marked_judges(source)
    if need_targets and not source.targets:
        raise UsageError(
            f'{program} has no target. Mark a prompt: prompt = optimize("..."), after '
            "`from optimizer import optimize`."
        )
    if not source.has_main:
        raise UsageError(f"{program} has no main. Add `def main(task):`, which runs the agent on one task.")
    return source


def read_again(start: Started) -> Source:
    python_of = partial(find_python, recorded=start.python)
    return read_program(Path(start.program), start.root, start.import_roots, python_of)


def first_changed(files: Mapping[str, bytes], copy: Path) -> str | None:
    """The name of a file that is not as in a run's copy."""
    for name, content in files.items():
        if not (copy / name).is_file() or (copy / name).read_bytes() != content:
            return name
    return None


def named_models(source: Source) -> list[str]:
    """The models that the source asks for by `model="provider/name"`, or marks as a target's value."""
    names = [target.value for target in source.targets if target.kind == "choice"]
    for data in source.modules.values():
        if re.search(rb"model\s*=", data):
            keywords = (node for node in ast.walk(ast.parse(data)) if isinstance(node, ast.keyword))
            names += [
                keyword.value.value
                for keyword in keywords
                if keyword.arg == "model" and isinstance(keyword.value, ast.Constant)
            ]
    return [name for name in names if isinstance(name, str) and is_qualified(name)]


def read_columns(source: Source) -> set[str] | None:
    """The columns that the program takes from `task.metadata` by name. None if it may read any."""
    names, uses = [], 0
    for data in source.modules.values():
        for node in ast.walk(ast.parse(data)) if b"metadata" in data else ():
            match node:
                case ast.Attribute(attr="metadata"):
                    uses += 1
                case ast.Subscript(ast.Attribute(attr="metadata"), ast.Constant(name)) | ast.Call(
                    ast.Attribute(ast.Attribute(attr="metadata"), "get"), [ast.Constant(name), *_]
                ):
                    names.append(str(name))
    return set(names) if len(names) == uses else None


def start_runner(source: Source, options: Options, home: Home) -> Runner:
    settings: dict[str, Any] = {
        "sandbox": not options.no_sandbox,
        "timeout": options.timeout,
        "secret": [home.path],
    }
    if not options.ray:
        return Runner(source, **settings)
    from optimizer.engine.runner.cluster import RayRunner

    return RayRunner(source, address=options.ray, **settings)


def inspect(
    source: Source,
    runner: Runner,
    options: Options,
    resumed: Journal | None = None,
    given: Any = None,
) -> LoadedProgram:
    """`given` is a list or a data frame of tasks, to use instead of the program's."""
    if options.tasks and (path := tasks_path(options.tasks, Path())):
        runner.hide([path])
    declared = runner.inspect()
    origin, folder = _origin(source, declared, options, given)
    found = _recorded(resumed, origin, folder, options) if resumed else read_tasks(origin, folder, options)
    path = tasks_path(origin, folder)
    _refuse_tasks_as_pool(source, path)
    runner.hide_tasks(found.tasks, path)
    transient = given is not None or (path is None and isinstance(origin, str))
    stand_in: StandIn | None = None if declared.has_metric else "judge" if options.goal else "exact"
    return LoadedProgram(source, runner, found, path, transient, options.goal or declared.goal, stand_in)


def store_ratings(loaded: LoadedProgram, home: Home, run_id: str = "") -> None:
    """The ratings in a log become the project's labels."""
    Labels(home).add(
        Label(Item(rated.input, rated.reply), rated.good, rated.why, "log", run_id, loaded.source.entry)
        for rated in loaded.read.rated
    )


def _refuse_tasks_as_pool(source: Source, tasks: Path | None) -> None:
    for target in source.targets:
        file = (source.folder / target.file).resolve()
        if target.kind == "examples" and tasks and file == tasks.resolve():
            raise UsageError(
                f"{target.file} is both the tasks and a pool, which `optimize apply` would overwrite. "
                'Give the pool a new file, as in File("pool.jsonl"): the search fills it from the tasks.'
            )


def inspect_older(
    source: Source, revision: Revision, runner: Runner, current: LoadedProgram
) -> LoadedProgram:
    """An older revision of a program, which is given the current one's tasks and goal."""

    def older(files: Files | None) -> Path | None:
        return revision.copy_of(current.source.folder / files) if isinstance(files, str | Path) else None

    # It has copies of its own of the answers and the hidden tests.
    copies = [replace(task, files=older(task.files), hidden=older(task.hidden)) for task in current.tasks]
    runner.hide_tasks(copies, older(current.tasks_path))
    with revision.explaining():
        runner.inspect()
    return replace(current, source=source, runner=runner)


def require_metric(loaded: LoadedProgram, options: Options) -> None:
    """Only agreement with the baseline needs none."""
    by_agreement = options.seeks_saving and all(task.expected is None for task in loaded.tasks)
    if loaded.stand_in != "exact" or by_agreement:
        return
    judged = 'pass --goal "..." to have a model judge each rollout'
    if loaded.goal:
        judged = "add `from optimizer_metrics import judge as metric` to have a model judge by its goal"
    raise UsageError(
        f"{loaded.source.entry} has no metric. Add `def metric(task, rollout):` that returns 0 to 1, or "
        f"`from optimizer_metrics import exact as metric` to compare with expected answers, or {judged}."
    )


def _origin(source: Source, declared: Declared, options: Options, given: Any) -> tuple[Any, Path]:
    """Where the tasks are, and the folder that their relative paths start from."""
    if given is not None:
        return given, Path.cwd()
    if options.tasks:
        return options.tasks, Path.cwd()
    return declared.tasks_path or ([Task()] if declared.tasks is None else declared.tasks), source.folder


def _recorded(journal: Journal, origin: Any, folder: Path, options: Options) -> ReadTasks:
    """The tasks that the run began with, unless the user has changed them."""
    if not (journal.folder / stored_tasks.FILE).exists():
        migrate_tasks(journal, origin, folder, options)
    stored = stored_tasks.load(journal.folder)
    start = started(journal)
    if stored and stored.came_from(tasks_path(origin, folder)):
        tasks = stored.tasks
    else:
        tasks = read_tasks(origin, folder, options).tasks
        if digest(tasks) != start.tasks_digest:
            with suppress(UsageError):
                tasks = read_tasks(origin, folder, options, knows_logs=False).tasks
    if digest(tasks) != start.tasks_digest:
        raise UsageError(
            f"The tasks have changed since run {start.run_id} began, so its scores no longer hold. "
            "Restore them, or start a new run."
        )
    return ReadTasks(tasks, (), None)
