"""Which tasks a final test takes. A run has one round of testing for each time that its budget was raised.

A round follows from the budget and from the rounds before it, so a resume finds the same one again. Once it
has begun it is recorded, and a larger budget no longer changes it.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import Concluded, Decided, Result, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports.summary import SPLITS, conclusions
from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.verdict.power import FEWEST_PAIRS
from optimizer.engine.verdict.sequential import alpha_after
from optimizer.engine.verdict.splits import TEST_SHARE, Splits

OCCURRENCES = 1_000_000
"""Each round has occurrences of its own, far from the search's, so its seeds are new."""
FOR_HARMS = OCCURRENCES // 2
"""Where in a round the pairs begin that look for a harm. They were picked, so no gain counts them."""
HEADROOM = 2
"""A longer test may take this many times the pairs that would probably settle it, and stops when it can."""


def recorded_splits(journal: Journal) -> Splits | None:
    decided = journal.get(Decided, SPLITS)
    return Splits(**decided.value) if decided else None


def record_splits(journal: Journal, splits: Splits) -> None:
    journal.append(Decided(SPLITS, asdict(splits)))


def next_round(journal: Journal, splits: Splits, cap: int) -> Splits:
    """The run's splits, with the test that this cap pays for. The tasks that are left are its spare ones."""
    unseen = unseen_tasks(journal, splits)
    held = list(dict.fromkeys(unseen + splits.test + splits.spare))
    if recorded := journal.get(Decided, f"round/{journal.count(Concluded)}"):
        test, repeats = recorded.value["tasks"], recorded.value["repeats"]
    elif unsettled := to_settle(journal, splits):
        steps = _steps_to_settle(unsettled, splits, cap)
        test, repeats = (
            (splits.test, steps) if splits.evidence == "repeats" else (unseen[:steps], splits.repeats)
        )
    else:
        test, repeats = held[: _size(journal, splits, cap)], splits.repeats
    taken = set(test)
    return replace(splits, test=test, repeats=repeats, spare=[task for task in held if task not in taken])


def to_settle(journal: Journal, splits: Splits) -> Result | None:
    """The last result, if more pairs can settle it. A raised budget then goes to them, not to the search."""
    *_, last = None, *conclusions(journal)
    if last is None or not last.more_pairs:
        return None
    groups = set(map(splits.group_of, unseen_tasks(journal, splits)))
    enough = splits.evidence == "repeats" or last.more_pairs <= len(groups)
    return last if enough else None


def unseen_tasks(journal: Journal, splits: Splits) -> list[str]:
    """The held-out tasks whose group no concluded round has run."""
    earlier = range(OCCURRENCES, OCCURRENCES * (journal.count(Concluded) + 1))
    records = journal.all(RolledOut, steps=False) if earlier and splits.evidence == "held_out" else ()
    seen = {splits.group_of(record.task) for record in records if record.occurrence in earlier}
    return [task for task in splits.test + splits.spare if splits.group_of(task) not in seen]


def begin(journal: Journal, splits: Splits, number: int, left: int) -> Splits:
    """Record the round. Returns its splits, with the longest test that `left` more rollouts pay for."""
    steps = max(0, left) // _step(splits)[1]
    unseen = unseen_tasks(journal, splits)
    tasks, repeats = splits.test, splits.repeats
    if splits.evidence == "repeats":
        repeats += steps
    elif set(unseen).issuperset(tasks):
        begun = set(map(splits.group_of, tasks))
        tasks = tasks + [task for task in unseen if splits.group_of(task) not in begun][:steps]
    planned = {"tasks": splits.test, "repeats": splits.repeats}
    journal.append(Decided(f"round/{number}", planned | {"longest": {"tasks": tasks, "repeats": repeats}}))
    tasks, repeats = _longest(journal, number)
    return replace(splits, test=tasks, repeats=repeats)


def _longest(journal: Journal, number: int) -> tuple[list[str], int]:
    """The tasks and the repeats that a round may have run."""
    recorded = journal.get(Decided, f"round/{number}")
    if recorded is None:
        return [], 0
    longest = recorded.value.get("longest", recorded.value)
    return longest["tasks"], longest["repeats"]


def cases(tasks: Sequence[str], repeats: range, number: int) -> list[Case]:
    return [Case(task, OCCURRENCES * (number + 1) + repeat) for repeat in repeats for task in tasks]


def cases_for_harms(splits: Splits, pairs: Sequence[str], number: int) -> list[Case]:
    """New cases in which to look for a harm, after a test whose pairs were on these tasks.

    Held-out tasks come first. The search's own may follow, since they can only flatter its challenger.
    """
    if splits.evidence == "repeats":
        return cases(splits.test, range(FOR_HARMS, FOR_HARMS + splits.repeats), number)
    seen = set(map(splits.group_of, pairs))
    firsts: dict[str, str] = {}
    for task in (*splits.test, *splits.spare, *splits.val, *splits.train):
        firsts.setdefault(splits.group_of(task), task)
    tasks = [task for group, task in firsts.items() if group not in seen]
    return cases(tasks, range(FOR_HARMS, FOR_HARMS + 1), number)


def earlier_cases(journal: Journal, number: int) -> list[Case]:
    found = []
    for earlier in range(number):
        tasks, repeats = _longest(journal, earlier)
        found += cases(tasks, range(repeats), earlier)
    return found


def failed_tests(journal: Journal) -> int:
    results = conclusions(journal)
    return sum(bool(result.gain) and result.verdict not in ("improved", "cheaper") for result in results)


def alpha(journal: Journal) -> float:
    """The chance of a false verdict that the next round may take."""
    return alpha_after(failed_tests(journal))


def _size(journal: Journal, splits: Splits, cap: int) -> int:
    """The test grows by its share of each raise, as far as that leaves room for a proposal."""
    raised = cap - splits.budget
    size = len(splits.test) + int(raised * TEST_SHARE) // splits.per_test_task
    if last := journal.last(Concluded):
        spent = last.result.usage.rollouts
        if cap < (needed := spent + splits.proposal + splits.reserved):
            raise UsageError(f"One more proposal and a new final test need --max-rollouts {needed}.")
        size = min(size, (cap - spent - splits.proposal) // splits.per_test_task)
    return size


def _steps_to_settle(unsettled: Result, splits: Splits, cap: int) -> int:
    if cap < (needed := cap_to_settle(replace(unsettled, more_pairs=FEWEST_PAIRS), splits)):
        raise UsageError(f"More pairs for the final test need --max-rollouts {needed}.")
    pairs, rollouts = _step(splits)
    wanted = math.ceil(HEADROOM * (unsettled.more_pairs or 0) / pairs)
    return min(wanted, (cap - unsettled.usage.rollouts) // rollouts)


def cap_to_settle(unsettled: Result, splits: Splits) -> int:
    """The cap on rollouts that pays for the pairs which would probably settle it."""
    pairs, rollouts = _step(splits)
    return unsettled.usage.rollouts + rollouts * math.ceil((unsettled.more_pairs or 0) / pairs)


def _step(splits: Splits) -> tuple[int, int]:
    """The pairs and the rollouts by which a test grows: one more task, or one more repeat of them all."""
    if splits.evidence == "repeats":
        return len(splits.test), 2 * len(splits.test)
    return 1, splits.per_test_task
