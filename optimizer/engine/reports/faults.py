"""Rollouts whose score does not tell the whole story."""

from collections import Counter
from collections.abc import Sequence

from optimizer.core.values import Outcome
from optimizer.engine.journal.events import RolledOut

REFERENCE = -1
"""The occurrence of a baseline's rollout whose output stands in for an expected answer."""
LONGEST_CAUSE = 300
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


def is_ungraded(record: RolledOut) -> bool:
    return record.outcome.fault == "ungraded"


def is_reference(record: RolledOut) -> bool:
    return record.occurrence < 0
