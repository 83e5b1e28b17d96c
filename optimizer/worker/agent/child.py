"""The agent's own process: it imports the program and runs `main` under a replay.

It waits for the engine's reply to each report, so that no effect can follow a call which is not yet in the
journal.
"""

import asyncio  # noqa: F401  # Tasks are numbered as branches only if it is loaded before recording begins.
import atexit
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.values import Credentials, Task
from optimizer.engine.runner import mirrors
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import Answer, Request, is_ours, is_users, recording
from optimizer.harness.calls.recording import describe
from optimizer.harness.interrupts import approve, handle, reject
from optimizer.worker import watch
from optimizer.worker.agent.messages import ChooseTask, Chosen, Confinement, Execute, Observed, Over, Record
from optimizer.worker.agent.repeats import Effects, Unrepeated
from optimizer.worker.agent.replay import Diverged, Replay, Saved
from optimizer.worker.agent.terminal import ask
from optimizer.worker.declarations import read_tasks, takes
from optimizer.worker.faults import Explainer
from optimizer.worker.loader import Layout, awaited, load
from optimizer.worker.mends import Mends
from optimizer.worker.messages import Channel, Noticed, Surroundings, Value


def _report(engine: Channel, message: object) -> Any:
    try:
        return engine.ask(message, Value).value
    except (EOFError, ConnectionError):
        _die()


def _record(engine: Channel, tag: Any, /, **data: Any) -> None:
    _report(engine, Record(tag, data))


def _die() -> NoReturn:
    os._exit(1)


def _outlive_nobody(lifeline: int) -> None:
    os.read(lifeline, 1)
    _die()


def _serve_patched(files: Mapping[str, str]) -> None:
    """Import these files with the prompts that the run started with, and from where they really lie."""
    original = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if (text := files.get(os.path.realpath(loader.path))) is not None:
            return loader.source_to_code(text.encode("latin-1"), loader.path)
        return original(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def _point_dspy_at_gateway(engine: Channel, seed: int) -> None:
    """As in a rollout, so that a program which can be optimized can be executed too."""
    import dspy

    from optimizer.worker import libraries

    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    libraries.prepare(seed, lambda step: _report(engine, Observed(step)))


class _Program:
    """The program in its surroundings."""

    def __init__(self, engine: Channel, layout: Layout, given: Surroundings, order: Execute) -> None:
        self._engine, self._layout, self._order = engine, layout, order
        self._in_project = given.project
        self._cwd = layout.copy if given.project else os.path.realpath(order.dir)
        self._watch = watch.Watch(layout, self._cwd)
        writable = (self._cwd, os.path.realpath(order.dir))
        self._explainer = Explainer(layout, Mends(layout, given, self._watch, writable, order.sandboxed))
        watch.redirect(given.redirects)
        self._watch.begin()

    def run(self) -> Any:
        program, order = self._import(), self._order
        chosen = order.task or self._choose_task(program)
        has_own_folder = order.in_place or chosen["has_files"]
        folder = self._layout.copy if self._in_project and not has_own_folder else order.dir
        if not order.in_place:
            os.environ["OPTIMIZE_WORKING_COPY"] = os.path.realpath(folder)
        self._watch.in_task_folder = has_own_folder and not self._in_project
        os.chdir(self._cwd)
        fields = {name: chosen[name] for name in ("id", "metadata", "group")}
        output = awaited(program.main(Task(chosen["task"], **fields, dir=Path(folder))))
        for miss in self._explainer.misses():
            _report(self._engine, Noticed(miss))
        return output

    def advice(self, error: BaseException) -> str:
        mend = self._explainer.mend(error)
        return f"\n{mend.advice}" if mend and not mend.is_in(str(error)) else ""

    def _import(self) -> ModuleType:
        layout = self._layout
        try:
            program = load(layout)
        except OptimizerError:
            raise
        except (Exception, SystemExit) as error:
            place = _place(error) or layout.program
            raise UsageError(f"{place}: the import failed with {describe(error)}") from error
        if not callable(getattr(program, "main", None)):
            raise UsageError(f"{layout.program} has no main. Add `def main(task):`.")
        if not takes(program.main, 1):
            raise UsageError(f"{layout.program}: main must take one argument. Write `def main(task):`.")
        return program

    def _choose_task(self, program: ModuleType) -> dict[str, Any]:
        if self._in_project:  # The copy must lose the folders of them all.
            declared = read_tasks(program, self._layout)
        else:
            declared = {} if self._order.has_tasks else read_tasks(program, self._layout, most=1)
        chosen = Chosen(**_report(self._engine, ChooseTask(declared)))
        for path in chosen.prune:
            mirrors.remove(self._layout.mirror + path)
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


def _outcome(engine: Channel, layout: Layout, given: Surroundings, order: Execute) -> Over:
    def flags(request: Request) -> Answer | None:
        if request.effect in order.reject:
            return reject(f'The user does not allow "{request.effect}".')
        return approve() if request.effect in order.approve else None

    replay = Replay(
        {path: Saved(**each) for path, each in order.saved.items()},
        set(order.ended_branches),
        {name: Answer(**each) for name, each in order.answers.items()},
        partial(_record, engine),
        ask if order.interactive else None,
    )
    program = _Program(engine, layout, given, order)
    effects = Effects()
    sys.addaudithook(effects.audit)
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = map(Unrepeated, streams)
    output, error = None, None
    try:
        with recording(replay), handle(flags) if order.approve or order.reject else nullcontext():
            output = program.run()
    except BaseException as raised:
        error = None if isinstance(raised, SystemExit) and not raised.code else raised
    sys.stdout, sys.stderr = streams
    for stream in streams:
        with suppress(OSError, ValueError):
            stream.flush()
    if not replay.paused:
        happened = f"raises {describe(error)}" if error else "returns"
        place = (error and _place(error)) or layout.program
        with suppress(Diverged):
            replay.check_reached("", f"{place}: the program now {happened}")
    if replay.diverged:
        return Over("diverged", str(replay.diverged))
    if replay.paused:
        return Over("paused", "\n".join(effects.unrecorded(replay.finished)))
    if error:
        message = _failure(error) + program.advice(error)
        return Over("refused" if isinstance(error, UsageError) else "failed", message)
    return Over("finished", output=plain(output))


def _confine(confinement: Confinement) -> None:
    from optimizer.sandbox import confine_self

    confine_self(
        read=[Path(path) for path in confinement.read],
        write=[Path(path) for path in confinement.write],
        credentials=Credentials(confinement.url, confinement.token),
        hosts=confinement.hosts,
    )


def main(line: int, lifeline: int) -> None:
    for descriptor in (line, lifeline):
        os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the engine too, which ends this process.
    engine = Channel(socket.socket(fileno=line))
    layout = engine.receive(Layout)
    given = engine.receive(Surroundings)
    order = engine.receive(Execute)
    if order.sandboxed:
        try:
            _confine(engine.receive(Confinement))
        except OptimizerError as error:
            _report(engine, Over("refused", str(error)))
            return
    elif order.no_sandbox:
        from optimizer.sandbox.forking import host

        host.use(unconfined := host.OwnHost(sandbox=False))
        atexit.register(unconfined.close)
    # Only now: a sandbox confines the threads that start after it.
    threading.Thread(target=_outlive_nobody, args=(lifeline,), daemon=True).start()
    _serve_patched(order.patch)
    if order.dspy:
        _point_dspy_at_gateway(engine, order.seed)
    _report(engine, _outcome(engine, layout, given, order))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
