"""What a journal holds. These classes are its format: add fields with defaults, never change one."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from optimizer.core.values import Outcome, Status, Target, Usage, Values

RunKind = Literal["optimization", "agent", "evaluation", "comparison"]
Evidence = Literal["held_out", "repeats"]
Verdict = Literal["improved", "cheaper", "mixed", "unconfirmed", "no_gain"]
Ranking = Literal["better", "mixed", "worse", "unclear"]
Origin = Literal[
    "baseline",
    "reflection",
    "merge",
    "tpe",
    "moved",
    "trimmed",
    "bisected",
    "reformatted",
    "restored",
    "examples",
    "custom",
]

CONTROL = -1
"""In place of a candidate's id, in the rollouts of a control."""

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
    entry: str = ""
    """The program's path from its project's root. Empty where the project is the program's own folder."""
    import_roots: tuple[str, ...] = (".",)
    """The folders, from the project's root, in which the program's own modules were looked for."""
    against: str | None = None
    """The absolute path of a comparison's second program."""
    harness: str = ""
    """For an agent, a digest of the harness that it began under."""
    python: str = ""
    """The interpreter that ran the program."""
    commit: str | None = None
    """What --base named when the comparison began."""
    aligns: bool = False
    """Whether the program's judge ran in its place, on people's labels."""

    @property
    def root(self) -> Path:
        """The project's root, of which the run's `source` folder is a partial copy."""
        return Path(self.program).parents[self.entry.count("/")]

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
    detectable: float | None = None
    """The smallest gain that the final test would confirm four times in five."""
    spare: int = 0
    """Tasks that are held out for a longer test."""
    controls: int = 0
    """Rollouts kept for the controls."""


@dataclass(frozen=True)
class Proposed(Event, tag="candidate"):
    """A candidate, before its first rollout. Ids count up from 0, the baseline."""

    id: int
    values: Values
    parents: tuple[int, ...] = ()
    origin: Origin = "reflection"

    @property
    def key(self) -> str:
        return str(self.id)


@dataclass(frozen=True)
class RolledOut(Event, tag="rollout"):
    candidate: int
    task: str
    occurrence: int
    """Which repeat of this task this is. It decides the sampling seed."""
    phase: Literal["train", "val", "test", "control"]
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
    epoch: int = 0
    """A later epoch may validate the same candidate again, and its score then replaces the earlier one."""
    cost: float | None = None
    """A rollout's mean cost, in what the run minimizes. None if it minimizes nothing."""
    split: Literal["train", "val"] = "val"
    """Where the score is from. On training tasks it flatters a candidate that was written from them."""
    number: int = 0
    """Counts an epoch's events, since a candidate may become the best twice with the same score."""

    @property
    def key(self) -> str:
        return f"{self.candidate}/{self.epoch}/{self.tasks}/{self.number}"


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
    model: str | None = None
    """The model that it ran on, in a run that moves to another."""


@dataclass(frozen=True)
class Gain:
    """The challenger's score less the baseline's, with its 95% interval."""

    mean: float
    low: float
    high: float
    tasks: int
    repeats: int


@dataclass(frozen=True)
class Breakdown:
    """Both sides on one part of the score, or on one slice of the tasks."""

    name: str
    baseline: float
    challenger: float
    tasks: int
    gain: Gain
    """Its interval is widened for the number of slices, or of guarded parts."""
    guarded: bool
    """Whether a harm here counts: it does for a slice, a gate and a protected part."""
    harmed: bool
    """Whether it is guarded, and the whole interval lies below zero."""


@dataclass(frozen=True)
class Saving:
    """What the challenger saves, as a share of the baseline's `of`, with its 95% interval."""

    mean: float
    low: float
    high: float
    of: Literal["cost", "tokens", "time"]
    baseline: float
    """The mean per rollout, in dollars, tokens or seconds."""
    challenger: float


@dataclass(frozen=True)
class Control:
    """A simple alternative to the search, and the winner, on the same tasks."""

    name: Literal["random_examples", "nearest_answer"]
    left_out: str | None = None
    """Why it has no score."""
    score: float | None = None
    winner: float | None = None
    beside: int = 0
    """The candidate that had won, and whose score `winner` is."""
    lead: Gain | None = None
    """The winner's."""
    tasks: tuple[str, ...] = ()
    split: Literal["test", "search"] | None = None
    """Where those tasks are from. A run with no final test keeps its held-out tasks unseen."""
    as_good: bool = False
    examples: int = 0
    target: str | None = None
    """How many examples were shown, and in which target."""
    marker: str | None = None
    """What would let the search use it. None if the program has that already."""


@dataclass(frozen=True)
class Faults:
    """How many of each side's test rollouts crashed, timed out, were refused or were cut off."""

    baseline: int = 0
    challenger: int = 0


@dataclass(frozen=True)
class Served:
    """How many of a test's tasks were in other runs' tests before, and in how many at most."""

    tasks: int = 0
    times: int = 0


@dataclass(frozen=True)
class RunUsage:
    rollouts: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    priced_cost: float | None = None
    """Where some calls have no price, `cost` is None and this is what the others cost."""


@dataclass(frozen=True)
class Judged:
    """That the metric called a model, and what people's labels say of its scores."""

    model: str
    gain: Gain | None = None
    """The judge's own, uncorrected."""
    labels: int = 0
    """The outputs that it scored and people labelled, less those that it was aligned on."""
    good: int = 0
    """Of those, by their labels."""
    agreement: float | None = None
    corrected: Gain | None = None
    """The gain by people's labels, or an evaluation's score. None until they reach the first look."""
    sampled: int = 0
    """The pairs, or an evaluation's rollouts, whose labels that rests on."""
    needed: int = 0
    """How many more labels reach the first look, or after that the next one from 50 pairs up."""


@dataclass(frozen=True)
class Measured:
    """What the result of an optimization, an evaluation and a comparison all hold."""

    run_id: str
    status: Status
    _: KW_ONLY
    commonest_fault: str | None = None
    metric_errors: dict[str, int] = field(default_factory=dict)
    """For each task on which the metric failed, how many rollouts scored 0 for that."""
    notes: tuple[str, ...] = ()
    mlflow_run_id: str | None = None
    unmeasured: str | None = None
    """Why there is no verdict, where the rollouts cannot tell good from bad."""
    judged: Judged | None = None


@dataclass(frozen=True)
class Result(Measured):
    """What `--json` prints for an optimization."""

    stop_reason: str | None
    verdict: Verdict | None
    evidence: Evidence | None
    baseline: Contender
    winner: Contender
    gain: Gain | None
    usage: RunUsage
    challenger: Contender | None = None
    """The search's best candidate, which the final test compared with the baseline."""
    kind: Literal["optimization"] = "optimization"
    faults: Faults | None = None
    """None in a result that was stored before faults were counted."""
    stopped_early: bool = False
    """Whether the final test ended at a clear answer, with tasks left. Its gain is then often overstated."""
    more_pairs: int | None = None
    """How many more pairs would probably settle an unconfirmed verdict."""
    saving: Saving | None = None
    margin: float | None = None
    """The most score that a cheaper winner was allowed to lose."""
    agreement: bool = False
    """Whether scores are agreement with the baseline, for want of expected answers."""
    controls: tuple[Control, ...] = ()
    served: Served | None = None
    parts: tuple[Breakdown, ...] = ()
    slices: tuple[Breakdown, ...] = ()
    continued: bool = False
    """Whether a resume has searched on since this verdict, and has not reached another."""


@dataclass(frozen=True)
class Concluded(Event, tag="result"):
    """The outcome of a final test. A run resumed with more budget concludes again; the last one counts."""

    result: Result
    fixed: tuple[str, ...] = ()
    """Test tasks on which the challenger scored higher than the baseline."""
    broken: tuple[str, ...] = ()
    tail: float = 0.025
    """The chance of a false verdict that the test's last look took. A correction shares it out."""


@dataclass(frozen=True)
class Side:
    """One side of a comparison. `seconds` is the mean time of a rollout."""

    program: str
    model: str
    score: float | None
    usage: RunUsage
    seconds: float | None
    commit: str | None = None
    """Of a side that ran from git, and not from the working tree."""


@dataclass(frozen=True)
class Repeated:
    """A task that the gate ran again, with each side's mean score over those new pairs."""

    id: str
    a: float
    b: float
    pairs: int


@dataclass(frozen=True)
class Gate:
    """What --fail-if-worse found. `lost` and `won` count the new pairs in which B scored lower and higher."""

    passed: bool
    lost: int = 0
    won: int = 0
    repeated: tuple[Repeated, ...] = ()
    """With B's greatest loss first."""


@dataclass(frozen=True)
class Comparison(Measured):
    """What `compare --json` prints. A is candidate 0 and the baseline; B is candidate 1, the challenger."""

    verdict: Ranking | None
    a: Side
    b: Side
    gain: Gain | None
    faults: Faults
    fixed: tuple[str, ...] = ()
    """Tasks on which B scored higher than A."""
    broken: tuple[str, ...] = ()
    kind: Literal["comparison"] = "comparison"
    evidence: Evidence = "held_out"
    gate: Gate | None = None
    served: Served | None = None
    parts: tuple[Breakdown, ...] = ()
    slices: tuple[Breakdown, ...] = ()


@dataclass(frozen=True)
class Compared(Event, tag="comparison"):
    result: Comparison


@dataclass(frozen=True)
class Checked(Event, tag="checked"):
    """What people's labels say of the result before it. Each takes the place of the last."""

    judged: Judged
    verdict: Verdict | Ranking | None = None
    """By the corrected gain. None while the judge's own stands."""
    passed: bool = True
    """Of a comparison's gate, if it has one."""
