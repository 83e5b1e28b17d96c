"""`compare --base`, through sandboxes, and the workflow that the docs show."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from optimizer import api
from optimizer.core.errors import Stopped
from tests import manual, quiz
from tests.repositories import commit, files_of, git, write

PROGRAM = """\
from desk.agent import answer
from optimizer import Access, File, optimize

optimize(File("../prompts/system.md"))
access = Access(project=True, env_file="../.env")
tasks = "tasks.jsonl"

def main(task):
    return answer(task.input)

def metric(task, rollout):
    return rollout.output.text == task.expected
"""
APPLICATION = """\
import os
from dataclasses import dataclass
from desk._built import NAME
from optimizer import llm

@dataclass
class Answer:
    text: str

def answer(question):
    assert os.environ["SHOP"] == NAME and not os.path.exists("evals/tasks.jsonl")
    return Answer(llm(question, system=open("prompts/system.md").read()))
"""
IGNORED = {".env": "SHOP=shop\n", "src/desk/_built.py": "NAME = 'shop'\n"}


def project(folder):
    """It knows all four kinds of question."""
    files = {
        "pyproject.toml": "",
        ".gitignore": ".env\n_built.py\n",
        "prompts/system.md": "rule-0 rule-1 rule-2 rule-3\n",
        "src/desk/__init__.py": "",
        "src/desk/agent.py": APPLICATION,
        "evals/triage.py": PROGRAM,
    }
    write(folder, files | IGNORED)
    quiz.write(folder / "evals", 8).unlink()


def test_the_docs_workflow_fails_a_pull_request_that_breaks_a_prompt_file(tmp_path, monkeypatch):
    origin, runner = tmp_path / "origin", tmp_path / "runner"
    project(origin)
    commit(origin)
    git(origin, "switch", "-c", "change")
    commit(origin, {"prompts/system.md": "rule-0 rule-1 rule-2\n"})
    git(origin, "switch", "main")
    git(origin, "merge", "--no-ff", "change")
    [text] = manual.code("gate.md", language="yaml")
    checkout, *_, gate = yaml.safe_load(text)["jobs"]["gate"]["steps"]
    git(tmp_path, "clone", f"--depth={checkout['with']['fetch-depth']}", origin.as_uri(), runner)
    write(runner, IGNORED)

    with quiz.serving(monkeypatch) as server:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
        command = [shutil.which("bash"), "-e", "-c", gate["run"]]
        ran = subprocess.run(command, cwd=runner, env=environment, capture_output=True, text=True)
    assert ran.returncode == 4, ran.stderr
    summary = (tmp_path / "summary.md").read_text()
    assert summary.startswith("### ❌ B is worse") and "| `t3` | 100% | 0% |" in summary
    assert f"triage.py at {git(runner, 'rev-parse', 'HEAD^')[:8]}" in summary and server.requests


def test_both_sides_get_the_new_tasks_and_metric_and_a_resume_keeps_its_commit(tmp_path, monkeypatch):
    top, folder = tmp_path / "top", tmp_path / "top/services/desk"
    project(folder)
    base = commit(top, {"services/desk/prompts/system.md": "rule-0\n"})
    quiz.write(folder / "evals", 6).unlink()
    tasks = (folder / "evals/tasks.jsonl").read_text().replace('"yes"', '"YES"')
    changes = {
        "evals/tasks.jsonl": tasks,
        "evals/scoring.py": "def metric(task, run): return run.output.text.upper() == task.expected\n",
        "evals/triage.py": PROGRAM.partition("def metric")[0] + "from scoring import metric\n",
        "prompts/system.md": "rule-1 rule-2 rule-3\n",
    }
    write(folder, changes)
    before = files_of(top)
    with quiz.serving(monkeypatch):
        with pytest.raises(Stopped, match="larger --max-rollouts"):
            api.compare(
                folder / "evals/triage.py", base="main", fail_if_worse=True, max_rollouts=12, run_id="r"
            )
        assert files_of(top) == before
        commit(top)
        found = api.resume("r", max_rollouts=100)
    assert (found.broken, found.fixed) == (("t0", "t4"), ("t1", "t2", "t3", "t5"))
    assert (found.a.commit, found.a.program, found.gate.passed) == (base, found.b.program, True)
    assert any("evals/scoring.py" in note for note in found.notes) and base[:8] in api.report("r")


def test_a_prompt_among_a_tasks_files_is_each_sides_own(tmp_path, monkeypatch):
    program = """\
from optimizer import File, Task, optimize
optimize(File("work/AGENTS.md"))
tasks = [Task("?", "careful", files="work")]
def main(task):
    return open("AGENTS.md").read()
def metric(task, rollout):
    return rollout.output == task.expected
"""
    folder = tmp_path / "top"
    commit(folder, {"program.py": program, "work/AGENTS.md": "careful"})
    write(folder, {"work/AGENTS.md": "hasty"})
    with quiz.serving(monkeypatch):
        found = api.compare(folder / "program.py", base="HEAD", repeats=1)
    assert (found.a.score, found.b.score) == (1, 0)
