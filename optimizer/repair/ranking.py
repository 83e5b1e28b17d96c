"""Which lines and functions to suspect, from the tests that ran them and from tracebacks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from optimizer.repair.functions import Function, Line
from optimizer.sandbox import TestRun

Spot = tuple[str, int]
"""A file and a line in it."""

TRACEBACK_WEIGHT = 0.15
"""Added to the line that raised. Each frame further out gets half as much."""
NAME_WEIGHT = 0.1
"""Added to a function that the failing tests are named after."""
_AT_IMPORT = 0.01
"""A line that only an import ran comes after all that a failing test ran."""


@dataclass(frozen=True)
class Ranking:
    functions: list[Function]
    lines: list[Line]


def rank(
    run: TestRun, failing: Collection[str], functions_in: Callable[[str], Sequence[Function]]
) -> Ranking:
    """A function is as suspect as its most suspect line. Of equals, the one with more such lines leads."""
    scores = _by_coverage(run, failing)
    raised = _by_traceback(run, failing, functions_in)
    for spot, bonus in raised.items():
        scores[spot] = scores.get(spot, 0.0) + bonus

    within: dict[Function, dict[int, float]] = defaultdict(dict)
    for (file, number), score in sorted(scores.items()):
        holders = [function for function in functions_in(file) if number in function.lines]
        # A def line is run by the code around it.
        holders = [function for function in holders if number >= function.body_start]
        if holders:
            within[holders[-1]][number] = score
    for function, lines in within.items():
        bonus = NAME_WEIGHT * sum(_is_named(function, test) for test in failing) / len(failing)
        within[function] = {number: score + bonus for number, score in lines.items()}
        is_blamed = bonus or any((function.file, number) in raised for number in lines)
        # pytest calls it to word a failure, so it looks like code that only the failing tests run.
        if function.name.endswith("__repr__") and not is_blamed:
            within[function] = dict.fromkeys(lines, _AT_IMPORT)

    functions = sorted(within, key=lambda function: sorted(within[function].values())[::-1], reverse=True)
    lines_in_order = [function.line(number) for function in functions for number in within[function]]
    return Ranking(functions, sorted(lines_in_order, key=lambda line: -within[line.function][line.number]))


def _by_coverage(run: TestRun, failing: Collection[str]) -> dict[Spot, float]:
    """The Ochiai coefficient: 1 for a line that all the failing tests run, and no other."""
    passing = [test.id for test in run.tests if test.outcome == "passed"]
    failed = _runs(run, failing)
    passed = _runs(run, passing)
    scores = dict.fromkeys(_runs(run, [""]), _AT_IMPORT)
    for spot, count in failed.items():
        scores[spot] = _AT_IMPORT + count / math.sqrt(len(failing) * (count + passed[spot]))
    return scores


def _runs(run: TestRun, tests: Collection[str]) -> Counter[Spot]:
    """How many of `tests` ran each line."""
    files = (pair for test in tests for pair in run.covered.get(test, {}).items())
    return Counter((file, number) for file, numbers in files for number in numbers)


def _by_traceback(
    run: TestRun, failing: Collection[str], functions_in: Callable[[str], Sequence[Function]]
) -> dict[Spot, float]:
    bonuses: dict[Spot, float] = defaultdict(float)
    for test in failing:
        frames = [(file, number) for file, number in run.frames.get(test, ()) if functions_in(file)]
        for depth, spot in enumerate(dict.fromkeys(reversed(frames))):
            bonuses[spot] += TRACEBACK_WEIGHT / 2**depth / len(failing)
    return bonuses


def _is_named(function: Function, test: str) -> bool:
    """`test_get_default` is named after `get`, and not after `default_size`."""
    name = _words(function.name.partition("#")[0].rpartition(".")[2])
    return f"_{name}_" in f"_{_words(test.partition('::')[2].partition('[')[0])}_"


def _words(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)).lower()
