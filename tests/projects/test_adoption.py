"""The command as an installed tool, beside an old environment with nothing of ours. See .ci/adoption."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from optimizer.engine.program.python import RUNTIME
from tests import quiz
from tests.paths import ROOT
from tests.projects.test_helpdesk import WORKSHOP, model, project  # noqa: F401

FOLDER = Path(os.environ.get("OPTIMIZE_TEST_ADOPTION", ""))
PYTHON = FOLDER / "application/bin/python"
pytestmark = pytest.mark.skipif(not FOLDER.name, reason="needs what .ci/adoption installs")


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def optimize(*arguments):
    return run(FOLDER / "bin/optimize", *arguments)


def installed():
    files = (FOLDER / "application").rglob("*")
    return {
        path: path.lstat().st_mtime for path in files if "__pycache__" not in path.parts and path.is_file()
    }


def test_the_helpdesk_walk_through(project, monkeypatch):  # noqa: F811
    (project / ".venv").symlink_to(FOLDER / "application")
    facts = "import importlib.util as u, openai, sys; "
    facts += "print(sys.version[:4], openai.VERSION[0], u.find_spec('optimizer'))"
    assert run(PYTHON, "-c", facts).stdout.split() == ["3.10", "1", "None"]
    before = installed()
    with quiz.serving(monkeypatch, model):
        optimize("init")
        for command in ("targets", "tasks", "eval"):
            optimize(command, "evals/triage.py")
        ran = optimize("run", "evals/triage.py", "--max-rollouts", 100, "--run-id", "triage", "--json")
    assert json.loads(ran.stdout)["verdict"] == "improved" and f"{project}/.venv/bin/python" in ran.stderr
    assert WORKSHOP in optimize("show", "triage", "--diff").stdout
    optimize("apply", "triage")
    assert WORKSHOP in (project / "prompts/system.md").read_text()
    assert "3 passed" in run(PYTHON, "-m", "pytest", "-q", "-pno:anyio").stdout
    assert installed() == before


AGENT = """\
from optimizer import Task, interrupt, llm
from optimizer.sandbox import run_pytest
from optimizer.tools import read
from optimizer_metrics import pass_rate

TESTS = "from a import one\\ndef test_one():\\n    assert one() == 2\\ndef test_two():\\n    pass\\n"
tasks = [Task(files={"a.py": "def one():\\n    return 1\\n", "test_a.py": TESTS})]
metric = pass_rate

def main(task):
    if task.input:
        interrupt("go", "Go?")
    run = run_pytest(task.dir, cover=True)
    said = llm("hi", tools=[read.partial(dir=task.dir)])
    return [run.summary, run.covered["test_a.py::test_one"]["a.py"], said]
"""


def test_the_harness_tests_and_pausing_work_on_an_old_python_and_pytest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agent.py").write_text(AGENT)
    with quiz.serving(monkeypatch, lambda body: "Hello."):
        scored = optimize("eval", "agent.py", "--python", PYTHON, "--repeats", 1, "--json")
        pausing = [
            FOLDER / "bin/optimize",
            "exec",
            "agent.py",
            "--python",
            PYTHON,
            "--input",
            "x",
            "--run-id",
            "a",
        ]
        assert subprocess.run(pausing, capture_output=True).returncode == 3
        summary, lines, said = json.loads(optimize("resume", "a", "--approve", "--json").stdout)["output"]
    assert json.loads(scored.stdout)["score"] == 0.5
    assert ("1 of 2 tests passed" in summary, lines, said) == (True, [2], "Hello.")


def test_every_module_of_the_runtime_imports_there():
    paths = [path.relative_to(ROOT) for part in RUNTIME for path in (ROOT / "optimizer" / part).rglob("*.py")]
    names = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    names = [name for name in names if not name.endswith(("dspy_tools", "connections"))]
    lent = next(FOLDER.glob("tools/*/lib/*/site-packages"))
    code = f"import sys; sys.path += ['metrics', '{lent}']; import optimizer_metrics, {', '.join(names)}"
    run(PYTHON, "-B", "-c", code, cwd=ROOT)


def test_a_models_times_are_read_on_python_310_as_on_later_ones():
    code = "import datetime as d; from optimizer.harness.schemas import JsonType; "
    code += "print(*JsonType(tuple[d.datetime, d.time], '').load(['2024-01-02T03:04:05.12Z', '03:04Z']))"
    assert run(PYTHON, "-c", code, cwd=ROOT).stdout == "2024-01-02 03:04:05.120000+00:00 03:04:00+00:00\n"
