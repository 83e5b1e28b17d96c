"""Compare the number that an output gives with the expected one."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

from optimizer import Rollout, Score, Task, UsageError
from optimizer_metrics import numerals
from optimizer_metrics.metric import Configurable, answer, as_text, clipped, expected, notify, quoted
from optimizer_metrics.numerals import Numeral

ROUNDING = 1e-9
"""The default `relative`. It forgives a float's rounding, and never more than `_MOST_ROUNDING`."""
_MOST_ROUNDING = Fraction(1, 10**6)
_ONLY_NUMBERS = re.compile(r"(?:[^\w=]|\d|\b(?:or|and|to|between|from)\b)*", re.IGNORECASE)
_SEVERAL = (
    "Some expected answers hold several numbers, and numeric takes the last. To be sure, expect the number "
    'alone, or end the answer with a line such as "#### 18".'
)
_SHOWN = 40


@Configurable
def numeric(task: Task, rollout: Rollout, *, tolerance: float = 0.0, relative: float = ROUNDING) -> Score:
    """1 if the output's number is within `tolerance` of the expected one, or within `relative` of it.

    That is its boxed or stated answer, or else its last number.
    """
    if not (0 <= tolerance < math.inf and 0 <= relative < math.inf):
        raise UsageError("numeric(): tolerance and relative must be 0 or more.")
    wanted, should = _wanted(task)
    expecting = f"Expected {clipped(wanted.text, _SHOWN)}"
    output = answer(rollout.output)
    found = _numerals(output)
    if not found:
        return Score(0.0, f"{expecting}, but the output has no number: {quoted(output)}.")
    got = found[-1]
    if got.value is None:
        return Score(0.0, f"{expecting}, but the output's answer is no plain number: {quoted(output)}.")
    readings = [got.value]
    if got.percent != wanted.percent:  # 50% answers both 50 and 0.5.
        readings.append(got.value / 100 if got.percent else got.value * 100)
    slack = Fraction(str(relative)) * abs(should)
    if relative == ROUNDING and not (wanted.scientific or got.scientific):
        slack = min(slack, _MOST_ROUNDING)
    nearest = min(readings, key=lambda reading: abs(reading - should))
    if abs(nearest - should) <= max(slack, Fraction(str(tolerance))):
        return Score(1.0, f"Correct: {clipped(wanted.text, _SHOWN)}.")
    direction = "high" if nearest > should else "low"
    return Score(
        0.0, f"{expecting}, but the output's last number is {clipped(got.text, _SHOWN)}: too {direction}."
    )


def _wanted(task: Task) -> tuple[Numeral, Fraction]:
    given = answer(expected(task, "numeric"))
    found, text = _numerals(given), as_text(given)
    several = len({numeral.value for numeral in found}) > 1
    if not found or found[-1].value is None or (several and _ONLY_NUMBERS.fullmatch(text)):
        raise UsageError(
            f'Task "{task.id}": numeric needs a number to expect, not {quoted(given)}. '
            "Write one number in digits, or use another metric."
        )
    if several:
        notify(_SEVERAL)
    return found[-1], found[-1].value


def _numerals(value: Any) -> list[Numeral]:
    return numerals.find(str(value) if isinstance(value, Fraction | Decimal) else as_text(value))
