"""Which of a task's tests count. The untouched task decides, so that nothing the agent does can change it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from optimizer import Task
from optimizer.sandbox import TestResult
from optimizer.sandbox.pytest.testrun import DENIED, EXCUSED, OFFLINE, named
from optimizer_metrics.metric import notify

NEARLY_ALL = 0.9
_NEARLY_ALL_PASS = (
    "An untouched task already passes nearly all its tests, so a complete fix adds almost nothing to its "
    "score. To score whether the task was solved, use {mend}."
)


def function_of(test: str) -> str:
    """A test's id without its parameters, which may differ from run to run."""
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def excuse(test: TestResult) -> str:
    """Why this outcome says nothing of the code, if so."""
    if test.message == DENIED:
        return f"each {DENIED}"
    if test.message.startswith(OFFLINE):
        return f"each {OFFLINE}"
    return "the untouched task skips them or expects them to fail" if test.outcome in EXCUSED else ""


class CountedTests:
    def __init__(self, untouched: Sequence[TestResult]) -> None:
        self.counted = [test for test in untouched if not excuse(test)]
        self.left_out = [test for test in untouched if excuse(test)]

    def counting(self, graded: Sequence[TestResult]) -> list[TestResult]:
        """`graded` without the tests that are left out."""
        known = {test.id for test in self.counted + self.left_out}
        left_out = by_function(self.left_out)
        kept = []
        for function, cases in by_function(graded).items():
            dropped = {test.id for test in left_out[function]}
            if any(case.id not in known for case in cases):
                # The ids have changed, so they tell nothing: as many cases are excused as before.
                dropped = {case.id for case in list(filter(excuse, cases))[: len(left_out[function])]}
            kept += [case for case in cases if case.id not in dropped]
        return kept

    def results(self, graded: Sequence[TestResult]) -> list[TestResult]:
        """One result for each test that counts. Where a function has gained cases, its worst count."""
        found = by_function(self.counting(graded))
        unloaded = {test.id: test for test in graded if "::" not in test.id}
        results = []
        for function, wanted in by_function(self.counted).items():
            cases = sorted(found[function], key=lambda case: case.outcome == "passed")
            ids = {case.id for case in cases}
            cases += [_missing(test.id, unloaded) for test in wanted if test.id not in ids]
            cases += [_missing(function, unloaded)] * (len(wanted) - len(cases))
            results += cases[: len(wanted)]
        return results

    def notify(self, task: Task, mend: str = "") -> None:
        """Tell the user what the score hides. `mend` is the metric that would show a whole fix."""
        passed = sum(test.outcome == "passed" for test in self.counted)
        if self.counted and passed == len(self.counted):
            notify(
                f'Task "{task.id}" scores 1 untouched: every test that counts passes before the agent '
                "starts. Give it a test that fails, and is neither skipped nor expected to fail."
            )
        elif mend and self.counted and passed >= NEARLY_ALL * len(self.counted):
            notify(_NEARLY_ALL_PASS.format(mend=mend))
        for reason in dict.fromkeys(map(excuse, self.left_out)):
            functions = sorted({function_of(test.id) for test in self.left_out if excuse(test) == reason})
            notify(f"Some tests do not count, as {reason}: {named(functions)}.")


def by_function(tests: Iterable[TestResult]) -> dict[str, list[TestResult]]:
    groups = defaultdict(list)
    for test in tests:
        groups[function_of(test.id)].append(test)
    return groups


def _missing(test: str, unloaded: dict[str, TestResult]) -> TestResult:
    """A test that did not run takes the outcome of the file or folder that failed to load."""
    for place, result in unloaded.items():
        if test.startswith((f"{place}::", f"{place}/")):
            return result._replace(id=test)
    return TestResult(test, "not run")
