"""An agent under `exec`: the program is imported, and its `main` runs under a replay.

It waits for the engine's reply to each report, so that no effect can follow a call which is not yet in the
journal.
"""

import asyncio  # noqa: F401  # Tasks are numbered as branches only if it is loaded before recording begins.
import ctypes
import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.values import Task
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import Answer, Request, is_ours, is_users, recording
from optimizer.harness.calls.recording import describe
from optimizer.harness.interrupts import approve, handle, reject
from optimizer.sandbox import folders
from optimizer.worker import libraries
from optimizer.worker.agent.messages import ChooseTask, Chosen, Execute, Observed, Over, Record, SavedInput
from optimizer.worker.agent.repeats import Effects, Unrepeated
from optimizer.worker.agent.replay import Diverged, Replay, Saved
from optimizer.worker.agent.terminal import ask
from optimizer.worker.declarations import read_tasks, takes
from optimizer.worker.loader import Layout, awaited, load
from optimizer.worker.messages import Noticed, Value
from optimizer.worker.program import Program


def execute(program: Program, order: Execute) -> None:
    _serve_patched(order.patch)
    if order.dspy:
        _point_dspy_at_gateway(program)
    program.report(_outcome(program, order))
    # End as plain Python does: wait for threads, run what atexit holds, and flush the files left open.
    ctypes.pythonapi.Py_Exit(0)


def _ask(program: Program, message: object) -> Any:
    try:
        return program.engine.ask(message, Value).value
    except (EOFError, ConnectionError):
        os._exit(1)


def _serve_patched(files: Mapping[str, str]) -> None:
    """Import these files with the prompts that the run started with, and from where they really lie."""
    original = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if (text := files.get(os.path.realpath(loader.path))) is not None:
            return loader.source_to_code(text.encode("latin-1"), loader.path)
        return original(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _point_dspy_at_gateway(program: Program) -> None:
    """As in a rollout, so that a program which can be optimized can be executed too."""
    with suppress(ImportError):  # The program's own import reports it, with its line.
        import dspy

        dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
        libraries.prepare(program.setting.seed, lambda step: _ask(program, Observed(step)))


def _run(program: Program, order: Execute) -> Any:
    in_project = program.surroundings.project
    os.chdir(order.import_in)
    module = _import(program.layout)
    chosen = order.task or _choose_task(program, module, order)
    has_own_folder = order.in_place or chosen["has_files"]
    folder = program.layout.copy if in_project and not has_own_folder else program.setting.dir
    if not order.in_place:
        os.environ["OPTIMIZE_WORKING_COPY"] = folder
    program.watch.in_task_folder = has_own_folder and not in_project
    os.chdir(program.setting.cwd)
    fields = {name: chosen[name] for name in ("id", "metadata", "group")}
    output = awaited(module.main(Task(chosen["task"], **fields, dir=Path(folder))))
    for miss in program.misses():
        program.report(Noticed(miss.text))
    return output


def _import(layout: Layout) -> ModuleType:
    try:
        module = load(layout)
    except OptimizerError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"{_place(error) or layout.program}: the import failed with {describe(error)}"
        ) from error
    if not callable(getattr(module, "main", None)):
        raise UsageError(f"{layout.program} has no main. Add `def main(task):`.")
    if not takes(module.main, 1):
        raise UsageError(f"{layout.program}: main must take one argument. Write `def main(task):`.")
    return module


def _choose_task(program: Program, module: ModuleType, order: Execute) -> dict[str, Any]:
    if program.surroundings.project:  # The copy must lose the folders of them all.
        declared = read_tasks(module, program.layout)
    else:
        declared = {} if order.has_tasks else read_tasks(module, program.layout, most=1)
    chosen = Chosen(**_ask(program, ChooseTask(declared)))
    for path in chosen.prune:
        folders.remove(program.layout.mirror + path)
    return chosen.task


def _place(error: BaseException) -> str:
    frames = [each for each in traceback.extract_tb(error.__traceback__) if is_users(each.filename)]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else ""


def _failure(error: BaseException) -> str:
    """Our own errors are sentences. A bug in the program gets its traceback, without the harness's frames."""
    if isinstance(error, OptimizerError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [each for each in report.stack if not is_ours(each.filename)]
    return "".join(report.format()).strip()


def _outcome(program: Program, order: Execute) -> Over:
    def flags(request: Request) -> Answer | None:
        if request.effect in order.reject:
            return reject(f'The user does not allow "{request.effect}".')
        return approve() if request.effect in order.approve else None

    def record(tag: Any, /, **data: Any) -> None:
        _ask(program, Record(tag, data))

    replay = Replay(
        {path: Saved(**each) for path, each in order.saved.items()},
        set(order.ended_branches),
        {name: Answer(**each) for name, each in order.answers.items()},
        lambda path: _ask(program, SavedInput(path)),
        record,
        ask if order.interactive else None,
    )
    effects = Effects()
    sys.addaudithook(effects.audit)
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = map(Unrepeated, streams)
    output, error = None, None
    try:
        with recording(replay), handle(flags) if order.approve or order.reject else nullcontext():
            output = _run(program, order)
    except BaseException as raised:
        error = None if isinstance(raised, SystemExit) and not raised.code else raised
    sys.stdout, sys.stderr = streams
    if not replay.paused:
        happened = f"raises {describe(error)}" if error else "returns"
        place = (error and _place(error)) or program.layout.program
        with suppress(Diverged):
            replay.check_reached("", f"{place}: the program now {happened}")
    if replay.diverged:
        return Over("diverged", str(replay.diverged))
    if replay.paused:
        return Over("paused", "\n".join(effects.unrecorded(replay.finished)))
    if error:
        message, _ = program.advisor.added_to(_failure(error), error)
        return Over("refused" if isinstance(error, UsageError) else "failed", message)
    return Over("finished", output=plain(output))
