"""Each refusal is followed to the letter, and the application must then score as it ships."""

import re
import shlex

import pytest

from optimizer import UsageError, api
from optimizer.testing import ScriptedServer
from tests.quiz import cli

EVAL = """\
from app import answer
from optimizer import Task

tasks = [Task("pear", "yes")]

def metric(task, rollout):
    return rollout.output == task.expected

def main(task):
    return answer(task.input)
"""
ANSWER = "from optimizer import llm\n\ndef answer(text):\n    return llm(text)\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    def project(files):
        for name, text in {"pyproject.toml": "", "evals/e.py": EVAL, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path / "evals/e.py"

    def script(body):
        return "yes" if body["messages"][-1]["content"] == "pear" else "It is good.\nScore: 1"

    with ScriptedServer(script) as model:
        for name, value in (model.env | {"OPTIMIZE_TRACKING": "off"}).items():
            monkeypatch.setenv(name, value)
        yield project


def refusal(program, command=api.evaluate):
    with pytest.raises(UsageError) as refused:
        command(program)
    return str(refused.value)


def test_a_baseline_that_does_without_its_notes_is_stopped(project):
    app = "def answer(text):\n    try:\n        return llm(open('notes.txt').read())\n    except OSError:\n"
    app = f"from optimizer import llm, optimize\nask = optimize('Hi.')\n{app}        return llm(ask)\n"
    program = project({"app.py": app, "notes.txt": "pear"})
    said = refusal(program, api.run)
    declaration = re.search(r"denied notes.txt.* add (access = .*)\.", said)[1]
    program.write_text(f"{EVAL}from optimizer import Access\n{declaration}\n")
    assert api.evaluate(program).score == 1


def test_an_index_built_at_import_needs_no_change_to_the_application(project):
    program = project({"app.py": ANSWER + "\nINDEX = [llm('a page')]\n"})
    statement = re.search(r"Move `(.*)` from evals/e.py:1 into main", refusal(program))[1]
    moved = EVAL.replace(f"{statement}\n", "").replace("main(task):\n", f"main(task):\n    {statement}\n")
    program.write_text(moved)
    assert api.evaluate(program).score == 1


def test_a_package_one_folder_down_is_found_with_the_path_that_is_named(project, monkeypatch):
    program = project({"back end/app.py": ANSWER})
    (folder,) = shlex.split(re.search(r"PYTHONPATH=(.*) before it", refusal(program))[1])
    monkeypatch.setenv("PYTHONPATH", folder)
    assert cli("eval", program, "--min-score", 1).returncode == 0


def test_a_goal_without_a_metric_is_told_the_line_that_has_it_judged(project):
    program = project({"app.py": ANSWER})
    text = EVAL.replace("def metric", "goal = 'Say yes.'\ndef unused")
    program.write_text(text)
    said = refusal(program)
    assert "--goal" not in said
    lines = re.findall(r"`(from .*?)`", said)
    assert len(lines) == 2
    for line in lines:
        program.write_text(f"{line}\n{text}")
        assert api.evaluate(program).score == 1
