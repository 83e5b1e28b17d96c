"""The caps on rollouts, cost and time, and the share of each that is kept for the final test.

A budget only ever ends the search; it never steers it. That is what lets a resume with a larger budget
replay the same search and carry on where it stopped.
"""

import math
import time
from dataclasses import dataclass, field

from optimizer.core.errors import BudgetSpent
from optimizer.engine.models.meter import Meter

MARGIN = 1.5
"""A rewritten prompt is longer than those measured so far, so the test is given more than they took."""
LARGEST_RESERVE = 0.5


@dataclass
class Budget:
    rollouts: int
    reserved: int
    meter: Meter = field(default_factory=Meter)
    cost: float | None = None
    seconds: float | None = None
    began: float = field(default_factory=time.monotonic)
    """When the run would have begun had it never been stopped."""
    workers: int = 1
    used: int = 0
    """Rollouts asked for so far, whether they were run or replayed."""
    testing: bool = False
    _seen: int = 0
    _cost: float = 0.0
    _seconds: float = 0.0

    def affords(self, rollouts: int) -> bool:
        return self.used + rollouts <= self.rollouts - (0 if self.testing else self.reserved)

    def take(self, rollouts: int) -> None:
        if not self.affords(rollouts):
            raise BudgetSpent("rollout")
        self.used += rollouts

    def observe(self, cost: float | None, seconds: float) -> None:
        self._seen += 1
        self._cost += cost or 0.0
        self._seconds += seconds

    def estimate(self, rollouts: int) -> tuple[float, float]:
        """The dollars and seconds that this many more rollouts would take."""
        seen = max(self._seen, 1)
        return rollouts * self._cost / seen, math.ceil(rollouts / self.workers) * self._seconds / seen

    @property
    def overdue(self) -> bool:
        return self.seconds is not None and time.monotonic() - self.began >= self.seconds

    def admit(self) -> None:
        """Called before each piece of paid work. The gateway's meter then holds the cost cap call by call."""
        cost, seconds = self.estimate(0 if self.testing else self.reserved)
        if self.cost is not None:
            self.meter.limit = self.cost - min(MARGIN * cost, LARGEST_RESERVE * self.cost)
        if self.seconds is not None:
            kept = min(MARGIN * seconds, LARGEST_RESERVE * self.seconds)
            if time.monotonic() - self.began >= self.seconds - kept:
                raise BudgetSpent("time")
