"""Errors, classed by who must act. A message names the place, the cause and the mend."""


class OptimizerError(Exception):
    """The run cannot go on. Shown without a traceback."""

    exit_status = 1
    run_id: str | None = None
    """The run that it ended, if one had been recorded."""


class UsageError(OptimizerError):
    """The user must change something: a flag, the program, a task file or a key."""

    exit_status = 2


class Outage(OptimizerError):
    """The infrastructure failed for longer than the run would wait. Never scored; the run can resume."""


class LostRollout(Outage):
    """A worker died under a rollout through no fault of the program. The rollout is run again."""


class BudgetSpent(OptimizerError):
    """Going on would pass a cap."""

    def __init__(self, cap: str, shortfall: float = 0.0) -> None:
        super().__init__(f"The {cap} budget is spent.")
        self.cap = cap
        self.shortfall = shortfall
        """The dollars that the refused call's worst case lacked."""


class Ungraded(OptimizerError):
    """Our judge gave no score."""


class Stopped(OptimizerError):
    """Someone asked the run to stop."""


class Notice(UserWarning):
    """A warning for the user. One from a metric is passed out of the sandbox, and told once a run."""
