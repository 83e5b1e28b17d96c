"""What runs in a rollout's sandbox: the program's import, then its `main`, then its `metric`.

Answers reach this process only after `main` has returned and all that it started is dead.
"""

import math
import os
import random
import signal
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any

from optimizer.core.errors import Notice, Outage
from optimizer.core.values import Rollout, Score, Step, Task, Usage
from optimizer.harness.calls import recording
from optimizer.sandbox.commands import move_in
from optimizer.sandbox.forking import host, wire
from optimizer.sandbox.forking.client import Spawner
from optimizer.sandbox.python import Python
from optimizer.worker import declarations, libraries, traffic, watch
from optimizer.worker.data import jsonable, step_from
from optimizer.worker.declarations import Unfit, place_of
from optimizer.worker.faults import Explainer, is_disk_full
from optimizer.worker.loader import Layout, awaited, load
from optimizer.worker.mends import Mends
from optimizer.worker.messages import (
    Borrow,
    Call,
    Channel,
    Failed,
    Fault,
    Grade,
    Inspect,
    Noticed,
    Ready,
    Recall,
    Remember,
    Returned,
    Run,
    Scored,
    Setting,
    Stuck,
    Surroundings,
    Value,
)

LARGEST_OUTPUT = wire.LARGEST // 4
"""Leaves room for the steps in the same message."""
_WHOLESALE = ("__repr__", "__eq__", "__hash__", "__post_init__")


def job(line: socket.socket) -> None:
    engine = Channel(line)
    engine.send(Ready())
    layout = engine.receive(Layout)
    setting = engine.receive(Setting)
    surroundings = engine.receive(Surroundings)
    order: Any = engine.receive(Run, Inspect, Call)
    worker = _Worker(engine, layout, setting, surroundings)
    worker.move_in()
    if isinstance(order, Run):
        worker.run(order)
    else:
        worker.answer(order)


class _Worker:
    """Carries out one order."""

    def __init__(self, engine: Channel, layout: Layout, setting: Setting, surroundings: Surroundings) -> None:
        self._engine, self._layout, self._setting = engine, layout, setting
        self._redirects = surroundings.redirects
        self._watch = watch.Watch(layout, setting.cwd)
        writable = (setting.dir, setting.cwd, setting.home)
        mends = Mends(layout, surroundings, self._watch, writable, setting.sandbox)
        self._explainer = Explainer(layout, mends)
        self._pid = os.getpid()

    def move_in(self) -> None:
        setting = self._setting
        host.use(_EngineHost(self._engine, setting.toolchains))
        os.environ.update(setting.env)
        move_in(setting.cwd, setting.home)
        if "HOME" in setting.env:
            os.environ["HOME"] = setting.env["HOME"]
        signal.signal(signal.SIGUSR2, self._say_where_stuck)
        if not (setting.sandbox or self._layout.program_text):
            # Or python-dotenv would take this for a notebook, and look for no .env beside the program.
            sys.modules["__main__"].__file__ = self._layout.program
        watch.redirect(self._redirects)
        self._watch.begin()

    def answer(self, order: Inspect | Call) -> None:
        try:
            with recording.collect() as collected:
                program = self._load(collected.steps)
                if isinstance(order, Inspect):
                    declarations.require(order.packages, self._layout)
                    value = declarations.read(program, self._layout)
                else:
                    module, _, name = order.function.partition(":")
                    value = jsonable(getattr(import_module(module), name)(program, *order.arguments))
        except BaseException as error:
            failure = self._failure("program", error)
            hints = [] if failure.fault == "denied" else self._explainer.misses()
            self._report(replace(failure, feedback="\n".join([failure.feedback, *hints])))
        else:
            self._report(Value(value))

    def run(self, order: Run) -> None:
        task = Task(**order.task, dir=Path(self._setting.dir))
        stored = failure = None
        self._watch.in_task_folder = order.has_files and self._setting.cwd == self._setting.dir
        with recording.collect() as collected:
            try:
                program = self._load(collected.steps)
                output = awaited(program.main(task))
                stored = _storable(output, place_of(program.main, self._layout))
            except BaseException as error:
                failure = self._failure("program", error)
        if collected.unhandled:
            failure = Failed("interrupt", collected.complaint)
        if not (failure and failure.fault == "denied"):
            for miss in self._explainer.misses():
                self._report(Noticed(jsonable(miss)))
        steps = jsonable(collected.steps)
        self._report(Returned(stored, steps, collected.tools, _has_children(), failure))
        if failure:
            return

        grade = self._engine.receive(Grade)
        steps = traffic.all_steps([*map(step_from, grade.steps)], collected.steps)
        rollout = Rollout(output, task.dir, tuple(steps), Usage(**grade.usage), order.goal)
        copies: dict[str, Any] = {name: Path(path) for name, path in grade.copies.items()}
        task = replace(task, expected=grade.expected, metadata={**task.metadata, **grade.metadata}, **copies)
        with _task_fields_read() as read:
            result = self._score(program, order, task, rollout)
        self._report(replace(result, read_expected="expected" in read))

    def _score(self, program: ModuleType, order: Run, task: Task, rollout: Rollout) -> Scored | Failed:
        with recording.collect() as grading:
            try:
                stand_in = order.stand_in and getattr(import_module("optimizer_metrics"), order.stand_in)
                metric = stand_in or program.metric
                os.chdir(self._setting.cwd)
                with self._passing_notices_on():
                    return _scored(awaited(metric(task, rollout)), place_of(metric, self._layout))
            except BaseException as error:
                if grading.unhandled:
                    return Failed("interrupt", grading.complaint)
                return self._failure("metric", error)

    @contextmanager
    def _passing_notices_on(self) -> Iterator[None]:
        """Even in a program that has turned warnings off."""
        show = warnings.showwarning

        def pass_on(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if issubclass(category, Notice):
                self._report(Noticed(jsonable(str(message))))
            else:
                show(message, category, *place)

        with warnings.catch_warnings():
            warnings.simplefilter("always", Notice)
            warnings.showwarning = pass_on  # type: ignore[assignment]
            yield

    def _load(self, steps: list[Step]) -> ModuleType:
        random.seed(self._setting.seed)
        libraries.prepare(self._setting.seed, steps.append)
        return load(self._layout)

    def _failure(self, fault: Fault, error: BaseException) -> Failed:
        if isinstance(error, Outage):
            return Failed("outage", str(error))
        if isinstance(error, Unfit):
            return Failed(fault, jsonable(str(error)))
        feedback, denied = self._explainer.explain(error)
        return Failed("denied" if denied else fault, jsonable(feedback), disk_full=is_disk_full(error))

    def _report(self, message: object) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if os.getpid() != self._pid:  # The program forked, and let its child return.
            os._exit(0)
        self._engine.send(message)

    def _say_where_stuck(self, number: int, frame: FrameType | None) -> None:
        outermost_first = list(walk_stack(frame))[::-1]
        self._report(Stuck(self._explainer.place(outermost_first)))


class _EngineHost:
    """The engine lends the sandboxes in which model-written code runs, and remembers across rollouts."""

    def __init__(self, engine: Channel, toolchains: list[str]) -> None:
        self.python = Python.running()
        self.toolchains = tuple(toolchains)
        self._engine = engine
        self._spawner: Spawner | None = None

    def spawner(self) -> Spawner:
        with self._engine.lock:
            if self._spawner is None:
                self._engine.send(Borrow())
                _, (descriptor,), _, _ = socket.recv_fds(self._engine.line, 1, 1)
                os.set_inheritable(descriptor, False)
                self._spawner = Spawner(socket.socket(fileno=descriptor))
            return self._spawner

    def recall(self, key: str) -> Any:
        return self._engine.ask(Recall(key), Value).value

    def remember(self, key: str, value: Any) -> None:
        self._engine.send(Remember(key, value))


@contextmanager
def _task_fields_read() -> Iterator[set[str]]:
    """Those that the code inside reads, of any Task. To copy, compare or print one is not to read it."""
    read: set[str] = set()

    def noting(instance: Task, name: str) -> Any:
        caller = sys._getframe(1)
        if not (caller.f_globals.get("__name__") == "dataclasses" or caller.f_code.co_name in _WHOLESALE):
            read.add(name)
        return object.__getattribute__(instance, name)

    Task.__getattribute__ = noting  # type: ignore[method-assign,assignment]
    try:
        yield read
    finally:
        del Task.__getattribute__


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    except AttributeError:  # macOS has no waitid before Python 3.13.
        pass
    return True


def _storable(output: Any, place: str) -> Any:
    try:
        stored = jsonable(output)
    except (TypeError, ValueError, RecursionError) as error:
        cause = "it contains itself" if isinstance(error, RecursionError) else error
        raise Unfit(
            f"{place}: main returned a {type(output).__name__} that cannot be stored ({cause}). "
            "Return something that JSON or pydantic can hold."
        ) from None
    if len(wire.encode(stored)) > LARGEST_OUTPUT:
        raise Unfit(
            f"{place}: main returned more than {LARGEST_OUTPUT >> 20} MB. Write large results to files."
        )
    return stored


def _scored(result: Any, place: str) -> Scored:
    score = result if isinstance(result, Score) else Score(result)
    with suppress(TypeError, ValueError, OverflowError):
        if not math.isnan(score.value):
            return Scored(float(score.value), jsonable(str(score.feedback or "")))
    raise Unfit(
        f"{place}: metric returned {repr(score.value)[:80]}. "
        "Return a number from 0 to 1, a bool, or Score(value, feedback)."
    )
