"""A small program and a deterministic scripted model for it, shared by the end-to-end tests."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

from optimizer.testing import ScriptedServer

PROGRAM = """\
from optimizer import Score, llm, optimize

system = optimize("Answer well.")  # keep this comment
ask = optimize("Question: {question}")
goal = "Answer every kind of question."
tasks = "tasks.jsonl"


def main(task):
    return llm(ask.format(question=task.input), system=system)


def metric(task, rollout):
    right = rollout.output == task.expected
    return Score(right, "" if right else f"Needs rule-{task.metadata['kind']}.")
"""


def write(folder, count=45, program=PROGRAM, kinds=4):
    rows = [
        {"id": f"t{at}", "input": f"number {at} of kind-{at % kinds}", "kind": at % kinds}
        for at in range(count)
    ]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row | {"expected": "yes"}) + "\n" for row in rows))
    (folder / "quiz.py").write_text(program)
    return folder / "quiz.py"


def is_reflection(body):
    return "<new_value>" in body["messages"][-1]["content"]


def model(body):
    """Knows a kind of question once a prompt holds its rule; as a reflector, learns one rule at a time."""
    text = "\n".join(message["content"] for message in body["messages"])
    if not is_reflection(body):
        return "yes" if "rule-" + re.search(r"kind-(\d+)", text)[1] in text else "no"
    current = re.search(r"<current_value>\n(.*?)\n</current_value>", text, re.DOTALL)[1]
    needed = sorted(set(re.findall(r"Needs (rule-\d+)", text)))
    return f"<new_value>{current} {needed[0 if '{' in current else -1]}</new_value>"


@contextmanager
def serving(monkeypatch, script=model, **settings):
    with ScriptedServer(script, **settings) as server:
        for name, value in (server.env | {"OPTIMIZE_TRACKING": "off"}).items():
            monkeypatch.setenv(name, value)
        yield server


def start(*arguments, **settings):
    command = [sys.executable, "-m", "optimizer", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings)


def cli(*arguments, **settings):
    with start(*arguments, **settings) as process:
        out, err = process.communicate()
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)
