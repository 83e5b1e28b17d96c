"""One process's share of an agent run: from its start, or from a resume, until it ends or pauses."""

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from optimizer.core.errors import BudgetSpent, Stopped
from optimizer.core.values import Credentials, Step, Task, Usage
from optimizer.engine.gateway import Gateway, Meter, Session, cost_caveat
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
from optimizer.engine.runner import Declared, env_file
from optimizer.engine.runner.stage import Stage
from optimizer.engine.runs.agent import launch as launching
from optimizer.engine.runs.agent.launch import Launch
from optimizer.engine.runs.agent.process import AgentProcess, Died
from optimizer.engine.runs.agent.wording import harness_digest
from optimizer.engine.runs.loading import named_models
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import Answer
from optimizer.sandbox import folders
from optimizer.worker import traffic
from optimizer.worker.agent.messages import ChooseTask, Chosen, Confinement, Execute, Observed, Over, Record
from optimizer.worker.loader import Layout
from optimizer.worker.messages import Noticed, Surroundings, Value, unpack

_EXIT_SECONDS = 10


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
    _mirror: str = ""
    """Where a sandboxed program's copy, or the project's, lies. Messages name the original instead."""
    _served: dict[str, str] = field(default_factory=dict)

    @property
    def work(self) -> Path:
        return Path(self.launch.dir or self.journal.folder / "work")

    @cached_property
    def _stage(self) -> Stage:
        stage = Stage(self.source, sandbox=True)
        stage.hide([self.journal.folder.parent.parent])
        stage.hide_tasks(self.tasks or (), tasks_path(self.options.tasks, Path()))
        return stage

    def run(self) -> Over:
        """Raises Stopped, BudgetSpent, Outage or UsageError when the engine had to end the program."""
        before = last.usage if (last := self.journal.last(Consumed)) else Usage()
        self.work.mkdir(exist_ok=True)
        with (
            self._gateway(before) as gateway,
            gateway.session(self.options.seed) as session,
            folders.scratch() as scratch,
        ):
            try:
                with self._start(self._lay_out(scratch), session.credentials) as process:
                    return self._serve(process, session, before)
            finally:
                gateway.cancel()
                self._account(session, before)
                for step in traffic.tool_steps(session.steps, steps(self.journal)):
                    self._record_unreplayed(step)

    def _gateway(self, before: Usage) -> Gateway:
        choices = (choice for target in self.source.targets for choice in target.choices)
        if caveat := cost_caveat(self.source.access):
            self.notify(caveat)
        return Gateway(
            self.models,
            model=self.options.model,
            meter=Meter(self.options.max_cost, before.cost or 0.0),
            keep=[choice for choice in choices if isinstance(choice, str)],
            hosts=self.source.access.hosts,
            embedding_model=self.options.embedding_model,
            named=named_models(self.source),
        )

    @property
    def _staged(self) -> str:
        return os.path.realpath(self.journal.folder / "staged")

    def _lay_out(self, scratch: str) -> Layout:
        """A copy of the project is kept with the run, so that a resume finds what the program wrote there."""
        stage = self._stage
        if not self.source.access.project:
            self._mirror = stage.program(self._staged, self.patch) if self.launch.sandboxed else ""
            return stage.layout(self._mirror)
        self._mirror = os.path.realpath(self.journal.folder / "project")
        if self.journal.get(Launched):
            stage.refresh(self.patch, self._mirror)
        else:
            folders.remove(self._mirror)
            stage.project(scratch, self.patch, self._mirror)
        return stage.layout(self._mirror, stage.program_text(self.patch, self._staged))

    @contextmanager
    def _start(self, layout: Layout, credentials: Credentials) -> Iterator[AgentProcess]:
        source, sandboxed = self.source, self.launch.sandboxed
        from_file = env_file.read(source)
        env = launching.variables(source, from_file, credentials, sandboxed=sandboxed, work=self.work)
        surroundings = self._surroundings(from_file)
        cwd = Path(layout.copy if source.access.project else self.launch.cwd)
        if not source.access.project and (sandboxed or not cwd.is_dir()):
            cwd = Path(layout.program).parent
        attached = self.interactive or not sandboxed
        with AgentProcess(env, cwd, attached=attached, quiet_stdout=self.quiet_stdout) as process:
            for message in (layout, surroundings, self._order()):
                process.send(message)
            if sandboxed:
                read = [self._mirror, *filter(None, [layout.program_text]), *self._stage.rights()[0]]
                write = [str(self.work), *([layout.copy] if source.access.project else [])]
                hosts = list(source.access.hosts)
                process.send(Confinement(read, write, credentials.url, credentials.token, hosts))
            yield process

    def _surroundings(self, from_file: env_file.FileVariables) -> Surroundings:
        source = self.source
        hides_settings = bool(self._mirror or source.access.env_file)
        missing = env_file.missing(source, from_file) if hides_settings else {}
        for notice in env_file.notices(source, missing):
            self.notify(notice)
        texts = self._mirror
        if not texts and source.file_targets & self.patch.keys():  # They have changed since the run began.
            texts = self._stage.program(self._staged, self.patch)
        return self._stage.surroundings(texts, missing, env_file.emptied(source) if hides_settings else {})

    def _order(self) -> Execute:
        in_place = {} if self._mirror else self.patch
        patch = {str((self.source.root / name).resolve()): data for name, data in in_place.items()}
        return Execute(
            dir=str(self.work),
            in_place=self.launch.dir is not None,
            patch={path: data.decode("latin-1") for path, data in patch.items()},
            dspy="dspy" in self.source.imports,
            seed=self.options.seed,
            sandboxed=self.launch.sandboxed,
            no_sandbox=self.options.no_sandbox,
            task=plain(self.journal.get(Launched)),
            has_tasks=self.tasks is not None,
            approve=list(self.launch.approve),
            reject=list(self.launch.reject),
            interactive=self.interactive,
            answers=plain(self.answers),
            saved=self._saved(),
            ended_branches=[branch.path for branch in self.journal.all(BranchEnded)],
        )

    def _saved(self) -> dict[str, dict[str, Any]]:
        """The fields of a `Saved`, for each call that a replay will meet."""
        ends = {
            ended.path: {"output": ended.output, "stored": ended.stored, "error": ended.error}
            for ended in self.journal.all(Ended)
        }
        waiting = {asked.path for asked in pending(self.journal)}
        only_we_changed = started(self.journal).harness != harness_digest() and self._is_as_recorded()
        return {
            begun.path: {
                **{name: getattr(begun, name) for name in ("kind", "name", "input", "place")},
                "end": ends.get(begun.path),
                "pending": begun.path in waiting,
                "reworded": only_we_changed and begun.kind == "model",
            }
            for begun in self.journal.all(Begun)
            if begun.replayed
        }

    def _is_as_recorded(self) -> bool:
        """Whether the code that will run is the code that the run began with."""
        recorded = self.journal.folder / "source"
        files = {**self.source.files, **self.patch}
        return all(
            (recorded / name).is_file() and (recorded / name).read_bytes() == files[name] for name in files
        )

    def _serve(self, process: AgentProcess, session: Session, before: Usage) -> Over:
        deadline = time.monotonic() + (self.options.max_time or float("inf"))
        while True:
            try:
                packed = process.receive(0.05)
            except Died:
                self._check(session, deadline)
                raise
            # Before anything is written: a call that an outage cut short must not count as finished.
            self._check(session, deadline)
            self._account(session, before)
            if packed is None:
                continue
            try:
                report: Any = unpack(packed, Record, Observed, Noticed, ChooseTask, Over)
                process.send(Value(self._take(report)))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise Died(f"The program's process sent something unreadable: {packed!r:.200}") from error
            if isinstance(report, Over):
                self._let_exit(process)
                return replace(report, message=report.message.replace(self._mirror, ""))

    def _let_exit(self, process: AgentProcess) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        while not (process.wait(0.05) or self.stop.is_set() or time.monotonic() > deadline):
            pass

    def _check(self, session: Session, deadline: float) -> None:
        if self.stop.is_set():
            raise Stopped("Stopped on request.")
        # A call that is being retried shows as a failure too, for a rollout that would end meanwhile.
        if (failure := session.failure) and str(failure) != GAVE_UP:
            raise failure
        if time.monotonic() > deadline:
            raise BudgetSpent("time")

    def _take(self, report: Record | Observed | Noticed | ChooseTask | Over) -> Any:
        """A sandboxed program is not trusted: it may ask for its task once, and report its calls."""
        if isinstance(report, ChooseTask):
            return plain(self._launch(Declared.from_fields(report.declared)))
        if isinstance(report, Record):
            self._record(report)
        if isinstance(report, Noticed):
            self.notify(report.text)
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
        path = f"sdk{self.journal.count(Begun)}"
        self.journal.append(Begun(path, step.kind, step.name, step.input, step.started, replayed=False))
        self.journal.append(Ended(path, step.ended, step.output, step.error, usage=step.usage))


def _usage(completion: Any) -> Usage | None:
    match completion:
        case {"usage": {"prompt_tokens": int(read), "completion_tokens": int(written), **rest}}:
            cost = rest.get("cost")
            return Usage(1, read, written, cost if isinstance(cost, int | float) else None)
    return None
