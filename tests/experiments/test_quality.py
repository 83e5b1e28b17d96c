"""The quality experiments as commands, on a scripted model and a few tasks in the data sets' formats."""

import json
import subprocess
import sys

from tests import quiz
from tests.paths import ROOT


def run(name, *flags):
    """The first figure in each row of the experiment's first table."""
    command = [sys.executable, "-m", f"experiments.quality.{name}", "--model", "openai/scripted", *flags]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    first_table = done.stdout.split("|\n\n")[0]
    rows = [line.strip("| ").split(" | ") for line in first_table.splitlines() if line[:2] == "| "]
    return [row[1].split()[0] for row in rows[2:]]


def test_humanevalfix_grades_by_the_hidden_test_and_pays_once(tmp_path, monkeypatch):
    check = "def check(double):\n    assert double({}) == {}\ncheck(double)"
    record = {"task_id": "Python/0", "prompt": "def double(x):\n", "buggy_solution": "    return x\n"}
    record |= {"entry_point": "double", "example_test": check.format(2, 4), "test": check.format(3, 6)}
    record["canonical_solution"] = "    return x * 2\n"
    (tmp_path / "humanevalpack.jsonl").write_text(json.dumps(record))

    def script(body):
        """Only in the pasted file does it do more than satisfy the visible test."""
        factor = 2 if "Reply with only the corrected file" in str(body) else "x"
        return f"```python\ndef double(x):\n    return x * {factor}\n```"

    flags = "--data", tmp_path, "--rungs", "pasted", "repair"
    with quiz.serving(monkeypatch, script) as server:
        assert run("humanevalfix", *flags) == ["100.0%", "0.0%"]
        paid = len(server.requests)
        assert run("humanevalfix", *flags) == ["100.0%", "0.0%"]
    assert len(server.requests) == paid


def test_banking77_scores_the_start_the_control_and_the_winner(tmp_path, monkeypatch):
    for split, count in (("train", 24), ("test", 6)):
        rows = "".join(f"{split} message {at},card_arrival\n" for at in range(count))
        (tmp_path / f"{split}.csv").write_text(f"text,category\n{rows}other,age_limit\n")

    def script(body):
        first, last = (body["messages"][at]["content"] for at in (0, -1))
        if "<new_value>" in last:
            return "<new_value>Think of the post.</new_value>"
        return "card_arrival" if "the post" in first else "transfer_timing"

    with quiz.serving(monkeypatch, script):
        assert run("banking77", "--data", tmp_path, "--rollouts", "48") == ["0.0%", "0.0%", "100.0%"]
