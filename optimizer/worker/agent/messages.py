"""What the engine and an agent's process say to each other, beyond a rollout's messages."""

from dataclasses import dataclass
from typing import Any, Literal

from optimizer.core.values import Step


@dataclass(frozen=True)
class Execute:
    """Run `main` once, under a replay of the `saved` calls."""

    import_in: str
    """The working folder while the program is imported."""
    in_place: bool
    """Whether the task's folder is the user's own."""
    patch: dict[str, str]
    """For a program that runs where it lies: the files to read otherwise, as Latin-1, by their real paths."""
    dspy: bool
    task: dict[str, Any] | None
    """The task, once an earlier process has been given one."""
    has_tasks: bool
    """Whether --tasks stands in for the program's own."""
    approve: list[str]
    reject: list[str]
    interactive: bool
    answers: dict[str, dict[str, Any]]
    saved: dict[str, dict[str, Any]]
    ended_branches: list[str]


@dataclass(frozen=True)
class ChooseTask:
    """Asks for the task. `declared` has those fields of a `Declared` that describe the program's tasks."""

    declared: dict[str, Any]


@dataclass(frozen=True)
class Chosen:
    """The task, and what the project's copy must lose now that the tasks are known."""

    task: dict[str, Any]
    prune: list[str]


@dataclass(frozen=True)
class SavedInput:
    """Asks for a saved call's input. Each request to a model repeats the last, so they come one at a time."""

    path: str


@dataclass(frozen=True)
class Record:
    """An event for the journal."""

    tag: Literal["call", "call_ended", "asked", "branch_ended"]
    data: dict[str, Any]


@dataclass(frozen=True)
class Observed:
    """A tool call that another framework made. A resume makes it again."""

    step: Step


@dataclass(frozen=True)
class Over:
    """The last word of the program's process."""

    how: Literal["finished", "paused", "diverged", "refused", "failed"]
    message: str = ""
    output: Any = None
