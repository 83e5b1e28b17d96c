"""The values that cross between a program, its metric and the engine."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Status = Literal["queued", "running", "paused", "stopped", "finished", "failed", "cancelled"]
Split = Literal["train", "val", "test"]
Fault = Literal["program", "metric", "ungraded", "interrupt", "denied"]
"""With "ungraded" our judge gave no score, which says nothing of the output. A "metric" fails on bad ones."""
Mishap = Literal["crashed", "timed_out", "refused", "cut_off"]
Files = str | Path | Mapping[str, str]
Values = dict[str, Any]
"""A candidate's content: each target's name, and its text, number, choice or list of examples."""


@dataclass(frozen=True)
class Task:
    """One thing for the agent to do. Only the metric is given `expected` and `hidden`."""

    input: Any = ""
    expected: Any = None
    id: str = field(default="", kw_only=True)
    files: Files | None = field(default=None, kw_only=True)
    hidden: Files | None = field(default=None, kw_only=True)
    split: Split | None = field(default=None, kw_only=True)
    metadata: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    group: str | None = field(default=None, kw_only=True)
    """Tasks of one group stay in one split, and count once in the interval."""
    dir: Path = field(default=Path(), kw_only=True)
    """The rollout's working folder, which holds its copy of `files`. Set by the engine."""


@dataclass(frozen=True)
class Score:
    """A value from 0 to 1, and what the reflector should know about it."""

    value: float
    feedback: str = ""
    parts: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Named scores from 0 to 1, which are reported one by one."""
    gates: Sequence[str] = field(default=(), hash=False, kw_only=True)
    """The parts that must be 1, and that no winner may fail more often."""


@dataclass(frozen=True)
class Usage:
    """What model calls consumed. `cost` is in US dollars, and None unless all of it is known."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    priced_cost: float | None = None
    """Where some calls have no price, what the others cost."""

    @property
    def least_cost(self) -> float:
        return self.cost or self.priced_cost or 0.0

    def __add__(self, other: "Usage") -> "Usage":
        dollars = self.least_cost + other.least_cost
        is_whole = self.priced_cost is None and other.priced_cost is None
        is_priced = self.cost is not None or other.cost is not None
        return Usage(
            self.model_calls + other.model_calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cost=dollars if is_whole and is_priced else None,
            priced_cost=None if is_whole else dollars,
        )


@dataclass(frozen=True)
class Step:
    """One call that an agent made. `input` and `output` are plain JSON data.

    A model step's name is the model's, its input the request's body and its output the reply's message.
    A tool step's input is the arguments that the model gave. `path` places a step in the call tree: its
    parts are joined by "/", and a step lies inside each step whose path is a prefix of its own.
    """

    kind: Literal["model", "tool", "interrupt", "step"]
    name: str
    input: Any = None
    output: Any = None
    error: str | None = None
    path: str = ""
    started: float = 0.0
    ended: float = 0.0
    usage: Usage | None = None
    cached_tokens: int = 0
    """Of its input, how many the provider read from its prompt cache."""
    cache_discount: float = 0.0
    """The dollars that the cache took off its cost. Writing to the cache can make that negative."""


@dataclass(frozen=True)
class Rollout:
    """One run of `main` on one task, as the metric sees it. Steps are in the order they started."""

    output: Any = None
    dir: Path = Path()
    steps: Sequence[Step] = ()
    usage: Usage = Usage()
    goal: str = ""


@dataclass(frozen=True, kw_only=True)
class Access:
    """What a program needs beyond its sandbox, declared at its top level as `access = Access(...)`."""

    hosts: Sequence[str] = ()
    folders: Sequence[str] = ()
    env: Sequence[str] = ()
    env_file: str | None = None
    """A file of variables for the rollout's environment, from the program's folder."""
    project: bool = False
    """Whether a rollout works in its own writable copy of the project."""


@dataclass(frozen=True)
class File:
    """What to give to `optimize`: a whole file, with `key` one string in it, or a pool of examples.

    `path` is relative to the file that names it, also for `nearest` and `open`. `key` is a dotted path in
    YAML, JSON or TOML, or a variable in Python.
    """

    path: str
    key: str | None = None
    _folder: str = field(default="", init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        named_in = sys._getframe(2).f_globals.get("__file__") or ""
        object.__setattr__(self, "_folder", os.path.dirname(named_in))

    def __fspath__(self) -> str:
        return os.path.join(self._folder, os.path.expanduser(self.path))


@dataclass(frozen=True)
class Target:
    """One marked value. `file` is relative to the program's folder."""

    name: str
    kind: Literal["text", "float", "int", "bool", "choice", "examples"]
    value: Any
    file: str
    line: int
    low: float | None = None
    high: float | None = None
    """The upper bound of a number, or the most examples to choose."""
    choices: tuple[Any, ...] = ()
    template: bool = False
    """Whether braces have a meaning in the text: it is an f-string, or is filled by `str.format`."""
    placeholders: tuple[str, ...] = ()
    """The `{fields}` that every rewrite must keep, braces included."""
    role: str = ""
    """What the source shows the text to be for, such as "system prompt" or "tool description"."""
    jinja: bool = False
    """Whether the text is a Jinja template. Its tags are then its placeholders."""
    keep: tuple[str, ...] = ()
    """The passages that every rewrite keeps to the letter, in the text's order."""
    in_file: bool = False
    """Whether it was marked with `File`, so that `file` holds the text and not the marker."""
    key: str | None = None
    inside: str | None = None
    """For examples that are written into a text, that target's name."""


@dataclass(frozen=True)
class Credentials:
    """How one rollout reaches the gateway: its base URL, ending in /v1, and the rollout's own token."""

    url: str
    token: str


@dataclass(frozen=True)
class Outcome:
    """How a rollout ended. With a `fault` the score is 0 and `feedback` gives the cause."""

    score: float
    feedback: str = ""
    output: Any = None
    fault: Fault | None = None
    steps: tuple[Step, ...] = ()
    tools: Mapping[str, str] = field(default_factory=dict)
    """The name and description of each tool that the model was offered."""
    printed: str = ""
    mishap: Mishap | None = None
    """What went wrong on the way, even if the metric still gave a score."""
    cause: str = ""
    """The mishap or the fault in one line, which rollouts that failed alike have in common."""
    notices: tuple[str, ...] = ()
    """What the metric or the gateway wants the user to know."""
    denials: tuple[str, ...] = ()
    """Each file or host that the program can have outside the sandbox and was denied, with its mend."""
    parts: Mapping[str, float] = field(default_factory=dict)
    gates: tuple[str, ...] = ()
    named_models: Mapping[str, bool] = field(default_factory=dict)
    """Each flag that names a model for this rollout, and whether that model got a call."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """The program's models that were replaced wholesale, each with the model that stood in."""
    judge: str = ""
    """The models that the metric called, if any."""
    judging_seconds: float = field(default=0.0, compare=False)
    """How long a metric that called a model took. Production does not wait for that."""
