"""What runs in a rollout's sandbox: the program's import, then its `main`, then its `metric`.

Answers reach this process only after `main` has returned and all that it started is dead.
"""

import glob
import os
import random
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any

from optimizer.core.errors import Notice, Outage, Ungraded
from optimizer.core.values import Rollout, Score, Step, Task, Usage
from optimizer.harness.calls import recording
from optimizer.sandbox.forking import wire
from optimizer.worker import declarations, libraries, traffic
from optimizer.worker.data import jsonable, unpack_steps
from optimizer.worker.declarations import Unfit, place_of
from optimizer.worker.faults import explain, is_disk_full, own_line
from optimizer.worker.loader import awaited, load
from optimizer.worker.messages import (
    Call,
    Failed,
    Fault,
    Grade,
    Inspect,
    Noticed,
    Returned,
    Run,
    Scored,
    StandIn,
    Stuck,
    Value,
)
from optimizer.worker.program import Program
from optimizer.worker.watch import files_opened_by

LARGEST_OUTPUT = wire.LARGEST // 4
"""Leaves room for the steps in the same message."""


def answer(program: Program, order: Inspect | Call) -> None:
    _say_where_stuck_when_asked(program)
    try:
        with recording.collect() as collected:
            opened = files_opened_by(program.layout.program)
            module = _load(program, collected.steps)
            if isinstance(order, Inspect):
                declarations.require(order.packages, program.layout)
                value = declarations.read(module, program.layout)
                value["opened"] = [os.path.relpath(path, program.layout.copy) for path in opened]
            else:
                home, _, name = order.function.partition(":")
                value = jsonable(getattr(import_module(home), name)(module, *order.arguments))
    except BaseException as error:
        failure = _failure(program, "program", error)
        hints = [] if failure.fault == "denied" else [miss.text for miss in program.misses()]
        program.report(replace(failure, feedback="\n".join([failure.feedback, *hints])))
    else:
        program.report(Value(value))


def run(program: Program, order: Run) -> None:
    _say_where_stuck_when_asked(program)
    setting, layout = program.setting, program.layout
    task = Task(**order.task, dir=Path(setting.dir))
    stored = failure = None
    program.watch.in_task_folder = order.has_files and setting.cwd == setting.dir
    with recording.collect() as collected:
        try:
            module = _load(program, collected.steps)
            taken = _take_away([Path(layout.copy, name) for name in order.answer_files])
            output = awaited(module.main(task))
            stored = _storable(output, place_of(module.main, layout))
        except BaseException as error:
            failure = _failure(program, "program", error)
    if collected.unhandled:
        failure = Failed("interrupt", collected.complaint)
    for miss in program.misses():
        program.report(miss)
    program.report(Returned(stored, jsonable(collected.steps), collected.tools, _has_children(), failure))
    if failure:
        return

    grade = program.engine.receive(Grade)
    _put_back(taken)
    steps = traffic.all_steps(unpack_steps(grade.steps), collected.steps)
    rollout = Rollout(output, task.dir, tuple(steps), Usage(**grade.usage), order.goal)
    copies: dict[str, Any] = {name: Path(path) for name, path in grade.copies.items()}
    task = replace(task, expected=grade.expected, metadata={**task.metadata, **grade.metadata}, **copies)
    program.report(_score(program, module, order, task, rollout))


def _load(program: Program, steps: list[Step]) -> ModuleType:
    os.environ["OPTIMIZE_WORKING_COPY"] = program.setting.dir
    random.seed(program.setting.seed)
    libraries.prepare(program.setting.seed, steps.append)
    return load(program.layout)


def _take_away(paths: list[Path]) -> dict[Path, bytes]:
    """Remove these from the project's copy, with what was compiled of them. Returns what they held."""
    compiled = [
        pyc for path in paths for pyc in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")
    ]
    taken = {path: path.read_bytes() for path in (*paths, *compiled) if path.is_file()}
    for path in taken:
        path.unlink()
    return taken


def _put_back(taken: dict[Path, bytes]) -> None:
    for path, content in taken.items():
        with suppress(OSError):  # The agent has put a folder in its way, so a metric that reads it fails.
            path.unlink(missing_ok=True)
            path.write_bytes(content)


def _score(program: Program, module: ModuleType, order: Run, task: Task, rollout: Rollout) -> Scored | Failed:
    with recording.collect() as grading:
        try:
            metric = _metric(module, order.stand_in)
            os.chdir(program.setting.cwd)
            with _passing_notices_on(program):
                return _scored(awaited(metric(task, rollout)), place_of(metric, program.layout))
        except BaseException as error:
            if grading.unhandled:
                return Failed("interrupt", grading.complaint)
            return _failure(program, "ungraded" if isinstance(error, Ungraded) else "metric", error)


def score_outputs(
    module: ModuleType, stand_in: StandIn | None, goal: str, graded: list[tuple[dict[str, Any], Any]]
) -> list[float | None]:
    """For a `Call`: the score of each task's given output, without `main`. None where the metric fails."""
    metric, here = _metric(module, stand_in), Path.cwd()

    def score(task: dict[str, Any], output: Any) -> float | None:
        try:
            result = awaited(metric(Task(**task, dir=here), Rollout(output, here, goal=goal)))
            return _scored(result, "").score
        except (Outage, Ungraded):
            raise
        except Exception:
            return None

    return [score(task, output) for task, output in graded]


def _metric(module: ModuleType, stand_in: StandIn | None) -> Any:
    return getattr(import_module("optimizer_metrics"), stand_in) if stand_in else module.metric


@contextmanager
def _passing_notices_on(program: Program) -> Iterator[None]:
    """Even in a program that has turned warnings off."""
    show = warnings.showwarning

    def pass_on(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if issubclass(category, Notice):
            program.report(Noticed(jsonable(str(message))))
        else:
            show(message, category, *place)

    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        warnings.showwarning = pass_on  # type: ignore[assignment]
        yield


def _failure(program: Program, fault: Fault, error: BaseException) -> Failed:
    if isinstance(error, Outage):
        return Failed("outage", str(error))
    if isinstance(error, Unfit):
        return Failed(fault, jsonable(str(error)))
    feedback, denied = explain(error, program.advisor)
    return Failed(
        "denied" if denied else fault,
        jsonable(feedback),
        disk_full=is_disk_full(error),
        started_process=program.watch.started_process,
    )


def _say_where_stuck_when_asked(program: Program) -> None:
    def say(number: int, frame: FrameType | None) -> None:
        outermost_first = list(walk_stack(frame))[::-1]
        program.report(Stuck(own_line(outermost_first, program.layout)))

    signal.signal(signal.SIGUSR2, say)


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
        if 0 <= score.value <= 1:
            whole = Scored(float(score.value), jsonable(str(score.feedback or "")))
            return _with_parts(whole, score, place)
    raise Unfit(
        f"{place}: metric returned {repr(score.value)[:80]}. "
        "Return a number from 0 to 1, a bool, or Score(value, feedback)."
    )


def _with_parts(whole: Scored, score: Score, place: str) -> Scored:
    try:
        parts = {jsonable(str(name)): float(value) for name, value in score.parts.items()}
        gates = [score.gates] if isinstance(score.gates, str) else score.gates
        return replace(whole, parts=parts, gates=[jsonable(str(name)) for name in gates])
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise Unfit(
            f"{place}: metric returned the parts {repr(score.parts)[:200]}. Give each a number from 0 to 1 "
            'or a bool, as in Score(1, parts={"safe": 1}, gates=["safe"]), where each gate is a part.'
        ) from None
