"""What the journal of an agent run holds, and the two views of it: its steps and its result."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from optimizer.core.values import Status, Step, Usage
from optimizer.engine.journal.events import Event, StatusChanged
from optimizer.engine.journal.home import status
from optimizer.engine.journal.store import Journal


@dataclass(frozen=True)
class Launched(Event, tag="launched"):
    """The task is chosen, and its files are in the working folder."""

    task: Any
    """The task's input."""
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    group: str | None = None
    has_files: bool = False

    @property
    def key(self) -> str:
        return ""


@dataclass(frozen=True)
class Begun(Event, tag="call"):
    path: str
    kind: Literal["model", "tool", "step", "interrupt", "parallel", "handler"]
    name: str
    input: Any
    started: float
    place: str = ""
    replayed: bool = True
    """False for a model call that the program made by a client of its own, which a resume makes again."""

    @property
    def key(self) -> str:
        return self.path


@dataclass(frozen=True)
class Ended(Event, tag="call_ended"):
    path: str
    ended: float
    output: Any = None
    error: str | None = None
    stored: Any = None
    """The result or the exception with its types, where `output` alone would not bring it back."""
    usage: Usage | None = None
    model: str = ""
    """The model that served a model call, which --model may have put in place of the one asked for."""

    @property
    def key(self) -> str:
        return self.path


@dataclass(frozen=True)
class BranchEnded(Event, tag="branch_ended"):
    """A parallel branch or an asyncio task ran to its end, so all that it prints has been seen."""

    path: str

    @property
    def key(self) -> str:
        return self.path


@dataclass(frozen=True)
class Interrupt:
    id: str
    effect: str
    message: str
    data: Any = None
    place: str = ""


@dataclass(frozen=True)
class Asked(Event, tag="asked"):
    """No handler answered this request. It is pending until the call at `path` has ended."""

    path: str
    request: Interrupt

    @property
    def key(self) -> str:
        return self.path


@dataclass(frozen=True)
class Consumed(Event, tag="consumed"):
    """The run's usage so far, over all its resumes."""

    usage: Usage


@dataclass(frozen=True)
class Capped(Event, tag="capped"):
    """A resume changed the caps. Only in earlier releases' journals: it is a `Resumed` now."""

    max_cost: float | None
    max_time: float | None


@dataclass(frozen=True)
class Returned(Event, tag="returned"):
    output: Any

    @property
    def key(self) -> str:
        return ""


@dataclass(frozen=True)
class AgentResult:
    """What `exec --json` prints. `message` says why a run failed or stopped, or warns at a pause."""

    run_id: str
    status: Status
    output: Any = None
    interrupts: tuple[Interrupt, ...] = ()
    usage: Usage = field(default_factory=Usage)
    message: str = ""
    kind: Literal["agent"] = "agent"


def path_order(path: str) -> list[tuple[int, str]]:
    """Sorts paths as the program's text orders them, with "10" after "9"."""
    return [(len(part), part) for part in path.split("/")]


def pending(journal: Journal) -> list[Asked]:
    waiting = (each for each in journal.all(Asked) if journal.get(Ended, each.path) is None)
    return sorted(waiting, key=lambda each: path_order(each.path))


def result(journal: Journal) -> AgentResult:
    now, last = status(journal), journal.last(StatusChanged)
    returned, consumed = journal.get(Returned), journal.last(Consumed)
    return AgentResult(
        journal.folder.name,
        now,
        returned.output if returned else None,
        tuple(each.request for each in pending(journal)) if now in ("paused", "stopped") else (),
        consumed.usage if consumed else Usage(),
        last.message if last and last.status == now else "",
    )


def as_step(begun: Begun, ended: Ended | None) -> Step | None:
    """None for the calls that only give the tree its shape. A call that is still open has `ended` 0."""
    if begun.kind == "parallel" or begun.kind == "handler":
        return None
    step = Step(begun.kind, begun.name, begun.input, path=begun.path, started=begun.started)
    if ended is None:
        return step
    step = replace(step, output=ended.output, error=ended.error, ended=ended.ended, usage=ended.usage)
    match ended.output:
        case {"choices": [{"message": message}, *_]} if begun.kind == "model":
            return replace(step, name=ended.model or step.name, output=message)
    return step


def steps(journal: Journal) -> list[Step]:
    """An agent run's steps, in the order they started."""
    ends = {each.path: each for each in journal.all(Ended)}
    found = (as_step(each, ends.get(each.path)) for each in journal.all(Begun))
    return sorted(filter(None, found), key=lambda each: each.started)
