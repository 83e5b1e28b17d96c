"""Run rollouts of one program, each in a sandbox forked from a warm process."""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from optimizer.core.errors import LostRollout, Stopped, UsageError
from optimizer.core.values import Credentials, Files, Outcome, Task
from optimizer.engine.gateway.proxy import proxy_only
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks.answers import other_columns, without_answers
from optimizer.engine.runner import env_file, environment, mishaps
from optimizer.engine.runner.process import NoReport, RolloutProcess
from optimizer.engine.runner.stage import Stage
from optimizer.sandbox import folders
from optimizer.sandbox.current import address
from optimizer.sandbox.forking.client import ForkServer
from optimizer.sandbox.forking.host import OwnHost
from optimizer.sandbox.network.dialer import Dialer
from optimizer.sandbox.policy import Policy
from optimizer.worker import disk, traffic
from optimizer.worker.data import jsonable, step_from
from optimizer.worker.declarations import Declared
from optimizer.worker.faults import NO_CREDENTIALS
from optimizer.worker.loader import Layout
from optimizer.worker.messages import (
    Call,
    Failed,
    Fault,
    Grade,
    Inspect,
    Returned,
    Run,
    Scored,
    Setting,
    StandIn,
    Value,
)

LONGEST_FEEDBACK = 20_000
SHOWN_TO_MAIN = ("id", "input", "split", "group", "metadata")
_RUNS_TESTS = re.compile(
    r"(from optimizer[\w.]* import (\([^)]*|.*)|\boptimizer[\w.]*\.)"
    r"\b(pass_rate|run_tests|run_pytest|Suite)\b"
)


@dataclass(frozen=True)
class Shipped:
    """What a runner on another machine cannot find out from the files that it is sent."""

    root: str
    """The project's root where the run began."""
    from_file: env_file.FileVariables
    answer_columns: frozenset[str]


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
        self._source, self._sandbox, self._timeout = source, sandbox, timeout
        self._stage = Stage(source, sandbox, shipped.root if shipped else None)
        self._stage.hide(secret)
        self._from_file = shipped.from_file if shipped else env_file.read(source)
        self._missing = env_file.missing(source, self._from_file) if sandbox or source.access.project else {}
        self._emptied = env_file.emptied(source) if source.access.env_file else {}
        self._answer_columns = shipped.answer_columns if shipped else frozenset()
        self._notices = env_file.notices(source, self._missing)
        self._text = b"\n".join(source.modules.values()).decode(errors="replace")
        self._runs_tests = bool(_RUNS_TESTS.search(self._text))
        self._host = OwnHost(source.python, sandbox=sandbox, secret=sorted(self._stage.secret))
        self._lock = threading.Lock()
        self._server: ForkServer | None = None
        self._judging = False
        self._retired: list[ForkServer] = []
        self._killed: set[tuple[str, str, int]] = set()
        self._cancelled = False
        self._stop, self._stopper = os.pipe()
        self._start()
        if self._runs_tests:
            self._host.start(load=["pytest"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.cancel()
        with self._lock:
            if self._server:
                self._host.close()
                for server in (self._server, *self._retired):
                    server.close()
                self._server = None
                os.close(self._stop)

    def cancel(self) -> None:
        """End the rollouts under way. They, and all later ones, raise Stopped."""
        if not self._cancelled:
            self._cancelled = True
            os.close(self._stopper)

    def hide(self, paths: Sequence[Path]) -> None:
        """Keep these from later rollouts, even in a declared folder or among a task's files."""
        self._stage.hide(paths)

    def hide_tasks(self, tasks: Sequence[Task], path: Path | str | None) -> None:
        """Keep the tasks' file, their hidden tests and any copy of their answers from later rollouts."""
        self._stage.hide_tasks(tasks, path)
        self._answer_columns = answer_columns(tasks)
        self._notices += [
            f'"{name}" in task.metadata holds the answers, so only the metric is given it.'
            for name in sorted(self._answer_columns)
        ]

    def export(self, mirror: str) -> Shipped:
        """Lay out in `mirror` the files that a runner on another machine needs."""
        self._stage.export(mirror)
        return Shipped(self._stage.root, self._from_file, self._answer_columns)

    def export_task(self, files: Files, target: str) -> None:
        self._stage.copy(files, target, patch=None)

    @property
    def notices(self) -> tuple[str, ...]:
        """What the user should know before the first rollout."""
        ported = [host for host in self._source.access.hosts if re.search(r":\d+$", host)]
        if ported and self._sandbox and "gateway-address" not in self.enforced:
            limit = (
                "This system's sandbox cannot relay plain TCP, so a database driver may not reach "
                f"{ported[0]}. HTTP clients do. For a driver, see docs/sandbox.md or pass --no-sandbox."
            )
            return (*self._notices, limit)
        return tuple(self._notices)

    @property
    def enforced(self) -> tuple[str, ...]:
        """What the sandbox enforces on this machine. Raises UsageError if none can start."""
        return self._start().enforced()

    def inspect(self) -> Declared:
        declared = Declared.from_fields(self._ask({}, Inspect(["pytest"] if self._runs_tests else [])))
        self._stage.leave_out_declared(declared)
        return declared

    def call(self, patch: Mapping[str, bytes], function: str, *args: Any) -> Any:
        """Import the patched program, and return `"module:function"(program, *args)`."""
        return self._ask(patch, Call(function, list(args)))

    def run(
        self,
        patch: Mapping[str, bytes],
        task: Task,
        credentials: Credentials,
        *,
        seed: int,
        goal: str,
        judge: bool = False,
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
        order = Run(shown, goal, "judge" if judge else stand_in, task.files is not None)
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
        process: RolloutProcess,
    ) -> Outcome:
        fault: Fault | None = None
        feedback = result.feedback[:LONGEST_FEEDBACK]
        if isinstance(result, Failed):
            if result.fault == "outage":
                raise LostRollout(result.feedback)
            if not self._host.alive():
                raise LostRollout("The fork server for tests and commands ended unexpectedly.")
            fault = result.fault
            if fault == "program" and calls["denials"]:
                fault = "denied"
                feedback += f"\n{calls['denials'][-1]}"
        feedback = process.steady(feedback)
        requests = [step_from(step) for step in calls["steps"]]
        failure = replace(result, feedback=feedback) if isinstance(result, Failed) else None
        mishap, cause = mishaps.classify(failure, calls, task.input, requests)
        swallowed = () if fault == "denied" else calls["denials"]
        return Outcome(
            score=result.score if isinstance(result, Scored) else 0.0,
            feedback=feedback,
            output=returned.output,
            fault=fault,
            steps=tuple(traffic.all_steps(requests, returned.steps)),
            tools=traffic.offered(requests) | returned.tools,
            printed=process.steady(process.child.printed),
            mishap=mishap,
            cause=cause,
            notices=tuple(dict.fromkeys([*process.notices, *swallowed])),
            read_expected=result.read_expected,
        )

    def _ask(self, patch: Mapping[str, bytes], order: Inspect | Call) -> Any:
        report: Value | Failed
        hosts = self._source.access.hosts
        with (
            proxy_only(hosts) if hosts else nullcontext() as proxy,
            self._process(patch, order, Task(), proxy, 0, None) as process,
        ):
            try:
                report = process.wait("its import", self._timeout, Value)
            except NoReport as silence:
                report = Failed("program", str(silence))
            _check_disk(process, report, Returned())
        if isinstance(report, Failed):
            raise UsageError(process.steady(report.feedback))
        return report.value

    @contextmanager
    def _process(
        self,
        patch: Mapping[str, bytes],
        order: Run | Inspect | Call,
        task: Task,
        credentials: Credentials | None,
        seed: int,
        waiting: Callable[[], float] | None,
    ) -> Iterator[RolloutProcess]:
        server = self._start(judging=isinstance(order, Run) and order.stand_in == "judge")
        server.enforced()
        if disk.is_full(server.home):
            raise disk.lost()
        access = self._source.access
        proxy = credentials or NO_CREDENTIALS
        models = proxy if isinstance(order, Run) else NO_CREDENTIALS
        env = environment.variables(access, self._from_file, models, proxy if self._sandbox else None)
        dialer = Dialer(credentials, access.hosts) if credentials and self._sandbox else None
        with disk.writing(), folders.scratch(server.home) as folder:
            layout, work, cwd = self._lay_out(server.home, folder, patch, task, whole=isinstance(order, Call))
            home = f"{folder}/tmp"
            os.mkdir(home)
            read, browse = self._stage.rights()
            toolchains = self._stage.toolchains()
            gateway = address(credentials) if credentials else None
            write = tuple(dict.fromkeys((work, cwd, home)))
            policy = Policy((layout.mirror, folder, *read), write, gateway, browse)
            places = {layout.copy: ".", layout.mirror: "", work: ".", home: "$TMPDIR", folder: "task"}
            env["OPTIMIZE_WORKING_COPY"] = work
            if server.runtime:  # For the processes that the program starts.
                env["PYTHONPATH"] = os.pathsep.join(filter(None, [*server.runtime, env.get("PYTHONPATH")]))
            setting = Setting(work, cwd, home, env, list(toolchains), self._sandbox, seed)
            with server.spawn("rollout", policy, self._stop, dialer) as child:
                process = RolloutProcess(
                    child,
                    entry=layout.entry,
                    folder=folder,
                    places=places,
                    host=self._host,
                    scope=Policy(toolchains, write),
                    waiting=waiting or (lambda: 0.0),
                )
                surroundings = self._stage.surroundings(layout.mirror, self._missing, self._emptied)
                process.begin(layout, setting, surroundings, order)
                yield process

    def _lay_out(
        self, home: str, folder: str, patch: Mapping[str, bytes], task: Task, *, whole: bool
    ) -> tuple[Layout, str, str]:
        """Fill a rollout's folder. Returns where the program is, the task's folder and the working folder."""
        stage, work = self._stage, f"{folder}/work"
        if not self._source.access.project:
            stage.copy({} if task.files is None else task.files, work, patch)
            return stage.layout(stage.program(home, patch)), work, work
        layout = stage.layout(f"{folder}/project", stage.program_text(patch, folder))
        stage.project(home, patch, layout.mirror, whole)
        if task.files is None:
            return layout, layout.copy, layout.copy
        stage.copy(task.files, work, patch)
        return layout, work, layout.copy

    def _start(self, judging: bool = False) -> ForkServer:
        with self._lock, disk.writing():
            if self._cancelled:
                raise Stopped("The run was stopped.")
            if self._server and self._server.alive() and (self._judging or not judging):
                return self._server
            if self._server:  # Its folder may still be in use.
                self._retired.append(self._server)
            self._judging = self._judging or judging
            self._server = ForkServer(
                {"rollout": "optimizer.worker.inside:job"},
                self._source.python,
                load=["rollout"],
                warm=[("optimizer.worker.libraries:warm", *self._imports())],
                modules=sorted(self._source.imports),
                sandbox=self._sandbox,
                secret=sorted(self._stage.secret),
                env=environment.OFFLINE,
            )
            self._stage.hide([self._server.home])
            return self._server

    def _imports(self) -> tuple[list[str], list[str], list[str]]:
        """The modules, parts of them and metrics that the program seems to use. A wrong guess costs time."""
        words = set(re.findall(r"\w+", self._text))
        named = set(re.findall(r"^\s*(?:import|from)\s+([\w.]+)", self._text, re.MULTILINE))
        parts = named | {".".join(pair) for pair in re.findall(r"from ([\w.]+) import (\w+)", self._text)}
        named = {name.partition(".")[0] for name in named}
        modules = (named & sys.stdlib_module_names | self._source.imports) - self._source.local_names
        modules |= {"asyncio"} if "async" in words else set()
        modules |= {"optimizer.tools"} if "tools" in words else set()
        modules |= {"pydantic"} if "returns" in words and re.search(r"\breturns=", self._text) else set()
        modules |= {"mcp", "optimizer.tools.connections"} if {"tools", "mcp"} <= words else set()
        metrics = sorted(words) if "optimizer_metrics" in words else []
        return sorted(modules), sorted(parts), [*metrics, *(["judge"] if self._judging else [])]


def answer_columns(tasks: Sequence[Task]) -> frozenset[str]:
    """The keys of the tasks' metadata that repeat their expected answers."""
    return frozenset(other_columns(tasks)) - set(other_columns(without_answers(list(tasks), [])))


def _check_disk(process: RolloutProcess, result: object, returned: Returned) -> None:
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
