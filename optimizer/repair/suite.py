"""A repository's tests: what fails, where the bug may be, and whether a change has helped."""

import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Score
from optimizer.harness.folders import is_test
from optimizer.harness.history import clip
from optimizer.harness.tool import ToolError
from optimizer.repair.functions import Function, Line, functions
from optimizer.repair.ranking import Ranking, rank
from optimizer.sandbox import TestResult, TestRun, run_pytest
from optimizer.sandbox.pytest.testrun import HANGING

_LONGEST_TEST = 12
"""Lines of a test that are shown, up to the one that failed."""
_LONGEST_MESSAGE = 200
_FIRST_TRIED = 10
"""A change is tried on this many of the failing tests, and on the whole suite only if it mends one."""
_SHORTEST_LIMIT = 3.0


def failures(run: TestRun) -> list[TestResult]:
    return [test for test in run.tests if test.outcome in ("failed", "error")]


class Suite:
    """Runs the tests of `dir` once, in a sandbox, and notes the lines that each one runs.

    `timeout` is the seconds for all the tests, and `each` for one.
    """

    def __init__(self, dir: str | Path, *, timeout: float = 300, each: float = 20) -> None:
        self._dir = Path(dir).resolve()
        self._timeout = timeout
        began = time.monotonic()
        self._run = run_pytest(self._dir, timeout=timeout, each=each, cover=True)
        # A wrong change often loops for ever. No test needs longer than all that ended took under coverage.
        hung = each * sum(test.message.startswith(HANGING) for test in self._run.tests)
        self._each = min(each, max(time.monotonic() - began - hung, _SHORTEST_LIMIT))
        self.failing = failures(self._run)
        """The tests that failed, each with its `id` and `message`."""
        self.summary = self._run.summary
        if not self.failing and not self._run.passed:
            raise UsageError(f"The tests cannot be run with pytest. {self.summary}")
        self._test_files = {test.id.partition("::")[0] for test in self._run.tests}
        self._functions: dict[str, list[Function]] = {}

    @property
    def suspects(self) -> list[Function]:
        """The functions that the failing tests ran, most suspect first. No test is among them."""
        return self._ranking.functions

    @property
    def suspect_lines(self) -> list[Line]:
        return self._ranking.lines

    def failure(self, function: Function | None = None) -> str:
        """The shortest failing test that runs `function`: its code as far as it got, and its error."""
        related = [test for test in self.failing if function and self._runs(test, function)]
        return min(map(self._shown, (related or self.failing)[:_FIRST_TRIED]), key=len, default="")

    def check(self) -> Score:
        """Test the files as they are now: the share of the failures mended, or 0 if anything broke."""
        # A parameter's id may differ from run to run.
        first = list(dict.fromkeys(test.id.partition("[")[0] for test in self.failing))[:_FIRST_TRIED]
        run = run_pytest(self._dir, timeout=self._timeout, each=self._each, only=first)
        if self.failing and not self._mended(run) and failures(run):
            return Score(0, _told(run))
        run = run_pytest(self._dir, timeout=self._timeout, each=self._each)
        passed_before = _passing(self._run)
        broken = [test for test in run.tests if test.id in passed_before and test.outcome != "passed"]
        if broken or run.problem or len(_passing(run)) <= len(passed_before) - (not self.failing):
            return Score(0, _told(TestRun(tuple(broken), run.problem) if broken else run))
        if run.passed:
            return Score(1, run.summary)
        gained = len(_passing(run)) - len(passed_before)
        return Score(gained / (gained + len(failures(run))), run.summary)

    def _mended(self, run: TestRun) -> bool:
        return bool(_passing(run) - _passing(self._run))

    @cached_property
    def _ranking(self) -> Ranking:
        if not self.failing:
            return Ranking([], [])
        return rank(self._run, [test.id for test in self.failing], self._code_in)

    def _code_in(self, file: str) -> list[Function]:
        return [] if is_test(file) or file in self._test_files else self._functions_in(file)

    def _functions_in(self, file: str) -> list[Function]:
        if file not in self._functions:
            self._functions[file] = []
            with suppress(ToolError, OSError):  # Such as a template, which runs under its own file's name.
                self._functions[file] = functions(self._dir, file)
        return self._functions[file]

    def _runs(self, test: TestResult, function: Function) -> bool:
        ran = self._run.covered.get(test.id, {}).get(function.file, ())
        return any(number in function.lines for number in ran)

    def _shown(self, test: TestResult) -> str:
        error = clip(test.message, _LONGEST_MESSAGE)
        for file, number in self._run.frames.get(test.id, ())[:1]:
            for function in self._functions_in(file):
                if number in function.lines:
                    return f"```python\n{function.code_until(number, _LONGEST_TEST)}```\n{error}"
        return f"{test.id}\n{error}"


def _passing(run: TestRun) -> set[str]:
    return {test.id for test in run.tests if test.outcome == "passed"}


def _told(run: TestRun) -> str:
    """Why a change was no good, in one line."""
    return next((f"{test.id}: {test.message}" for test in failures(run)), run.problem or run.summary)
