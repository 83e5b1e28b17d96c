"""Run rollouts of one program, each in a sandbox forked from a warm process."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from optimizer.core.errors import LostRollout, UsageError
from optimizer.core.values import Credentials, Outcome, Task
from optimizer.engine.gateway.proxy import proxy_only
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks.answers import other_columns, without_answers
from optimizer.engine.runner import answer_files, causes
from optimizer.engine.runner.denials import Denials
from optimizer.engine.runner.launcher import Launcher, Place, Shipped
from optimizer.engine.runner.process import NoReport, ProgramProcess
from optimizer.sandbox import folders
from optimizer.sandbox.policy import weaknesses
from optimizer.sandbox.pytest.testrun import named
from optimizer.worker import disk, traffic
from optimizer.worker.data import jsonable, unpack_steps
from optimizer.worker.declarations import Declared
from optimizer.worker.faults import LONGEST_PRINTED
from optimizer.worker.messages import (
    Call,
    Failed,
    Fault,
    Grade,
    Inspect,
    Returned,
    Run,
    Scored,
    StandIn,
    Value,
)

LONGEST_FEEDBACK = 20_000
SHOWN_TO_MAIN = ("id", "input", "split", "group", "metadata")


class Runner:
    """Starts warming as soon as it is made. Any number of threads may use it at once."""

    def __init__(
        self,
        source: Source,
        *,
        sandbox: bool = True,
        timeout: float = 600,
        secret: Sequence[Path] = (),
        shipped: Shipped | None = None,
    ) -> None:
        self._source, self._timeout = source, timeout
        self._launcher = Launcher(source, sandbox=sandbox, secret=secret, shipped=shipped)
        self._stage = self._launcher.stage
        self._answer_columns = shipped.answer_columns if shipped else frozenset()
        self._answer_files = shipped.answer_files if shipped else ()
        self._opened: Sequence[str] = ()
        settings = (os.fsencode(value) for value in self._launcher.declared.values() if value)
        self._own_text = b"\n".join([*source.files.values(), *settings])
        self._killed: set[tuple[str, str, int]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._launcher.close()

    def cancel(self) -> None:
        """End the rollouts under way. They, and all later ones, raise Stopped."""
        self._launcher.cancel()

    def hide(self, paths: Sequence[Path]) -> None:
        """Keep these from later rollouts, even in a declared folder or among a task's files."""
        self._stage.hide(paths)

    def hide_tasks(self, tasks: Sequence[Task], path: Path | str | None) -> None:
        """Keep the tasks' file, their hidden tests and any copy of their answers from later rollouts."""
        self._stage.hide_tasks(tasks, path)
        self._answer_columns = answer_columns(tasks)
        if self._source.access.project:
            copy = Path(self._stage.baseline(self._launcher.server().home) + self._stage.root)
            self._answer_files = answer_files.find(
                self._source, copy, tasks, self._opened, self._stage.declared
            )

    @property
    def notices(self) -> tuple[str, ...]:
        """What the user should know before the first rollout."""
        found = [*self._launcher.notices, *self._stage.notices]
        found += [
            f'"{name}" in task.metadata holds the answers, so only the metric is given it.'
            for name in sorted(self._answer_columns)
        ]
        if self._answer_files:
            found.append(
                f"These files hold the answers, so main runs without them: {named(self._answer_files)}. "
                "If the application needs one, name it in Access(folders=[...])."
            )
        return tuple(dict.fromkeys([*weaknesses(self.enforced), *found]))

    @property
    def enforced(self) -> tuple[str, ...]:
        """What the sandbox enforces on this machine. Raises UsageError if none can start."""
        return self._launcher.server().enforced()

    def inspect(self) -> Declared:
        declared = Declared.from_fields(
            self._ask({}, Inspect(["pytest"] if self._launcher.runs_tests else []))
        )
        self._stage.leave_out_declared(declared)
        self._opened = declared.opened
        return declared

    def call(self, patch: Mapping[str, bytes], function: str, *args: Any) -> Any:
        """Import the patched program, and return `"module:function"(program, *args)`."""
        return self._launcher.secrets.mask(self._ask(patch, Call(function, list(args))))

    def run(
        self,
        patch: Mapping[str, bytes],
        task: Task,
        credentials: Credentials,
        *,
        seed: int,
        goal: str,
        stand_in: StandIn | None = None,
        waiting: Callable[[], float] | None = None,
        finish: Callable[[], dict[str, Any]] | None = None,
    ) -> Outcome:
        """One rollout. `waiting` tells the seconds spent so far on model calls, which do not count toward
        the time limit. `finish` spares a request to a gateway that is in this process."""
        finish = finish or partial(_finish, credentials)
        shown = {name: jsonable(getattr(task, name)) for name in SHOWN_TO_MAIN}
        answers = {
            name: shown["metadata"].pop(name) for name in self._answer_columns & shown["metadata"].keys()
        }
        order = Run(shown, goal, stand_in, task.files is not None, self._answer_files)
        returned, calls = Returned(), None
        result: Scored | Failed
        with self._process(patch, order, task, credentials, seed, waiting) as process:
            try:
                report = process.wait("main", self._timeout, Returned)
                returned = report if isinstance(report, Returned) else Returned(failure=report)
                if returned.failure:
                    result = returned.failure
                else:
                    if returned.busy:
                        process.child.sweep()
                    calls = finish()
                    process.send(self._grade(task, answers, patch, calls, process.folder))
                    result = process.wait("metric", self._timeout, Scored)
            except NoReport as silence:
                if silence.killed:
                    self._forgive_once((repr(sorted(patch.items())), task.id, seed), silence)
                result = Failed("program" if calls is None else "metric", str(silence))
            _check_disk(process, result, returned)
        return self._outcome(task, returned, result, calls or finish(), process)

    def _forgive_once(self, rollout: tuple[str, str, int], silence: NoReport) -> None:
        """The machine may have killed it for want of memory. Only a repeat is the program's fault."""
        if rollout not in self._killed:
            self._killed.add(rollout)
            raise LostRollout(str(silence)) from None

    def _grade(
        self,
        task: Task,
        answers: dict[str, Any],
        patch: Mapping[str, bytes],
        calls: dict[str, Any],
        folder: str,
    ) -> Grade:
        copies = {}
        for name, files in (("files", task.files), ("hidden", task.hidden)):
            if files is not None:
                copies[name] = f"{folder}/{name}"
                self._stage.copy(files, copies[name], patch)
        return Grade(jsonable(task.expected), answers, copies, calls["steps"], calls["usage"])

    def _outcome(
        self,
        task: Task,
        returned: Returned,
        result: Scored | Failed,
        calls: dict[str, Any],
        process: ProgramProcess,
    ) -> Outcome:
        """All that a rollout leaves behind passes here, and loses its secrets first."""
        denials = self._denials(process, result, calls["denials"])
        notices = [*process.notices, *denials.doubtful]
        result = _with_printed(result, process)
        left = (returned, result, calls, process.child.printed, notices, denials.certain)
        returned, result, calls, printed, notices, denied = self._launcher.secrets.mask(left)
        fault: Fault | None = None
        feedback = result.feedback[:LONGEST_FEEDBACK]
        if isinstance(result, Failed):
            if result.fault == "outage":
                raise LostRollout(result.feedback)
            if not self._launcher.host.alive():
                raise LostRollout("The fork server for tests and commands ended unexpectedly.")
            fault = result.fault
            if fault == "program" and denied:
                fault = "denied"
                feedback += f"\n{denied[-1]}"
        feedback = process.steady(feedback)
        requests = unpack_steps(calls["steps"])
        failure = replace(result, feedback=feedback) if isinstance(result, Failed) else None
        mishap, cause = causes.classify(failure, calls, task.input, requests)
        scored = result if isinstance(result, Scored) else Scored(0.0, "")
        return Outcome(
            score=scored.score,
            feedback=feedback,
            output=returned.output,
            fault=fault,
            steps=tuple(traffic.all_steps(requests, returned.steps)),
            tools=traffic.offered(requests) | returned.tools,
            printed=process.steady(printed),
            mishap=mishap,
            cause=cause,
            notices=tuple(dict.fromkeys(notices)),
            denials=tuple(dict.fromkeys(denied)),
            parts=scored.parts,
            gates=tuple(scored.gates),
        )

    def _denials(self, process: ProgramProcess, result: object, by_proxy: list[tuple[str, int]]) -> Denials:
        denials = Denials(self._own_text, self._launcher.caches.hub, failed=isinstance(result, Failed))
        misses = [miss for miss in process.misses if not self._stage.withholds(miss.path)]
        denials.add_files(misses, self._stage.root)
        denials.add_hosts(by_proxy, process.dialer)
        return denials

    def _ask(self, patch: Mapping[str, bytes], order: Inspect | Call) -> Any:
        report: Value | Failed
        with (
            proxy_only(self._source.access.hosts) as proxy,
            self._process(patch, order, Task(), proxy, 0, None) as process,
        ):
            try:
                report = process.wait("its import", self._timeout, Value)
            except NoReport as silence:
                report = Failed("program", str(silence))
            _check_disk(process, report, Returned())
        if isinstance(report, Failed):
            denials = self._denials(process, report, [])
            hints = [] if report.fault == "denied" else [*denials.certain, *denials.doubtful]
            said = "\n".join([_with_printed(report, process).feedback, *hints])
            raise UsageError(process.steady(self._launcher.secrets.mask(said)))
        return report.value

    @contextmanager
    def _process(
        self,
        patch: Mapping[str, bytes],
        order: Run | Inspect | Call,
        task: Task,
        credentials: Credentials,
        seed: int,
        waiting: Callable[[], float] | None,
    ) -> Iterator[ProgramProcess]:
        server = self._launcher.server()
        server.enforced()
        if disk.is_full(server.home):
            raise disk.lost()
        with disk.writing(), folders.scratch(server.home) as folder:
            place = self._lay_out(server.home, folder, patch, task)
            with self._launcher.start(place, order, credentials, seed, waiting) as process:
                yield process

    def _lay_out(self, home: str, folder: str, patch: Mapping[str, bytes], task: Task) -> Place:
        """Fill a rollout's folder."""
        stage, work = self._stage, f"{folder}/work"
        if not self._source.access.project:
            stage.copy({} if task.files is None else task.files, work, patch)
            layout = stage.layout(stage.program(home, patch))
            return Place(layout, work, work, folder, layout.mirror)
        layout = stage.layout(f"{folder}/project", stage.program_text(patch, folder))
        stage.project(home, patch, layout.mirror)
        if task.files is not None:
            stage.copy(task.files, work, patch)
        return Place(layout, layout.copy if task.files is None else work, layout.copy, folder, layout.mirror)


def answer_columns(tasks: Sequence[Task]) -> frozenset[str]:
    """The keys of the tasks' metadata that repeat their expected answers."""
    return frozenset(other_columns(tasks)) - set(other_columns(without_answers(list(tasks), [])))


def _with_printed(result: Scored | Failed, process: ProgramProcess) -> Scored | Failed:
    """A subprocess whose stderr was not captured has printed why it failed."""
    if isinstance(result, Failed) and result.started_process and (printed := process.child.printed.strip()):
        return replace(result, feedback=f"{result.feedback}\nIt printed: {printed[-LONGEST_PRINTED:]}")
    return result


def _check_disk(process: ProgramProcess, result: object, returned: Returned) -> None:
    """A program or a metric may swallow the error and give a plain 0, so the disk itself is asked too."""
    errors = [step.error or "" for step in returned.steps]
    said = " ".join([getattr(result, "feedback", ""), process.child.printed, *errors])
    raised = isinstance(result, Failed) and result.disk_full
    if (raised or disk.is_full(process.folder, said)) and not disk.is_runaway(process.folder):
        raise disk.lost()


def _finish(credentials: Credentials) -> dict[str, Any]:
    """Tell the gateway that `main` is over, and fetch its model calls."""
    url = urlsplit(credentials.url)
    connection = HTTPConnection(url.netloc, timeout=120)
    try:
        connection.request(
            "POST", f"{url.path}/finish", b"", {"Authorization": f"Bearer {credentials.token}"}
        )
        reply = connection.getresponse()
        if reply.status != 200:
            raise LostRollout(f"The gateway answered {reply.status} when a rollout ended.")
        calls: dict[str, Any] = json.load(reply)
        return calls
    except (OSError, HTTPException) as error:
        raise LostRollout(f"The gateway did not answer when a rollout ended: {error}") from None
    finally:
        connection.close()
