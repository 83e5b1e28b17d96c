"""What a search is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from optimizer.core.values import Target, Task
from optimizer.engine.models import Profile
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Tracer
from optimizer.engine.verdict.splits import Splits


@dataclass(frozen=True)
class Problem:
    targets: Sequence[Target]
    tasks: Sequence[Task]
    goal: str
    splits: Splits
    options: Options
    reflector: Profile
    our_metrics: bool = False
    """Whether the scores come from `optimizer_metrics` or the judge, which a release may correct."""
    lacks_expected: bool = False
    """Whether the metric reads expected answers, and there are none."""
    root: Path | None = None
    """The project, whose other texts may pass for a target."""
    agent: Profile | None = None
    """The model that the candidates run on."""
    grade: Callable[[Sequence[tuple[Task, Any]]], list[float | None]] | None = None
    """The metric's score for each task and output, or None where it fails. The controls need it."""

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(self.targets, self.root)
