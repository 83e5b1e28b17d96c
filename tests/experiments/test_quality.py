"""The quality experiments as commands, on a scripted model and a few tasks in the data sets' formats."""

import itertools
import json
import random
import subprocess
import sys
from string import ascii_lowercase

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


def test_a_pool_is_scored_beside_the_simple_tricks(tmp_path, monkeypatch):
    topics = {"card_arrival": "card post", "age_limit": "old child", "pin_blocked": "pin stuck"}
    rng = random.Random(0)
    for split, count in (("train", 12), ("test", 3)):
        noise = ("".join(rng.choices(ascii_lowercase, k=5)) for _ in itertools.count())
        rows = [
            f"{next(noise)} {words} {next(noise)},{label}\n" for label, words in [*topics.items()] * count
        ]
        (tmp_path / f"{split}.csv").write_text("text,category\n" + "".join(rows))

    def script(body):
        """It repeats the last example's answer."""
        answers = [message["content"] for message in body["messages"] if message["role"] == "assistant"]
        return answers[-1] if answers else "no idea"

    flags = "pool", "--data", tmp_path, "--dataset", "banking77", "--test", "9", "--rollouts", "24"
    with quiz.serving(monkeypatch, script):
        scores = run("examples", *flags, "--arms", "random", "copy", "ours")
    assert scores == ["33.3%", "100.0%", "100.0%"]
