"""Run pytest in a sandbox, and tell the outcome in few words."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from optimizer.core.errors import UsageError
from optimizer.sandbox.commands import sandboxed, without
from optimizer.sandbox.forking import host

EXCUSED = ("skipped", "xfailed")
DENIED = "needs a socket or shared memory, which the sandbox cannot allow on this system"
"""The message of a test that is skipped for the sandbox's sake."""
OFFLINE = "needs the network"
"""Begins the message of a test that failed to reach another machine."""
HANGING = "still running after"
"""In the message of a test that was out of time: first, unless `OFFLINE` or a wrapping error precedes it."""
STOPPED = "The tests were stopped"
"""Begins the problem of a run that was out of time."""
_NAMED, _MESSAGE = 5, 300
_WARMING_SECONDS = 120
_USUAL_ENDS = (0, 1, 5)
"""pytest's statuses for passed, failed and no tests."""
_USAGE_ERROR = 4
_WANTS_PLUGIN = ("fixture '", "async def functions are not natively supported")


class Order(NamedTuple):
    """What the sandbox is asked to do. See `run_pytest`."""

    each: float = 60
    only: Sequence[str] = ()
    collect: bool = False
    cover: bool = False
    stop_after: int = 0
    plugins: bool = False


class TestResult(NamedTuple):
    """`outcome` is passed, failed, error, skipped, xfailed or "not run"."""

    id: str
    outcome: str
    message: str = ""


@dataclass(frozen=True)
class TestRun:
    tests: tuple[TestResult, ...]
    problem: str = ""
    """What kept pytest from finishing, if anything did."""
    refused: bool = False
    """Whether the folder's own code cannot be tested at all, as `problem` explains."""
    frames: Mapping[str, Sequence[tuple[str, int]]] = field(default_factory=dict, compare=False)
    """For a test that raised: the files and lines of its traceback in the folder, outermost first."""
    covered: Mapping[str, Mapping[str, Sequence[int]]] = field(default_factory=dict, compare=False)
    """With `cover`: for each test, the lines that it ran in each file. Those of imports are under `""`."""
    test_files: Sequence[str] = field(default=(), compare=False)
    """The files that tests came from, but for code that only has doctests."""

    @property
    def passed(self) -> bool:
        """Whether some test passed and none failed."""
        outcomes = {test.outcome for test in self.tests}
        return "passed" in outcomes and outcomes <= {"passed", *EXCUSED} and not self.problem

    @property
    def summary(self) -> str:
        """The count, and the failing tests with their assertions. It has no times or temporary paths."""
        counted = [test for test in self.tests if test.outcome not in EXCUSED]
        if not counted:
            return summarize(self.tests, self.problem)
        lines = [summarize(counted, self.problem)]
        if excused := len(self.tests) - len(counted):
            lines.append(f"{excused} more skipped or expected to fail.")
        if denied := [test.id for test in self.tests if test.message == DENIED]:
            lines.append(f"Skipped, as each {DENIED}: {named(denied)}.")
        return "\n".join(lines)


def summarize(tests: Sequence[TestResult], problem: str = "") -> str:
    """How many of `tests` passed, and the first of the others with their messages."""
    if not tests:
        return problem or "No tests were found."
    others = [test for test in tests if test.outcome != "passed"]
    if not others and not problem:
        return f"All {len(tests)} tests passed." if len(tests) > 1 else "The 1 test passed."
    lines = [f"{len(tests) - len(others)} of {len(tests)} tests passed.", problem]
    others.sort(key=lambda test: test.outcome not in ("failed", "error"))
    seen = set()
    for test in others[:_NAMED]:
        message = test.message if test.message not in seen else "the same"
        lines.append(f"{test.outcome.upper()} {test.id}" + (f": {message}" if test.message else ""))
        seen.add(test.message)
    if len(others) > _NAMED:
        lines.append(f"... and {len(others) - _NAMED} more.")
    return "\n".join(filter(None, lines))


def named(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


for _each in (TestResult, TestRun):
    setattr(_each, "__test__", False)  # noqa: B010  # Or pytest would collect these from a user's imports.


def run_pytest(
    dir: Path,
    *,
    timeout: float = 60,
    only: Sequence[str] = (),
    collect: bool = False,
    each: float | None = None,
    stop_after: int = 0,
    cover: bool = False,
) -> TestRun:
    """Run the tests under `dir` on its own code, or `only` some files or tests.

    One test may take `each` seconds, by default a sixth of `timeout`. With `collect`, no test is run, so each
    is listed as "not run". `stop_after` is a number of failures, and `cover` fills `TestRun.covered`.
    """
    order = Order(each or timeout / 6, list(only), collect, cover, stop_after)
    run, status = _run(dir, timeout, order)
    # Installed plugins take most of pytest's start, so they are loaded only for tests that need them.
    if status == _USAGE_ERROR or any(test.message.startswith(_WANTS_PLUGIN) for test in run.tests):
        run, _ = _run(dir, timeout, order._replace(plugins=True))
    return run


class _Report:
    """Gathers what the sandbox sends. That is not trusted, so `add` may raise any of `GARBLED`."""

    GARBLED = (ValueError, TypeError, AttributeError, KeyError)

    def __init__(self, places: dict[str, str]) -> None:
        self.results: dict[str, TestResult] = {}
        self.frames: dict[str, list[tuple[str, int]]] = {}
        self.covered: dict[str, dict[str, list[int]]] = {}
        self.test_files: list[str] = []
        self.status: int | None = None
        self.running = self.refusal = ""
        self._places = places

    def add(self, event: dict[str, Any]) -> None:
        self.status = event.get("status")
        self.running = self._steady(event.get("running", ""))
        self.refusal = str(event.get("refusal", ""))
        self.test_files += map(str, event.get("test_files", ()))
        for name, outcome, message in event.get("results", ()):
            text = without(self._places, str(message))
            text = text if len(text) <= _MESSAGE else f"{text[: _MESSAGE - 80]} ... {text[-75:]}"
            self.results[str(name)] = TestResult(self._steady(name), str(outcome), text)
        for name, frames in event.get("frames", {}).items():
            self.frames[self._steady(name)] = [(str(file), int(line)) for file, line in frames]
        for name, lines in event.get("lines", {}).items():
            self.covered.setdefault(self._steady(name), {})[str(event["file"])] = list(map(int, lines))

    def _steady(self, name: str) -> str:
        """A parameter's id may hold a temporary path."""
        return without(self._places, name) if "[" in name else str(name)


def _run(dir: Path, timeout: float, order: Order) -> tuple[TestRun, int | None]:
    problem = ""
    with sandboxed("pytest", dir, order._asdict(), loopback=True) as (child, places):
        report = _Report(places)
        try:
            greeting = child.receive(_WARMING_SECONDS) or {}  # The clock starts once the server is warm.
            if missing := greeting.get("missing"):
                mend = host.current().python.how_to_install(missing)
                raise UsageError(f"Running the tests needs {missing}. {mend}")
            deadline = time.monotonic() + timeout
            while report.status is None and (event := child.receive(deadline - time.monotonic())) is not None:
                report.add(event)
        except TimeoutError:
            problem = f"{STOPPED} after {timeout:g} s"
        except _Report.GARBLED:
            problem = "The tests garbled pytest's report"
        child.end()
        if report.status is None:
            ending = "used too much memory" if child.reason == "memory" else f"exited (status {child.status})"
            problem = problem or f"The process {ending} before pytest finished"
            problem += f", in {report.running}." if report.running else "."
        elif report.status not in _USUAL_ENDS:
            last = [line.strip() for line in without(places, child.printed).splitlines() if line.strip()]
            problem = "pytest stopped early: " + " ".join(last[-4:])[-_MESSAGE:]
    if report.refusal:
        return TestRun((), report.refusal, refused=True), None
    tests = tuple(report.results.values())
    run = TestRun(tests, problem, frames=report.frames, covered=report.covered, test_files=report.test_files)
    return run, report.status
