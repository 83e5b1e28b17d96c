"""One process's share of an agent run: from its start, or from a resume, until it ends or pauses."""

import json
import os
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from optimizer.core.errors import BudgetSpent, Stopped
from optimizer.core.values import Step, Task, Usage
from optimizer.engine.gateway import Meter, Session, cost_caveat
from optimizer.engine.gateway.session import GAVE_UP
from optimizer.engine.journal.agent_events import (
    Begun,
    BranchEnded,
    Consumed,
    Ended,
    Launched,
    pending,
    steps,
)
from optimizer.engine.journal.home import started
from optimizer.engine.journal.store import Journal, decode
from optimizer.engine.models import Models
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import tasks_path
from optimizer.engine.runner import Declared
from optimizer.engine.runner.launcher import Launcher, Place
from optimizer.engine.runner.process import NoReport, ProgramProcess
from optimizer.engine.runner.stage import Stage
from optimizer.engine.runs.agent import launch as launching
from optimizer.engine.runs.agent.launch import Launch
from optimizer.engine.runs.live import open_gateway
from optimizer.engine.runs.loading import first_changed
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import Answer
from optimizer.sandbox import folders
from optimizer.worker import traffic
from optimizer.worker.agent.messages import ChooseTask, Chosen, Execute, Observed, Over, Record, SavedInput
from optimizer.worker.loader import Layout
from optimizer.worker.messages import Value

WORDING_REVISION = "4"
"""Raised when the harness puts a call's request in other words, so that a paused agent still resumes."""
_EXIT_SECONDS = 10
_LARGEST_MESSAGE = 256 << 20


@dataclass
class Attempt:
    journal: Journal
    source: Source
    patch: Mapping[str, bytes]
    options: Options
    launch: Launch
    models: Models
    answers: Mapping[str, Answer] = field(default_factory=dict)
    tasks: list[Task] | None = None
    """From --tasks, which the program's own tasks give way to."""
    notify: launching.Notify = field(default=lambda text: None)
    interactive: bool = False
    quiet_stdout: bool = False
    stop: threading.Event = field(default_factory=threading.Event)
    _seen: set[int] = field(default_factory=set)
    _served: dict[str, str] = field(default_factory=dict)

    @property
    def work(self) -> Path:
        return Path(self.launch.dir or self.journal.folder / "work").resolve()

    @cached_property
    def _launcher(self) -> Launcher:
        stdout = 2 if self.quiet_stdout else 1
        return Launcher(
            self.source,
            sandbox=not self.options.no_sandbox,
            secret=[self.journal.folder.parent.parent],
            console=None if self.launch.sandboxed else stdout,
            preload=False,
        )

    @property
    def _stage(self) -> Stage:
        return self._launcher.stage

    def run(self) -> Over:
        """Raises Stopped, BudgetSpent, Outage or UsageError when the engine had to end the program."""
        before = last.usage if (last := self.journal.last(Consumed)) else Usage()
        meter = Meter(self.options.max_cost, before.least_cost)
        if caveat := cost_caveat(self.source.access):
            self.notify(caveat)
        self.work.mkdir(exist_ok=True)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        with (
            closing(self._launcher) as launcher,
            open_gateway(self.source, self.models, self.options, meter) as gateway,
            gateway.session(self.options.seed) as session,
            folders.scratch(launcher.server().home) as scratch,
        ):
            self._stage.hide_tasks(self.tasks or (), tasks_path(self.options.tasks, Path()))
            place = self._lay_out(scratch)
            for notice in (*launcher.notices, *self._stage.notices):
                self.notify(notice)
            try:
                with launcher.start(
                    place, self._order(place), session.credentials, self.options.seed
                ) as process:
                    try:
                        return self._serve(process, session, before)
                    finally:
                        self._pass_on(process)
            finally:
                gateway.cancel()
                for notice in list(session.notices):
                    self.notify(notice)
                self._account(session, before)
                for step in traffic.tool_steps(session.steps, steps(self.journal)):
                    self._record_unreplayed(step)

    @cached_property
    def _mirror(self) -> str:
        """Where the project's copy lies, or a sandboxed program's. Empty if the program runs in place."""
        if self.source.access.project:
            return os.path.realpath(self.journal.folder / "project")
        return self._stage.program(self._staged, self.patch) if self.launch.sandboxed else ""

    @property
    def _staged(self) -> str:
        return os.path.realpath(self.journal.folder / "staged")

    def _lay_out(self, scratch: str) -> Place:
        """A copy of the project is kept with the run, so that a resume finds what the program wrote there."""
        stage, work, mirror = self._stage, str(self.work), self._mirror
        if not self.source.access.project:
            texts_changed = self.source.file_targets & self.patch.keys()
            texts = stage.program(self._staged, self.patch) if texts_changed else mirror
            return Place(stage.layout(mirror), work, work, scratch, texts)
        if self.journal.get(Launched):
            stage.refresh(self.patch, mirror)
        else:
            folders.remove(mirror)
            stage.project(self._launcher.server().home, self.patch, mirror)
        layout = stage.layout(mirror, stage.program_text(self.patch, self._staged))
        return Place(layout, work, layout.copy, scratch, mirror)

    def _import_folder(self, layout: Layout) -> str:
        if self.source.access.project:
            return layout.copy
        where_started = not self.launch.sandboxed and os.path.isdir(self.launch.cwd)
        return self.launch.cwd if where_started else os.path.dirname(layout.program)

    def _order(self, place: Place) -> Execute:
        in_place = {} if self._mirror else self.patch
        patch = {str((self.source.root / name).resolve()): data for name, data in in_place.items()}
        return Execute(
            import_in=self._import_folder(place.layout),
            in_place=self.launch.dir is not None,
            patch={path: data.decode("latin-1") for path, data in patch.items()},
            dspy="dspy" in self.source.imports,
            task=plain(self.journal.get(Launched)),
            has_tasks=self.tasks is not None,
            approve=list(self.launch.approve),
            reject=list(self.launch.reject),
            interactive=self.interactive,
            answers=plain(self.answers),
            saved=self._launcher.secrets.unmask(self._saved()),
            ended_branches=[branch.path for branch in self.journal.all(BranchEnded)],
        )

    def _saved(self) -> dict[str, dict[str, Any]]:
        """The fields of a `Saved`, for each call that a replay will meet."""
        ends = {
            ended.path: {"output": ended.output, "stored": ended.stored, "error": ended.error}
            for ended in self.journal.all(Ended)
        }
        waiting = {asked.path for asked in pending(self.journal)}
        edited = first_changed({**self.source.files, **self.patch}, self.journal.folder / "source")
        only_we_changed = started(self.journal).harness != WORDING_REVISION and not edited
        return {
            begun.path: {
                **{name: getattr(begun, name) for name in ("kind", "name", "place")},
                "end": ends.get(begun.path),
                "pending": begun.path in waiting,
                "reworded": only_we_changed and begun.kind == "model",
            }
            for begun in self.journal.all(Begun)
            if begun.replayed
        }

    def _serve(self, process: ProgramProcess, session: Session, before: Usage) -> Over:
        deadline = time.monotonic() + (self.options.max_time or float("inf"))
        process.child.largest = _LARGEST_MESSAGE
        while True:
            try:
                report = process.receive("main", 0.05, Record, Observed, SavedInput, ChooseTask, Over)
            finally:
                # Before anything is written: a call that an outage cut short must not count as finished.
                self._check(session, deadline)
            self._account(session, before)
            if isinstance(report, Over):
                self._let_exit(process)
                over = replace(report, message=report.message.replace(self._mirror, ""))
                return self._launcher.secrets.mask(over)
            try:
                if report:
                    process.send(Value(self._take(report)))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise NoReport(f"{self.source.entry}: main gave a report that cannot be used.") from error

    def _let_exit(self, process: ProgramProcess) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while process.child.status is None and not self.stop.is_set() and time.monotonic() < deadline:
            with suppress(NoReport):
                process.receive("main", 0.05)

    def _pass_on(self, process: ProgramProcess) -> None:
        """Its notices, and what it printed in a sandbox."""
        printed, notices = self._launcher.secrets.mask((process.child.printed, process.notices))
        print(printed, end="", file=sys.stderr if self.quiet_stdout else sys.stdout, flush=True)
        for notice in notices:
            self.notify(notice)

    def _check(self, session: Session, deadline: float) -> None:
        if self.stop.is_set():
            raise Stopped("Stopped on request.")
        # A call that is being retried shows as a failure too, for a rollout that would end meanwhile.
        if (failure := session.failure) and str(failure) != GAVE_UP:
            raise failure
        if time.monotonic() > deadline:
            raise BudgetSpent("time")

    def _take(self, report: Record | Observed | SavedInput | ChooseTask) -> Any:
        """A sandboxed program is not trusted: it may ask for its task once, and report its calls."""
        if isinstance(report, ChooseTask):
            return plain(self._launch(Declared.from_fields(report.declared)))
        if isinstance(report, SavedInput):
            begun = self.journal.get(Begun, report.path)
            return begun and self._launcher.secrets.unmask(begun.input)
        if isinstance(report, Record):
            self._record(self._launcher.secrets.mask(report))
        if isinstance(report, Observed):
            self._record_unreplayed(replace(report.step, kind="tool", usage=None))
        return None

    def _launch(self, declared: Declared) -> Chosen:
        if self.journal.get(Launched):
            raise ValueError("the task is chosen already")
        tasks = self.tasks
        if tasks is None:
            tasks = launching.declared_tasks(self.source, self.options, declared, self.notify)
            self._stage.hide_tasks(tasks, tasks_path(declared.tasks_path, self.source.folder))
        else:
            self._stage.leave_out_declared(declared)
        launched = launching.set_out(tasks[0], self.launch, self.work, self._stage, self.patch)
        self.journal.append(launched)
        return Chosen(plain(launched), self._stage.pruned if self.source.access.project else [])

    def _record(self, record: Record) -> None:
        placed = record.data.get("request", record.data)
        if "place" in placed:
            placed["place"] = placed["place"].removeprefix(self._mirror)
        event = decode(record.tag, json.dumps(record.data))
        if isinstance(event, Ended):
            begun = self.journal.get(Begun, event.path)
            if begun and begun.kind == "model":
                event = replace(event, usage=_usage(event.output), model=self._served.get(event.path, ""))
        self.journal.append(event)

    def _account(self, session: Session, before: Usage) -> None:
        if len(session.steps) == len(self._seen):
            return
        fresh = [each for each in list(session.steps) if id(each) not in self._seen]
        self._seen.update(map(id, fresh))
        for step in fresh:
            self._served[step.path] = step.name
            if not step.path:
                self._record_unreplayed(step)
        self.journal.append(Consumed(before + session.usage))

    def _record_unreplayed(self, step: Step) -> None:
        """A call by the program's own client or framework."""
        step = self._launcher.secrets.mask(step)
        path = f"sdk{self.journal.count(Begun)}"
        self.journal.append(Begun(path, step.kind, step.name, step.input, step.started, replayed=False))
        self.journal.append(Ended(path, step.ended, step.output, step.error, usage=step.usage))


def _usage(completion: Any) -> Usage | None:
    match completion:
        case {"usage": {"prompt_tokens": int(read), "completion_tokens": int(written), **rest}}:
            cost = rest.get("cost")
            return Usage(1, read, written, cost if isinstance(cost, int | float) else None)
    return None
