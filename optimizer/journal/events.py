"""What a journal holds. These classes are its format: add fields with defaults, never change one."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from optimizer.core.values import Outcome, Status, Target, Usage, Values

RunKind = Literal["optimization", "agent"]
Evidence = Literal["held_out", "repeats"]
Verdict = Literal["improved", "unconfirmed", "no_gain"]

KINDS: dict[str, type["Event"]] = {}


class Event:
    """A subclass is a frozen dataclass of plain data, stored under its `tag`."""

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str) -> None:
        cls.tag = tag
        KINDS[tag] = cls

    @property
    def key(self) -> str | None:
        """An event with a key is stored once, and can be looked up."""
        return None


@dataclass(frozen=True)
class Started(Event, tag="started"):
    """The first event. The program's files, as they were then, lie in the run's `source` folder."""

    run_id: str
    kind: RunKind
    program: str
    """The program's absolute path."""
    options: dict[str, Any]
    goal: str = ""
    targets: tuple[Target, ...] = ()
    models: dict[str, str] = field(default_factory=dict)
    """Which model serves each role."""
    sandbox: tuple[str, ...] = ()
    """What the sandbox enforced; empty for none."""
    tasks_digest: str = ""

    @property
    def key(self) -> str:
        return ""


@dataclass(frozen=True)
class Resumed(Event, tag="resumed"):
    """The options from here on, where a resume changed some."""

    options: dict[str, Any]


@dataclass(frozen=True)
class Planned(Event, tag="planned"):
    """What the budget buys. Written again when a resume raises it."""

    train: int
    val: int
    test: int
    repeats: int
    evidence: Evidence
    max_rollouts: int
    reserved: int
    """Rollouts kept for the final test."""
    proposals: int
    max_cost: float | None = None
    max_time: float | None = None


@dataclass(frozen=True)
class Proposed(Event, tag="candidate"):
    """A candidate, before its first rollout. Ids count up from 0, the baseline."""

    id: int
    values: Values
    parents: tuple[int, ...] = ()
    origin: Literal["baseline", "reflection", "merge", "tpe"] = "reflection"

    @property
    def key(self) -> str:
        return str(self.id)


@dataclass(frozen=True)
class RolledOut(Event, tag="rollout"):
    candidate: int
    task: str
    occurrence: int
    """Which repeat of this task this is. It decides the sampling seed."""
    phase: Literal["train", "val", "test"]
    outcome: Outcome
    usage: Usage
    started: float
    ended: float
    input: Any = None
    expected: Any = None

    @property
    def key(self) -> str:
        return f"{self.candidate}/{self.occurrence}/{self.task}"


@dataclass(frozen=True)
class Reflected(Event, tag="reflection"):
    """One call of the reflector, with the value taken from it or the reason for refusing it."""

    number: int
    parent: int
    target: str
    prompt: str
    reply: str
    usage: Usage
    value: str | None = None
    refusal: str | None = None

    @property
    def key(self) -> str:
        return str(self.number)


@dataclass(frozen=True)
class Validated(Event, tag="validated"):
    """A candidate's validation score. `dropped` ones lost the race before seeing every task."""

    candidate: int
    score: float
    tasks: int
    rollouts: int
    """How many rollouts the search had used by then."""
    best: bool
    """Whether it is the best so far."""
    dropped: bool = False

    @property
    def key(self) -> str:
        return str(self.candidate)


@dataclass(frozen=True)
class Decided(Event, tag="decision"):
    """A choice that a replay could not make again, such as one that depended on the budget."""

    name: str
    value: Any

    @property
    def key(self) -> str:
        return self.name


@dataclass(frozen=True)
class Spent(Event, tag="spent"):
    """Usage that no rollout or reflection accounts for: calls of work that was cut short."""

    usage: Usage


@dataclass(frozen=True)
class Noted(Event, tag="note"):
    """Something that the user should be told, once."""

    message: str

    @property
    def key(self) -> str:
        return ascii(self.message)


@dataclass(frozen=True)
class StatusChanged(Event, tag="status"):
    status: Status
    message: str = ""


@dataclass(frozen=True)
class Contender:
    values: Values
    score: float | None
    candidate: int = 0


@dataclass(frozen=True)
class Gain:
    """The challenger's score less the baseline's, with its 95% interval."""

    mean: float
    low: float
    high: float
    tasks: int
    repeats: int


@dataclass(frozen=True)
class RunUsage:
    rollouts: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


@dataclass(frozen=True)
class Result:
    """What `--json` prints for an optimization."""

    run_id: str
    status: Status
    stop_reason: str | None
    verdict: Verdict
    evidence: Evidence | None
    baseline: Contender
    winner: Contender
    gain: Gain | None
    usage: RunUsage
    challenger: Contender | None = None
    """The search's best candidate, which the final test compared with the baseline."""
    metric_errors: dict[str, int] = field(default_factory=dict)
    """For each task on which the metric failed, how many rollouts scored 0 for that."""
    notes: tuple[str, ...] = ()
    mlflow_run_id: str | None = None
    kind: Literal["optimization"] = "optimization"


@dataclass(frozen=True)
class Concluded(Event, tag="result"):
    """The outcome of a final test. A run resumed with more budget concludes again; the last one counts."""

    result: Result
    fixed: tuple[str, ...] = ()
    """Test tasks on which the challenger scored higher than the baseline."""
    broken: tuple[str, ...] = ()
