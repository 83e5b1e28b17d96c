"""Score the agent's files by a task's own pytest suite."""

from typing import Literal

from optimizer import Rollout, Score, Task, UsageError
from optimizer.sandbox import TestResult, TestRun, run_pytest
from optimizer.sandbox.pytest.testrun import summarize
from optimizer_metrics import grading, suites, untouched
from optimizer_metrics.metric import Configurable, notify
from optimizer_metrics.suites import CountedTests, function_of


@Configurable
def pass_rate(
    task: Task, rollout: Rollout, *, timeout: float = 60, mode: Literal["share", "resolved"] = "share"
) -> Score:
    """The share of the original and hidden tests that pass in a fresh sandbox, or if "resolved" 1 for all.

    Tests that the untouched task skips or expects to fail do not count, and every other needs an explicit
    pass. One test may take a sixth of `timeout`, which is in seconds.
    """
    if mode not in ("share", "resolved"):
        raise UsageError(f'pass_rate(): mode is "share" or "resolved", not {mode!r}.')
    if not (isinstance(timeout, int | float) and 0 < timeout < float("inf")):
        raise UsageError(f"pass_rate(): timeout is a number of seconds above 0, not {timeout!r}.")
    before = untouched.of(task, timeout)
    test_files = set(before.test_files)
    tree = grading.merged(task, rollout.dir, lambda name: name in test_files or grading.is_pytest_file(name))
    files = [name for name in untouched.files_of(before.tests) if name in tree]
    with grading.laid_out(tree) as folder:
        run = run_pytest(folder, timeout=timeout, only=files)

    suite = CountedTests(_with_marks_settled(before, run))
    suite.notify(task, mend='pass_rate(mode="resolved")' if mode == "share" else "")
    for notice in before.notices:
        notify(notice)
    results = suite.results(run.tests)
    share = sum(test.outcome == "passed" for test in results) / max(len(results), 1)
    return Score(share if mode == "share" else float(share == 1), summarize(results, run.problem))


def _with_marks_settled(before: untouched.Untouched, run: TestRun) -> list[TestResult]:
    """The untouched task's tests. Only `run` can tell whether the marks hold on those that it never ran."""
    marked = suites.by_function(
        test
        for test in run.tests
        if test.outcome in before.foreseen.get(function_of(test.id), ())
        and (test.outcome == "xfailed" or not run.frames.get(test.id))  # A mark skips before any code runs.
    )
    cases = suites.by_function(run.tests)
    settled = []
    for function, tests in suites.by_function(before.tests).items():
        skipped = marked[function]
        ids = {test.id for test in skipped}
        stands_for_all = len(tests) == 1 and len(skipped) == len(cases[function]) > 0
        settled += skipped if stands_for_all else skipped + [test for test in tests if test.id not in ids]
    return settled
