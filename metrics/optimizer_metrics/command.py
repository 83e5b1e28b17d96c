"""Grade with any test command, in any language."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePath
from xml.etree import ElementTree

from optimizer import Rollout, Score, Task, UsageError
from optimizer.sandbox import Ran, TestResult, run_command
from optimizer.sandbox.forking import host
from optimizer.sandbox.pytest.testrun import summarize
from optimizer_metrics import grading
from optimizer_metrics.metric import Metric, clipped
from optimizer_metrics.suites import CountedTests

_TESTS = "test_* *_test.* *.test.* *.spec.* *_spec.* *Test.* test.* __tests__ spec"
_BUILD = "Makefile package.json Cargo.toml go.mod pom.xml build.gradle* CMakeLists.txt"
_OUTCOMES = {"failure": "failed", "error": "error", "skipped": "skipped"}


def command(
    line: str | Sequence[str],
    *,
    junit: str | None = None,
    protect: Sequence[str] | None = None,
    timeout: float = 60,
) -> Metric:
    """A metric that runs `line` on the agent's files and the hidden ones, in a fresh sandbox.

    It scores 1 for exit status 0, or, with `junit`, the share of tests that pass in the XML files that this
    glob names. Files that match a glob in `protect` are as they were in the task. By default those are the
    usual names of tests and build files, and the script that `line` runs.
    """
    if not isinstance(line, str | list | tuple) or not line:
        raise UsageError('command() needs the command to run, as in metric = command("make test").')
    if junit is not None and (os.path.isabs(junit) or ".." in PurePath(junit).parts):
        raise UsageError(f'command(junit="{junit}"): the report must lie in the task\'s folder.')
    globs = [protect] if isinstance(protect, str) else protect
    if globs is None:
        words = line.split() if isinstance(line, str) else line
        globs = [*_TESTS.split(), *_BUILD.split(), *(os.path.normpath(w) for w in words if w.endswith(".sh"))]

    def protected(name: str) -> bool:
        path = PurePath(name)
        names = (name, *path.parts, *map(str, path.parents[:-1]))
        usual = protect is None and grading.is_pytest_file(name)
        return usual or any(
            fnmatch(each, glob.removeprefix("**/").rstrip("/")) for glob in globs for each in names
        )

    def run(tree: grading.Tree) -> tuple[Ran, list[TestResult]]:
        with grading.laid_out(tree) as folder:
            for planted in _reports(folder, junit):
                planted.unlink()
            ran = run_command(line, folder, timeout=timeout, loopback=True)
            return ran, [each for report in _reports(folder, junit) for each in _cases(report)]

    def untouched(task: Task) -> CountedTests:
        """So that tests which vanish, as when the run stops early, count as failures."""
        tree = grading.read(task.files) | grading.read(task.hidden)
        key = f"command:{line!r}:{junit}:{grading.digest(tree)}"
        if (cases := host.current().recall(key)) is None:
            host.current().remember(key, cases := run(tree)[1])
        return CountedTests([TestResult(*case) for case in cases])

    def metric(task: Task, rollout: Rollout) -> Score:
        ran, cases = run(grading.merged(task, rollout.dir, protected))
        ending = f"was stopped after {timeout:g} s" if ran.timed_out else f"exited with status {ran.status}"
        output = clipped(re.sub(r"( in)? \(?\d+(\.\d+)? ?m?s\b\)?", "", ran.output).strip(), 1000)
        if ran.status in (126, 127) and not cases:
            output += (
                '\nA program outside the system\'s folders needs access = Access(folders=["its folder"]).'
            )
        if junit is None:
            if ran.status == 0 and not ran.timed_out:
                return Score(1.0, "The tests passed.")
            return Score(0.0, f"The command {ending}.\n{output}".strip())
        if not cases:
            return Score(0.0, f"The command {ending} and left no test results in {junit}.\n{output}".strip())
        suite = untouched(task)
        suite.notify(task, mend="command() without junit=")
        cases = suite.counting(cases)
        if not cases and not suite.counted:
            raise UsageError(
                f"command found no tests that count in {junit}: the untouched task skips them all."
            )
        missing = max(0, len(suite.counted) - len(cases))
        count = sum(each.outcome == "passed" for each in cases)
        if count == len(cases) and not missing and ran.status != 0:
            return Score(0.0, f"The report shows no failure, but the command {ending}.\n{output}".strip())
        problem = f"{missing} more of the task's tests did not run." if missing else ""
        return Score(count / (len(cases) + missing), summarize(cases, problem))

    metric.__name__ = "command"
    return metric


def _reports(folder: Path, junit: str | None) -> list[Path]:
    found = sorted(folder.glob(junit)) if junit else []
    return [each for each in found if each.is_file() and each.resolve().is_relative_to(folder)]


def _cases(report: Path) -> list[TestResult]:
    try:
        root = ElementTree.parse(report).getroot()
    except (ElementTree.ParseError, OSError, ValueError):
        return []
    cases = []
    for case in root.iter("testcase"):
        name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        if (bad := next((each for each in case if each.tag in _OUTCOMES), None)) is None:
            cases.append(TestResult(name, "passed"))
        else:
            message = " ".join((bad.get("message") or bad.text or "").split())
            message = re.sub(r"\S*/optimize-\w+/| at 0x[0-9a-f]{6,}", "", message)
            cases.append(TestResult(name, _OUTCOMES[bad.tag], clipped(message, 300)))
    return cases
