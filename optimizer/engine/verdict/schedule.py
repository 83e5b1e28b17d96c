"""When a final test looks at its pairs, and how wide each look's interval must be."""

import math
from dataclasses import dataclass
from itertools import chain, pairwise

from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.pairs import Pairs
from optimizer.engine.verdict.sequential import later_sizes, look_sizes, spending, tails
from optimizer.engine.verdict.splits import Splits


@dataclass(frozen=True)
class Schedule:
    """It is fixed before the first pair. Sizes count independent pieces of evidence."""

    batches: list[list[Case]]
    """The cases that lead up to each look."""
    planned: tuple[int, ...]
    """The size at each look that the plan kept rollouts for."""
    later: tuple[int, ...]
    """And at each that is paid for with what the search left."""
    earlier: int
    """What earlier rounds add to every size."""
    alpha: float

    @classmethod
    def of(
        cls, splits: Splits, longest: Splits, pairs: Pairs, number: int, smallest: int, alpha: float
    ) -> "Schedule":
        """The test grows in steps of one group, or of one more repeat of every task."""
        if splits.evidence == "repeats":
            width = len(splits.test)
            steps = [rounds.cases(splits.test, range(at, at + 1), number) for at in range(longest.repeats)]
            ends = look_sizes(splits.repeats, max(2, math.ceil(smallest / width)))
        else:
            width = 1
            groups: dict[str, list[str]] = {}
            for task in longest.test:
                groups.setdefault(splits.group_of(task), []).append(task)
            steps = [rounds.cases(group, range(splits.repeats), number) for group in groups.values()]
            # A task that is run again is no new evidence, so the design of several looks would not hold.
            is_new = pairs.tasks.isdisjoint(splits.test)
            ends = look_sizes(splits.weight, smallest) if is_new else (splits.weight,)
        later = later_sizes(ends[-1], len(steps))
        return cls(
            batches=[list(chain(*steps[start:end])) for start, end in pairwise((0, *ends, *later))],
            planned=tuple(end * width for end in ends),
            later=tuple(end * width for end in later),
            earlier=pairs.weight,
            alpha=alpha,
        )

    @property
    def planned_weight(self) -> int:
        return self.earlier + self.planned[-1]

    def tail(self, look: int) -> float:
        shares = spending(self.planned, self.later)
        return tails(self.planned + self.later, self.alpha, self.earlier, shares)[look]

    def last_tail(self, look: int, weight: int) -> float:
        """For a look that the budget made the last, with that much evidence. It spends all that is left."""
        sizes = (self.planned + self.later)[:look]
        shares = spending(self.planned, self.later)[:look]
        reached = max(weight - self.earlier, 1 + max(sizes, default=0))
        return tails((*sizes, reached), self.alpha, self.earlier, (*shares, 1 - sum(shares)))[-1]
