"""Rollouts whose score does not tell the whole story."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from optimizer.core.values import Outcome
from optimizer.core.work import IDENTICAL, SWAYED
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.reports.numbers import percent

REFERENCE = -1
"""The occurrence of a baseline's rollout whose output stands in for an expected answer."""
LONGEST_CAUSE = 300
NEARLY_ALL = 0.9
MOST_UNGRADED = 0.5
FEWEST_ALIKE = 10
"""Tasks on which one and the same middling score is no coincidence."""
IN_GRADING = ("metric", "ungraded")
"""The faults of a rollout whose `main` returned."""


def cause_of(outcome: Outcome) -> str | None:
    """Why it crashed, timed out, was refused or was cut off. None if it was none of these."""
    if not (outcome.mishap or outcome.fault):
        return None
    first_line = outcome.feedback.partition("\n")[0][:LONGEST_CAUSE]
    return outcome.cause or first_line or outcome.mishap or outcome.fault


def commonest(causes: Sequence[str]) -> str | None:
    return Counter(causes).most_common(1)[0][0] if causes else None


def unmeasured(sides: Sequence[Sequence[Outcome]], tasks: int) -> str | None:
    """Why these rollouts, on that many tasks, cannot tell good from bad. None if they can."""
    every = [outcome for side in sides for outcome in side]
    if not every:
        return "No rollout was scored. Raise the budget."
    for side in filter(None, sides):
        ungraded = [outcome for outcome in side if outcome.fault == "ungraded"]
        if len(ungraded) >= MOST_UNGRADED * len(side):
            return f"{len(ungraded)} of {len(side)} rollouts have no score. {cause_of(ungraded[0])}"
    failures = [[cause_of(outcome) or "" for outcome in side if _failed(outcome)] for side in sides]
    if all(len(causes) >= NEARLY_ALL * len(side) for causes, side in zip(failures, sides, strict=True)):
        causes = list(chain(*failures))
        return f"{len(causes)} of {len(every)} rollouts failed. Mend it, and run again: {commonest(causes)}"
    graded = [outcome for outcome in every if outcome.fault != "ungraded"]
    if any(outcome.parts.keys() == {IDENTICAL, SWAYED} for outcome in graded):
        return _swayed(graded)
    score = graded[0].score
    is_only_score = all(outcome.score == score for outcome in graded)
    if is_only_score and (score == 0 or (score < 1 and tasks >= FEWEST_ALIKE)):
        feedback = graded[0].feedback.partition("\n")[0][:LONGEST_CAUSE]
        return (
            f"Every rollout scored {percent(score)}, so nothing shows that the metric can tell good from "
            f"bad. Check the model, the metric and the expected answers, or add easier tasks. {feedback}"
        ).strip()
    return None


def _swayed(outcomes: Sequence[Outcome]) -> str | None:
    """Under `prefer`, all may truly tie. But a judge that goes by position makes a tie of anything."""
    swayed = [outcome.parts[SWAYED] for outcome in outcomes if outcome.parts.get(IDENTICAL) == 0]
    if len(swayed) < FEWEST_ALIKE or sum(swayed) < NEARLY_ALL * len(swayed):
        return None
    return (
        f"In {sum(swayed):.0f} of {len(swayed)} comparisons the judge chose the same position in both "
        "orders, so nothing shows that it can tell good from bad. Choose a stronger --judge-model."
    )


def _failed(outcome: Outcome) -> bool:
    return outcome.score == 0 and cause_of(outcome) is not None


def is_ungraded(record: RolledOut) -> bool:
    return record.outcome.fault == "ungraded"


def is_reference(record: RolledOut) -> bool:
    return record.occurrence < 0
