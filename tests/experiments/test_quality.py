"""The quality experiments, on a scripted model and a few tasks in the data sets' formats."""

import json
import re
import sys

import pytest

from experiments.quality import banking77, gsm8k, humanevalfix
from optimizer.engine.journal.home import Home
from tests import quiz


def run(monkeypatch, capsys, experiment, *flags):
    monkeypatch.setattr(sys, "argv", ["experiment", "--model", "openai/scripted", *map(str, flags)])
    experiment.main()
    first_table = capsys.readouterr().out.split("|\n\n")[0]
    rows = [line.strip("| ").split(" | ") for line in first_table.splitlines() if line[:2] == "| "]
    return {row[0]: row[1].split()[0] for row in rows[2:]}


def test_the_ladder_grades_by_the_hidden_test_and_pays_once(tmp_path, monkeypatch, capsys):
    check = "def check(double):\n    assert double({}) == {}\ncheck(double)"
    record = {"task_id": "Python/0", "prompt": "def double(x):\n", "buggy_solution": "    return x\n"}
    record |= {"entry_point": "double", "example_test": check.format(2, 4), "test": check.format(3, 6)}
    record["canonical_solution"] = "    return x * 2\n"
    (tmp_path / "humanevalpack.jsonl").write_text(json.dumps(record))

    def script(body):
        """Only with the file before it does it do more than satisfy the visible test."""
        return f"```python\ndef double(x):\n    return x * {2 if 'return x' in str(body) else 'x'}\n```"

    flags = "--data", tmp_path, "--rungs", "bare", "pasted", "repair", "loop"
    with quiz.serving(monkeypatch, script) as server:
        first = run(monkeypatch, capsys, humanevalfix, *flags)
        paid = len(server.requests)
        assert run(monkeypatch, capsys, humanevalfix, *flags) == first
    assert (list(first.values()), len(server.requests)) == (["0.0%", "100.0%", "100.0%", "0.0%"], paid)
    assert list((Home().path / "experiments").glob("humanevalfix-*.png"))


def test_the_ladders_search_sees_only_the_other_bugs(tmp_path, monkeypatch, capsys):
    records = [
        {"task_id": f"Python/{at}", "prompt": f"def f{at}():\n", "buggy_solution": "    return 0\n"}
        | {"entry_point": f"f{at}", "example_test": "", "test": f"assert f{at}() == 1"}
        | {"canonical_solution": "    return 1\n"}
        for at in range(18)
    ]
    (tmp_path / "humanevalpack.jsonl").write_text("\n".join(map(json.dumps, records)))
    monkeypatch.setattr(humanevalfix, "HELD_OUT", 3)
    monkeypatch.setattr(humanevalfix, "SEARCHED", "pasted")
    reflected = set()

    def script(body):
        names = re.findall(r"\bf\d+\b", str(body))
        if "<new_value>" in str(body):
            reflected.update(names)
            return "<new_value>Count from one in {function}.</new_value>"
        return f"```python\ndef {names[0]}():\n    return {int('from one' in str(body))}\n```"

    flags = "--data", tmp_path, "--rungs", "pasted-retried", "optimized", "--rollouts", 30
    with quiz.serving(monkeypatch, script) as server:
        assert list(run(monkeypatch, capsys, humanevalfix, *flags).values()) == ["0.0%", "100.0%"]
    scored = {re.search(r"\bf\d+\b", str(each))[0] for each in server.requests[-6:]}
    assert len(scored) == 3 and reflected and not scored & reflected


def test_every_optimizer_is_scored_on_the_same_test(tmp_path, monkeypatch, capsys):
    for split, count in (("train", 24), ("test", 6)):
        rows = "".join(f"{split} message {at},card_arrival\n" for at in range(count))
        (tmp_path / f"{split}.csv").write_text(f"text,category\n{rows}other,age_limit\n")

    def script(body):
        first, last = (body["messages"][at]["content"] for at in (0, -1))
        if "<new_value>" in last:
            return "<new_value>Think of the post.</new_value>"
        answer = "card_arrival" if "the post" in first else "transfer_timing"
        if fields := re.search(r"Your output fields are:(.*?)\n[^\d]", first, re.DOTALL):
            names = re.findall(r"\d\. `(\w+)`", fields[1])
            given = {name: answer if name == "answer" else "Think of the post." for name in names}
            if "JSON" in last:
                return json.dumps(given)
            return "".join(f"<{name}>{text}</{name}>\n" for name, text in given.items())
        return answer if body["messages"][0]["role"] == "system" else "```\nThink of the post.\n```"

    with quiz.serving(monkeypatch, script):
        found = run(monkeypatch, capsys, banking77, "--data", tmp_path, "--rollouts", 48)
    assert list(found.values()) == ["0.0%", "0.0%", "100.0%", "0.0%", "100.0%", "100.0%"]


def test_a_word_problems_answer_is_the_number_after_its_working(tmp_path):
    (tmp_path / "test.jsonl").write_text(
        json.dumps({"question": "?", "answer": "So <<2*600=1200>>1200.\n#### 1,200"})
    )
    (task,) = gsm8k.problems(tmp_path, "test", 0)
    assert (task["expected"], task["working"]) == ("1200", "So 1200.\nAnswer: 1,200")
    with pytest.raises(SystemExit, match=r"train\.jsonl does not exist"):
        gsm8k.problems(tmp_path, "train", 0)
