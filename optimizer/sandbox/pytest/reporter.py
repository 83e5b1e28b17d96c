"""pytest plugins that tell the process outside what happens, as it happens.

They run on the application's own pytest and coverage, so they use only what old versions have too.
"""

import os
import signal
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

import pytest

from optimizer.sandbox.pytest import failures
from optimizer.sandbox.pytest.testrun import DENIED, HANGING, OFFLINE

Send = Callable[[dict[str, Any]], None]


class Reporter:
    """Sends each result as it is known, so that a crash loses only the tests after it."""

    def __init__(self, send: Send, folder: str, seconds: float) -> None:
        self.missing: set[str] = set()
        """The modules for want of which something failed."""
        self._send, self._folder, self._seconds = send, folder, seconds
        self._results: dict[str, dict[str, Any]] = {}
        self._denied_in_thread = False

    @contextmanager
    def _limited(self) -> Generator[None]:
        def expire(*_: object) -> None:
            pytest.fail(f"{HANGING} {self._seconds:.3g} s (an endless loop?)", pytrace=False)

        signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, self._seconds, 1)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _result(self, name: str, outcome: str, error: BaseException | None = None) -> dict[str, Any]:
        if error is None:
            return {"results": [(name, outcome, "")]}
        message = failures.explain(error, self._folder)
        if outcome in ("failed", "error"):
            self.missing.update(failures.missing_modules(error))
            if self._denied_in_thread or failures.is_denial(error):
                outcome, message = "skipped", DENIED
            elif failures.wants_network(error):
                message = f"{OFFLINE}: {message}"
        return {"results": [(name, outcome, message)], "frames": {name: failures.frames(error, self._folder)}}

    def pytest_sessionstart(self) -> None:
        usual = threading.excepthook

        def note(ending: threading.ExceptHookArgs) -> None:
            self._denied_in_thread |= ending.exc_value is not None and failures.is_denial(ending.exc_value)
            usual(ending)

        threading.excepthook = note

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo:
            self.missing.update(failures.missing_modules(outcome.excinfo[1]))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        if not isinstance(collector, pytest.File):
            yield
            return
        self._send({"running": collector.nodeid})
        with self._limited():
            collected = yield
        if collected.excinfo:
            return
        report = collected.get_result()
        if not report.passed:
            outcome = "error" if report.failed else "skipped"
            call = getattr(report, "call", None)
            if call and call.excinfo:
                self._send(self._result(collector.nodeid, outcome, call.excinfo.value))
            else:
                self._send({"results": [(collector.nodeid, outcome, str(report.longrepr))]})

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        tests = [
            item for item in session.items if isinstance(item, pytest.Function) or item.path.suffix != ".py"
        ]
        files = sorted({item.nodeid.partition("::")[0] for item in tests})
        self._send({"results": [(item.nodeid, "not run", "") for item in session.items], "test_files": files})

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        with self._limited():
            yield

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._denied_in_thread = False
        self._send({"running": nodeid})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Generator[None, Any, None]:
        # pytest's own account of a failure parses each file on the stack, and nobody reads it here.
        vars(item)["_repr_failure_py"] = lambda *_, **__: "failed"
        report = (yield).get_result()
        outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
        if outcome == "failed" and report.when != "call":
            outcome = "error"
        earlier = self._results.get(item.nodeid)
        if outcome != "passed" and (earlier is None or earlier["results"][0][1] == "passed"):
            self._results[item.nodeid] = self._result(
                item.nodeid, outcome, call.excinfo and call.excinfo.value
            )
        elif report.when == "call" and earlier is None:
            self._results[item.nodeid] = self._result(item.nodeid, outcome)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._send(self._results.pop(nodeid, self._result(nodeid, "not run")))


class LineReporter:
    """Sends the lines that each test ran, and under the name "" those that ran before the first."""

    def __init__(self, send: Send, folder: str) -> None:
        from coverage import Coverage

        self._send, self._folder = send, folder
        os.environ["COVERAGE_CORE"] = "ctrace"  # The newer one cannot tell tests apart.
        self._coverage = Coverage(data_file=None, config_file=False, source=[folder])
        self._coverage.set_option("run:disable_warnings", ["no-data-collected", "no-sysmon-context"])
        self._coverage.start()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._coverage.switch_context(nodeid)

    def pytest_unconfigure(self) -> None:
        self._coverage.stop()
        data = self._coverage.get_data()
        for file in data.measured_files():
            lines: dict[str, list[int]] = {}
            for line, tests in sorted(data.contexts_by_lineno(file).items()):
                for test in tests:
                    lines.setdefault(test, []).append(line)
            self._send({"file": file.removeprefix(f"{self._folder}/"), "lines": lines})
