"""The repair experiments, on a scripted model and a library of two functions."""

import sys

import pytest

from experiments import libraries
from experiments.quality import planted, repositories
from experiments.quality.visible import visible_tests
from tests import quiz
from tests.repair import library


def test_both_arms_meet_the_same_bugs_and_a_report_covers_those_finished(tmp_path, monkeypatch, capsys):
    folder = library.write(tmp_path / "shop")
    monkeypatch.setattr(libraries, "LIBRARIES", {"shop": "1.0"})
    monkeypatch.setattr(libraries, "fetch", lambda name: folder)
    monkeypatch.setattr(planted, "BUGS_IN_EACH", 2)

    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["experiment", "--model", "openai/scripted", *flags])
        repositories.main()
        return capsys.readouterr().out

    def model(body):
        return "It is correct." if "tools" in body else f"```python\n{library.CODE}```"

    with quiz.serving(monkeypatch, model) as server:
        with pytest.raises(SystemExit, match="No task has been scored"):
            run("--report")
        first = run("--bugs", "1")
        calls = len(server.requests)
        assert (run("--report"), len(server.requests)) == (first, calls)
    assert "Resolved, of 1 " in first
    assert (
        "| `repair.py` | 1: 100.0% (20.7% to 100.0%) | 1 |" in first and "| `llm` with tools | 0: " in first
    )


@pytest.mark.parametrize("stray", ["", "    def check(x):\n        return x\n\n    return x * 2\n"])
def test_visible_tests_expose_the_bug_and_pass_on_the_right_code(stray):
    record = {"task_id": "Python/0", "prompt": "def double(x):\n", "entry_point": "double"}
    record |= {"buggy_solution": "    return x * x\n", "canonical_solution": "    return x * 2\n"}
    record["example_test"] = (
        f"{stray}def check(f):\n    assert f(2) == 4\n    assert f(1) == 7\ncheck(double)"
    )
    record["test"] = "assert double(0) == 0\nassert double(3) == 6\nassert double(4) == 8"
    text = visible_tests(record)["text"]
    assert "return" not in text
    assert [line.strip() for line in text.splitlines() if "assert" in line] == [
        "assert f(2) == 4",
        "assert double(3) == 6",
    ]
