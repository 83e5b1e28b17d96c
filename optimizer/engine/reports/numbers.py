"""Scores and dollars in words, the same in the terminal, the report and the service's pages."""

from optimizer.core.values import Usage
from optimizer.engine.journal.events import RunUsage

MOST_DIGITS = 6
"""What differs from 0 or 100 only beyond these is an error of arithmetic, not a score."""


def points(score: float | None, digits: int = 1) -> str:
    """A score out of 100. It gets more digits where it would otherwise pass for 0 or for 100."""
    if score is None:
        return "–"
    for places in range(digits, MOST_DIGITS + 1):
        rounded = round(100 * score, places)
        if abs(rounded) not in (0, 100):
            break
    return f"{rounded + 0.0:.{MOST_DIGITS}f}".rstrip("0").removesuffix(".")


def percent(score: float | None, digits: int = 0) -> str:
    return "not scored" if score is None else f"{points(score, digits)}%"


def signed(gain: float) -> str:
    size = points(abs(gain))
    if size == "0":
        return size
    return f"−{size}" if gain < 0 else f"+{size}"


def dollars(cost: float | None) -> str:
    """A cost that is not zero never reads as zero."""
    if cost is None:
        return "no price"
    if cost >= 1 or not cost:
        return f"${cost:,.2f}"
    if cost >= 0.001:
        return f"${cost:.4f}"
    return f"${cost:.6f}" if cost >= 1e-6 else "under $0.000001"


def cost(usage: Usage | RunUsage) -> str:
    """A part never passes for the whole."""
    return f"at least {dollars(usage.priced_cost)}" if usage.priced_cost else dollars(usage.cost)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
