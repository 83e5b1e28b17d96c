"""Run untrusted code with no keys, no network and no files but its own. See docs/sandbox.md."""

from optimizer.sandbox.commands import Ran, run_command
from optimizer.sandbox.pytest.testrun import TestResult, TestRun, run_pytest

__all__ = ["Ran", "TestResult", "TestRun", "run_command", "run_pytest"]
