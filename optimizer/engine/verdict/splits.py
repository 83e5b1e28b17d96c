"""Splits the tasks and sizes the search, so that the budget buys proposals and still pays for the test."""

import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from optimizer.core.errors import UsageError
from optimizer.core.values import Split, Task
from optimizer.engine.journal.events import Evidence, Served
from optimizer.engine.options import Options
from optimizer.engine.verdict import power
from optimizer.engine.verdict.groups import Grouping, find_groups
from optimizer.engine.verdict.pools import Pools, deal, ids, shuffled

FEWEST_TO_SPLIT = 15
"""A test of under five tasks can confirm nothing, and train and validation need as many."""
FIRST_HEAT = 16
"""Validation rollouts after which a race may first be decided."""
FEWEST_VAL_TASKS = 3
FEWEST_TEST_PAIRS = 3

TEST_SHARE = 0.34
"""Of the budget."""
DECLARED_TEST_SHARE = 0.6
"""More of the budget goes to a test split that the user chose, so that it is used whole where it can be."""
VAL_PASSES, DECLARED_VAL_PASSES = 5, 4
"""How many times the search's budget could score the whole validation split."""
REFERENCE_SHARE = 0.35
"""Of the search's budget, for the baseline's answers where they stand in for expected ones."""
SMALLEST_MINIBATCH, LARGEST_MINIBATCH = 2, 8
MINIBATCHES = 12
"""The search's budget buys at least this many, unless they would be too small."""
FEWEST_TO_TRUST = 32
"""With fewer training tasks, a reflector soon knows them all by heart."""
SMALLEST_TRUSTED, TRUSTED_MINIBATCHES = 4, 20
"""Where training tasks are plenty, a search gains more from many small steps than from a few large ones."""
DEFAULT_HEATS = 9
"""With too few tasks to split, the default search tries the baseline and eight proposals."""
REPEATED_PAIRS = 10
"""Twice the wins that confirm a gain, so that a few pairs in which both sides pass or fail do not undo it."""
REPEATED_TEST_SHARE = 0.5
CASES_BY_BUDGET = ((40, 4), (16, 3), (0, 2))
"""With too few tasks to split: from which budget up a candidate meets how many cases. One is never enough,
because there is then no Pareto front, and one lucky rollout looks perfect."""


@dataclass(frozen=True)
class Defaults:
    """What a run can afford unasked, which depends on how slow its model is."""

    search_rollouts: int
    repeated_cases: int


ON_ENDPOINT = Defaults(search_rollouts=300, repeated_cases=4)
ON_LOCAL_MODEL = Defaults(search_rollouts=100, repeated_cases=3)


@dataclass(frozen=True)
class Splits:
    """Which tasks serve what. Fixed when a run starts, but for the spare tasks that a longer test takes."""

    evidence: Evidence
    train: list[str]
    val: list[str]
    test: list[str]
    search_repeats: int
    repeats: int
    minibatch: int
    dropped: int = 0
    """Tasks left out because one of their group is in a later split."""
    spare: list[str] = field(default_factory=list)
    leaders: dict[str, str] = field(default_factory=dict)
    """For each task that is in a group, the group's first task."""
    budget: int = 0
    """The cap on rollouts that they were sized for."""
    agreement: bool = False
    """Whether each task costs one more rollout, whose output is then its expected answer."""
    preference: bool = False
    """Whether those answers are free text and the program has no metric, so that `prefer` scores it."""
    learnt: list[str] = field(default_factory=list)
    """The tasks that were meant for the test, and are no held-out evidence: a stored run learnt from them."""
    served: dict[str, int] = field(default_factory=dict)
    """For a task, in how many stored runs' tests it has been."""

    @classmethod
    def all_test(cls, tasks: list[str], repeats: int) -> "Splits":
        """For a run without a search."""
        return cls("held_out", train=[], val=[], test=tasks, search_repeats=0, repeats=repeats, minibatch=0)

    @property
    def per_test_task(self) -> int:
        return 2 * self.repeats + self.agreement

    @property
    def reserved(self) -> int:
        return len(self.test) * self.per_test_task

    @property
    def weight(self) -> int:
        """How many independent pieces of evidence the whole test gives."""
        if self.evidence == "repeats":
            return len(self.test) * self.repeats
        return len(set(map(self.group_of, self.test)))

    @property
    def held_out(self) -> "Splits":
        """With a test of only those tasks that no stored run has learnt from."""
        learnt = set(self.learnt)
        return replace(self, test=[task for task in self.test if task not in learnt])

    def group_of(self, task: str) -> str:
        return self.leaders.get(task, task)

    def served_before(self, tasks: Iterable[str]) -> Served | None:
        """None where the tasks are not held out."""
        times = [self.served[task] for task in tasks if task in self.served]
        return Served(len(times), max(times, default=0)) if self.evidence == "held_out" else None

    @property
    def trusted(self) -> bool:
        """Whether a win on training tasks is worth acting on before it is validated."""
        plenty = len(self.train) >= FEWEST_TO_TRUST
        return self.evidence == "held_out" and plenty and self.minibatch >= SMALLEST_TRUSTED

    @property
    def heat(self) -> int:
        return min(FIRST_HEAT, len(self.val) * self.search_repeats)

    @property
    def proposal(self) -> int:
        """The rollouts that it takes to try one proposal."""
        return self.heat if self.evidence == "repeats" else 2 * self.minibatch + self.heat

    @property
    def least(self) -> int:
        references = len({*self.train, *self.val}) if self.agreement else 0
        return references + self.heat + self.proposal + self.reserved

    def proposals(self, budget: int) -> int:
        spare = budget - self.least
        # Where it is trusted, a proposal takes a minibatch or two, and its share of a later race.
        return 1 + spare // (3 * self.minibatch if self.trusted and spare > 0 else self.proposal)


@dataclass(frozen=True)
class Aim:
    """What the final test is for. By default it confirms whatever gain a share of the budget can."""

    detect: float | None = None
    margin: float | None = None
    agreement: bool = False

    @classmethod
    def of(cls, options: Options) -> "Aim":
        return cls(options.detect, options.margin if options.seeks_saving else None)

    @property
    def needed(self) -> int:
        """The fewest pairs that serve it."""
        to_detect = power.pairs_to_detect(self.detect) if self.detect else 0
        return max(to_detect, power.fewest_for_margin(self.margin) if self.margin else 0)

    @property
    def wanted(self) -> int:
        return max(self.needed, power.pairs_for_margin(self.margin) if self.margin else 0)


def plan(
    tasks: Sequence[Task] | Grouping,
    budget: int | None,
    *,
    seed: int,
    repeats: int | None,
    local: bool,
    aim: Aim | None = None,
    earlier: Mapping[str, Split] | None = None,
) -> tuple[Splits, int]:
    """The run's splits and its cap on rollouts. `earlier` is where stored runs have put each task."""
    grouping = tasks if isinstance(tasks, Grouping) else find_groups(tasks)
    pools = deal(grouping, earlier or {})
    defaults = ON_LOCAL_MODEL if local else ON_ENDPOINT
    aim = aim or Aim()
    originals = {task.id for task in grouping.distinct}
    few = sorted(ids(pools.groups), key=lambda task: task not in originals)
    few = few[: max(FEWEST_TO_SPLIT - 1, len(originals))]
    holds_out = _can_hold_out(pools, len(originals))

    def splits_for(cap: int) -> Splits:
        if holds_out:
            return _hold_out(pools, cap, repeats or 1, defaults, aim, seed)
        return _repeat(few, cap, repeats, defaults, aim)

    if budget is None:
        unbounded = pools.test or pools.val or aim.wanted
        roomy = splits_for(sys.maxsize if unbounded else 2 * defaults.search_rollouts)
        search = DEFAULT_HEATS * roomy.heat if roomy.evidence == "repeats" else defaults.search_rollouts
        budget = roomy.reserved + (search if aim.wanted else max(search, roomy.reserved))
    splits = splits_for(budget)
    if splits.least > budget:
        caps = range(budget, splits_for(sys.maxsize).least + 1)
        needed = caps[bisect_left(caps, True, key=lambda cap: splits_for(cap).least <= cap)]
        sized = f" of {splits.weight:,} pairs" if aim.needed else ""
        raise UsageError(
            f"--max-rollouts {budget} does not buy one proposal: the baseline, one rewrite and the final "
            f"test{sized} need {needed}. Pass --max-rollouts {needed} or more."
        )
    splits = replace(splits, leaders=grouping.leaders, budget=budget)
    if aim.margin:
        _check_margin(splits, aim.margin, pools)
    return splits, budget


def remarks(splits: Splits, aim: Aim, tasks: int) -> list[str]:
    """What the splits of that many tasks leave out, or cannot do."""
    found = []
    if splits.dropped:
        found.append(f"{splits.dropped} tasks are left out: each has a duplicate in another split.")
    if splits.learnt:
        found.append(
            f'{len(splits.learnt):,} tasks marked "test" are left out: stored runs learnt from them.'
        )
    placed = {*splits.train, *splits.val, *splits.test, *splits.spare, *splits.learnt}
    if unused := tasks - splits.dropped - len(placed):
        found.append(f"{unused:,} of the {tasks:,} tasks are left out: their splits are full at this budget.")
    if splits.weight < power.FEWEST_PAIRS:
        found.append(
            f"The final test has {splits.weight} independent pairs, and it takes {power.FEWEST_PAIRS} to "
            "confirm any gain. Add tasks that differ, or raise --max-rollouts."
        )
    elif aim.detect and splits.weight < aim.needed:
        found.append(
            f"--detect {aim.detect:g} needs {aim.needed:,} test pairs, and these tasks give "
            f"{splits.weight:,}. A gain of that size may well stay unconfirmed. Add tasks."
        )
    return found


def _can_hold_out(pools: Pools, distinct: int) -> bool:
    """A set that has only just grown large enough goes on repeating, until it has enough new tasks."""
    if not pools.declares_test and distinct < FEWEST_TO_SPLIT:
        return False
    possible = len(pools.test + pools.barred) or len(pools.rest) // 2
    if len(pools.free) >= min(power.FEWEST_PAIRS, possible):
        return True
    if not pools.declares_test and distinct < FEWEST_TO_SPLIT + power.FEWEST_PAIRS:
        return False
    which = ' marked "test"' if pools.declares_test else ""
    raise UsageError(
        f"Stored runs have learnt from {pools.learnt:,} of the tasks{which}, which leaves {len(pools.free)} "
        f"to hold out, and a test needs {power.FEWEST_PAIRS}. Add new tasks. Or, if the program has taken "
        "nothing from those runs, delete them: `optimize runs` lists them, and `optimize rm` deletes."
    )


def _check_margin(splits: Splits, margin: float, pools: Pools) -> None:
    fewest = power.fewest_for_margin(margin)
    if splits.weight >= fewest:
        return
    if pools.learnt:
        mend = f"Stored runs have learnt from {pools.learnt:,} tasks, which cannot be held out. Add new ones"
    elif pools.test:
        mend = f'Mark at least {fewest} distinct tasks "test"'
    else:
        mend = f"Give at least {2 * fewest} distinct tasks, where there are {len(pools.groups)}"
    raise UsageError(
        f"Too few tasks to confirm --margin {margin:g}: even if no pair disagreed, the final test would "
        f"need {fewest} tasks, and it has {splits.weight}. {mend}, or widen --margin."
    )


def _hold_out(pools: Pools, budget: int, repeats: int, defaults: Defaults, aim: Aim, seed: int) -> Splits:
    _check_pools(pools)
    rollouts_per_task = 2 * repeats + aim.agreement
    test_size = _test_size(budget, rollouts_per_task, len(pools.test), defaults, aim)
    held, rest = pools.hold_out(max(len(pools.groups) // 3, power.FEWEST_PAIRS, aim.wanted))
    test_ids = ids(held[:test_size])[:test_size]

    search = budget - rollouts_per_task * len(test_ids)
    references = max(2 * FEWEST_VAL_TASKS, int(search * REFERENCE_SHARE)) if aim.agreement else 0
    search -= references
    passes = DECLARED_VAL_PASSES if pools.val else VAL_PASSES
    val_size = max(FEWEST_VAL_TASKS, search // passes)
    val, train = pools.validate(rest, val_size)
    val_ids = ids(shuffled(val[:val_size], seed))[:val_size]

    train_ids = ids(shuffled(train, seed))[: references - len(val_ids) if aim.agreement else None]
    minibatch = max(SMALLEST_MINIBATCH, min(LARGEST_MINIBATCH, search // MINIBATCHES))
    if len(train_ids) >= FEWEST_TO_TRUST:
        minibatch = min(minibatch, max(SMALLEST_TRUSTED, search // TRUSTED_MINIBATCHES))
    return Splits(
        "held_out",
        train=train_ids,
        val=val_ids,
        test=test_ids,
        search_repeats=1,
        repeats=repeats,
        minibatch=min(minibatch, len(train_ids)),
        dropped=pools.dropped,
        learnt=ids(pools.barred),
        spare=ids(held[test_size:]),
        agreement=aim.agreement,
    )


def _check_pools(pools: Pools) -> None:
    if len(pools.rest) >= 1 + [pools.test, pools.val].count([]):
        return
    if not pools.test and not pools.val:
        raise UsageError(
            f"The tasks form {len(pools.rest)} groups, and train, validation and test need one each. "
            "Declare smaller groups, or none."
        )
    grouped = f" {pools.dropped} more are in a group with a task of another split." if pools.dropped else ""
    raise UsageError(
        f'The "split" column leaves {len(pools.rest)} tasks to learn from.{grouped} Mark more of them '
        '"train", or remove the column to have the tasks split for you.'
    )


def _test_size(budget: int, rollouts_per_task: int, declared: int, defaults: Defaults, aim: Aim) -> int:
    if aim.margin:
        rollouts = max(int(budget * DECLARED_TEST_SHARE), budget - defaults.search_rollouts)
        return max(aim.needed, min(max(aim.wanted, declared), rollouts // rollouts_per_task))
    share = DECLARED_TEST_SHARE if declared else TEST_SHARE
    return aim.needed or max(power.FEWEST_PAIRS, int(budget * share) // rollouts_per_task)


def _repeat(tasks: list[str], budget: int, repeats: int | None, defaults: Defaults, aim: Aim) -> Splits:
    wanted_pairs = max(REPEATED_PAIRS, 2 * len(tasks))
    affordable_pairs = max(FEWEST_TEST_PAIRS, int(budget * REPEATED_TEST_SHARE) // 2)
    pairs = aim.needed if aim.detect else min(wanted_pairs, affordable_pairs)
    affordable_cases = next(cases for least, cases in CASES_BY_BUDGET if budget >= least)
    cases = min(defaults.repeated_cases, affordable_cases)
    search_repeats = math.ceil(cases / len(tasks))
    return Splits(
        "repeats",
        train=tasks,
        val=tasks,
        test=tasks,
        search_repeats=search_repeats,
        repeats=repeats or math.ceil(pairs / len(tasks)),
        minibatch=len(tasks) * search_repeats,
        agreement=aim.agreement,
    )
