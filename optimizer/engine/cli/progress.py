"""A run's events, as they happen, on stderr."""

import sys
import threading
import time
from contextlib import ExitStack, redirect_stdout
from typing import Self

from rich import progress as bars

from optimizer.engine.cli import terminal
from optimizer.engine.cli.plan import plan_lines
from optimizer.engine.cli.terminal import brief, styled
from optimizer.engine.journal.events import (
    Concluded,
    Event,
    Noted,
    Planned,
    Proposed,
    Reflected,
    RolledOut,
    Started,
    Validated,
)
from optimizer.engine.options import Options
from optimizer.engine.reports.faults import is_reference
from optimizer.engine.reports.numbers import counted, percent
from optimizer.engine.runs.pace import duration
from optimizer.engine.verdict.splits import Aim

PLAIN_EVERY = 20.0
"""Seconds between progress lines where there is no terminal to redraw."""


class Progress:
    def __init__(self, earlier: tuple[Proposed, ...] = (), done: int = 0) -> None:
        """A resumed run brings the candidates and the count of rollouts that it has already."""
        self._console = terminal.console(stderr=True)
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
        )
        self._line: bars.TaskID | None = None
        self._lock = threading.Lock()
        self._redirection = ExitStack()
        self._candidates = {candidate.id: candidate for candidate in earlier}
        self._start: Started | None = None
        self._plan: Planned | None = None
        self.said: set[str] = set()
        """The notes that it has shown."""
        self._done = self._before = done
        self._total = 0
        self._testing = False
        self._began = self._printed = time.monotonic()

    def __enter__(self) -> Self:
        # Ray and a user's optimizer may print, and stdout is for the result alone.
        self._redirection.enter_context(redirect_stdout(sys.stderr))
        return self

    def __exit__(self, *_: object) -> None:
        with self._redirection:
            self._stop_bar()

    def _stop_bar(self) -> None:
        if self._line is not None:
            self._bar.stop()

    @property
    def run_id(self) -> str | None:
        return self._start.run_id if self._start else None

    def show(self, event: Event) -> None:
        with self._lock:
            match event:
                case Started():
                    self._started(event)
                case Planned():
                    self._planned(event)
                case Proposed():
                    self._candidates[event.id] = event
                case RolledOut():
                    self._rolled_out(event)
                case Reflected(refusal=str(reason)):
                    self._say(f"Refused a rewrite of {event.target}: {reason}", "dim")
                case Validated():
                    self._validated(event)
                case Noted():
                    self.said.add(event.message)
                    self._say(event.message, "yellow")
                case Concluded():
                    self._stop_bar()

    def _started(self, event: Started) -> None:
        self._start = event
        self._say(f"Run {event.run_id}", "bold")
        if event.goal:
            self._say(f"Goal      {event.goal}")
        self._say("Models    " + ", ".join(f"{role}: {name}" for role, name in event.models.items()))
        if event.python:
            self._say(f"Python    {event.python}")
        if not event.sandbox:
            self._say("Sandbox   none: the program runs with your rights", "yellow")
        for target in event.targets if event.kind == "optimization" else ():
            self._say(f"Target    {target.name} = {brief(target.value)}  ({target.file}:{target.line})")

    def _planned(self, plan: Planned) -> None:
        self._plan = plan
        self._total = plan.max_rollouts
        self._began = time.monotonic()
        aim = Aim.of(Options(**self._start.options)) if self._start else Aim()
        self._say("\n".join(plan_lines(plan, aim)) + "\n")
        self._status("Running the first rollouts")

    def _rolled_out(self, event: RolledOut) -> None:
        self._done += 1
        plan = self._plan
        if plan is None:
            return
        if event.phase == "control":
            return self._status(f"Control: random examples scored {percent(event.outcome.score)}")
        if event.phase == "test" and plan.train and not self._testing:
            self._testing = True
            self._total = min(self._total, self._done - 1 + plan.reserved)
            self._say("Final test: the baseline and the best candidate, on fresh rollouts", "bold")
        did = "answered" if is_reference(event) else f"scored {percent(event.outcome.score)}"
        if not plan.train and event.occurrence >= plan.repeats:
            return self._status(f"Repeating the tasks that differ: {self._name(event.candidate)} {did}")
        elapsed = time.monotonic() - self._began
        left = elapsed / (self._done - self._before) * (self._total - self._done)
        if plan.max_time is not None:
            left = min(left, plan.max_time - elapsed)
        self._status(
            f"Rollout {self._done}/{self._total}: {self._name(event.candidate)} {did}; "
            f"{'at most' if plan.train else 'about'} {duration(max(round(left), 0))} left"
        )

    def _name(self, candidate: int) -> str:
        match self._start and self._start.kind:
            case "evaluation":
                return "it"
            case "comparison":
                return "B" if candidate else "A"
        return f"candidate {candidate}" if candidate else "the baseline"

    def _validated(self, event: Validated) -> None:
        rollouts = counted(event.tasks, "training rollout" if event.split == "train" else "rollout")
        score = f"{percent(event.score)} on {rollouts}"
        candidate = self._candidates.get(event.candidate)
        if event.candidate == 0:
            self._say(f"Baseline: {score}", "bold")
        elif event.dropped:
            self._say(f"Candidate {event.candidate}: {score}, dropped", "dim")
        else:
            self._say(
                f"Candidate {event.candidate}: {score}{', the best so far' if event.best else ''}", "bold"
            )
            if candidate and candidate.parents and (parent := self._candidates.get(candidate.parents[0])):
                for line in terminal.changes(parent.values, candidate.values):
                    self._console.print(line)

    def _status(self, text: str) -> None:
        if not self._console.is_terminal:
            if time.monotonic() - self._printed >= PLAIN_EVERY:
                self._say(text, "dim")
        elif self._line is None:
            self._line = self._bar.add_task(text)
            self._bar.start()
        else:
            self._bar.update(self._line, description=text)

    def _say(self, text: str, style: str = "") -> None:
        self._printed = time.monotonic()
        self._console.print(styled(text, style))
