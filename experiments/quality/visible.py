"""An agent's tests for a HumanEvalFix bug. They pass on the right code, and fail on the bug."""

import ast
import re
import textwrap
from pathlib import Path

from experiments.results import Row
from optimizer.sandbox import folders, run_pytest

SECONDS_FOR_A_TEST = 1
_STRAY_LINES = re.compile(r"\A(?:(?:[ \t].*)?\n)*")
"""Indented lines before the first statement. In Python/119 they are the right code."""


def visible_tests(record: Row) -> Row:
    """The docstring's examples as tests. If none fails, the first hidden assertion that does is added."""
    examples = _right(record, _cases(record["example_test"], record["entry_point"]))
    exposed = not all(_passes(record, "buggy_solution", examples))
    if not exposed:
        hidden = _right(record, _cases(record["test"], record["entry_point"]))
        passes = _passes(record, "buggy_solution", hidden, stop_after=1)
        if all(passes):
            raise SystemExit(f"{record['task_id']}: no test tells the bug from the right code.")
        examples.append(hidden[passes.index(False)])
    return {"text": _file(examples), "added": not exposed}


def _cases(source: str, function: str) -> list[str]:
    """Each statement that asserts something, after the statements that set things up for it."""
    statements: list[ast.stmt] = []
    for node in ast.parse(_STRAY_LINES.sub("", source)).body:
        if isinstance(node, ast.FunctionDef) and node.name == "check":
            if (parameter := node.args.args[0].arg) != function:
                statements += ast.parse(f"{parameter} = {function}").body
            statements += node.body
        elif not ast.unparse(node).startswith(("check(", "METADATA")):
            statements.append(node)
    setup: list[str] = []
    cases = []
    for statement in statements:
        assertions = [node for node in ast.walk(statement) if isinstance(node, ast.Assert)]
        for assertion in assertions:
            assertion.msg = None  # It would take the place of the values in pytest's message.
        code = ast.unparse(statement)
        if not assertions or isinstance(statement, ast.FunctionDef):
            setup.append(code)
        elif code != "assert True":
            cases.append("\n".join([*setup, code]))
    return cases


def _right(record: Row, cases: list[str]) -> list[str]:
    passes = _passes(record, "canonical_solution", cases)
    return [case for case, passed in zip(cases, passes, strict=True) if passed]


def _passes(record: Row, solution: str, cases: list[str], stop_after: int = 0) -> list[bool]:
    with folders.scratch() as folder:
        Path(folder, "solution.py").write_text(record["prompt"] + record[solution])
        Path(folder, "test_solution.py").write_text(_file(cases))
        run = run_pytest(Path(folder), each=SECONDS_FOR_A_TEST, stop_after=stop_after)
    passed = {test.id for test in run.tests if test.outcome == "passed"}
    return [f"test_solution.py::test_{number}" in passed for number in range(1, len(cases) + 1)]


def _file(cases: list[str]) -> str:
    tests = (
        f"def test_{number}():\n{textwrap.indent(case, '    ')}\n" for number, case in enumerate(cases, 1)
    )
    return "\n\n".join(["from solution import *\n", *tests])
