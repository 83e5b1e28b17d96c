"""A run's events, as they happen, on stderr."""

import threading
import time
from typing import Self

from rich import progress as bars

from optimizer.cli import terminal
from optimizer.cli.terminal import brief, counted, percent, styled
from optimizer.journal.events import (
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
        self._candidates = {each.id: each for each in earlier}
        self._plan: Planned | None = None
        self._done = self._before = done
        self._total = 0
        self._testing = False
        self._began = self._printed = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._line is not None:
            self._bar.stop()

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
                    self._say(event.message, "yellow")
                case Concluded():
                    self.__exit__()

    def _started(self, event: Started) -> None:
        self._say(f"Run {event.run_id}", "bold")
        if event.goal:
            self._say(f"Goal      {event.goal}")
        self._say("Models    " + ", ".join(f"{role}: {name}" for role, name in event.models.items()))
        if not event.sandbox:
            self._say("Sandbox   none: the program runs with your rights", "yellow")
        for target in event.targets:
            self._say(f"Target    {target.name} = {brief(target.value)}  ({target.file}:{target.line})")

    def _planned(self, plan: Planned) -> None:
        self._plan, self._total, self._began = plan, plan.max_rollouts, time.monotonic()
        if plan.evidence == "held_out":
            self._say(f"Tasks     {plan.train} train, {plan.val} validation, {plan.test} test")
        else:
            self._say(f"Tasks     {plan.test}: too few to split, so the final test repeats with new seeds")
        caps = [counted(plan.max_rollouts, "rollout")]
        caps += [f"${plan.max_cost:g}"] if plan.max_cost is not None else []
        caps += [f"{plan.max_time:g} s"] if plan.max_time is not None else []
        self._say(
            f"Plan      at most {' and '.join(caps)}: about {counted(plan.proposals, 'proposal')}, with "
            f"{plan.reserved} rollouts kept for the final test\n"
        )
        self._status("Running the baseline")

    def _rolled_out(self, event: RolledOut) -> None:
        self._done += 1
        if self._plan is None:
            return self._status(f"{counted(self._done, 'rollout')} scored")
        if event.phase == "test" and not self._testing:
            self._testing, self._total = True, min(self._total, self._done - 1 + self._plan.reserved)
            self._say("Final test: the baseline and the best candidate, on fresh rollouts", "bold")
        left = (time.monotonic() - self._began) / (self._done - self._before) * (self._total - self._done)
        if self._plan.max_time is not None:
            left = min(left, self._plan.max_time - (time.monotonic() - self._began))
        amount = f"{left / 60:.0f} min" if left > 90 else f"{max(left, 0):.0f} s"
        name = f"candidate {event.candidate}" if event.candidate else "the baseline"
        self._status(
            f"Rollout {self._done}/{self._total}: {name} scored {percent(event.outcome.score)}; "
            f"{'about' if self._testing else 'at most'} {amount} left"
        )

    def _validated(self, event: Validated) -> None:
        score = f"{percent(event.score)} on {counted(event.tasks, 'rollout')}"
        candidate = self._candidates.get(event.candidate)
        if event.candidate == 0:
            self._say(f"Baseline: {score}", "bold")
        elif event.dropped:
            self._say(f"Candidate {event.candidate}: {score}, dropped", "dim")
        else:
            self._say(
                f"Candidate {event.candidate}: {score}{', the best so far' if event.best else ''}", "bold"
            )
            if candidate and (parent := self._candidates.get(candidate.parents[0])):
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
