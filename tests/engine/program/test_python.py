"""Programs run in the application's own Python, which is shown our runtime and nothing else of ours."""

import json
import os
import subprocess
import sys
import venv

import pytest

from optimizer import UsageError, api
from optimizer.bugs import plant
from optimizer.engine.journal.home import Home, started
from optimizer.engine.program.python import find_python
from tests import quiz
from tests.paths import ROOT

LOOKING = """\
import importlib.util, subprocess, sys
from optimizer import llm
from optimizer.sandbox import run_command
import only_here

def main(task):
    found = [name for name in ("mlflow", "pydantic", "optimizer.engine") if importlib.util.find_spec(name)]
    child = subprocess.run(["python", "-c", "import optimizer, only_here"]).returncode
    command = run_command(["python", "-c", "import only_here"], task.dir).status
    return [sys.prefix, found, child, command, llm("kind-1 rule-1")]

def metric(task, rollout):
    return rollout.output[1:] == [[], 0, 0, "yes"]
"""


def environment(folder):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "only_here.py").write_text("")
    return folder


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_rollouts_and_exec_use_the_projects_environment(tmp_path, monkeypatch):
    own = environment(tmp_path / ".venv")
    (tmp_path / "p.py").write_text(LOOKING)
    with quiz.serving(monkeypatch):
        shown = quiz.cli("eval", tmp_path / "p.py", "--run-id", "e", "--repeats", 1, "--min-score", 1)
        executed = api.execute(tmp_path / "p.py")
    assert shown.returncode == 0, shown.stdout + shown.stderr
    assert f"Python    {own}/bin/python" in shown.stderr
    assert executed.output == [str(own), [], 0, 0, "yes"]
    for run_id in ("e", executed.run_id):
        with Home().open(run_id) as journal:
            assert started(journal).python == f"{own}/bin/python"


def test_the_order_in_which_a_python_is_found(tmp_path, monkeypatch):
    def found(**arguments):
        return os.path.dirname(os.path.dirname(find_python(tmp_path, **arguments).executable))

    assert find_python(tmp_path).executable == sys.executable
    for name in ("CONDA_PREFIX", "VIRTUAL_ENV"):
        monkeypatch.setenv(name, str(environment(tmp_path / name)))
        assert found() == str(tmp_path / name)
    assert str(environment(tmp_path / ".venv")) == found() == found(recorded="/gone/bin/python")
    assert found(recorded=f"{tmp_path}/CONDA_PREFIX/bin/python") == f"{tmp_path}/CONDA_PREFIX"
    assert found(given=f"{tmp_path}/VIRTUAL_ENV") == f"{tmp_path}/VIRTUAL_ENV"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("echo hello", "does not answer as Python does"),
        ("echo 'Fatal: no encodings' >&2; exit 1", "not a working Python: Fatal: no encodings"),
        (f"echo '{json.dumps({'version': [3, 9, 1], 'path': []})}'", "is Python 3.9, and programs need 3.10"),
    ],
)
def test_a_program_that_is_no_fit_python_is_refused(tmp_path, text, said):
    with pytest.raises(UsageError, match=f"--python .*{said}"):
        find_python(tmp_path, str(script(tmp_path / "python", text)))


def test_a_missing_or_broken_environment_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("")
    for name, said in (("nowhere", "there is no"), ("notes.txt", "Permission denied")):
        with pytest.raises(UsageError, match=said):
            find_python(tmp_path, str(tmp_path / name))
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/python").symlink_to("/uninstalled/python3")
    with pytest.raises(UsageError, match=r"project's environment .* /uninstalled/python3, which is gone"):
        find_python(tmp_path)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (
            "import openai",
            r"p\.py:1.*No module named 'openai'\nInstall openai in the environment of .*\.venv",
        ),
        ("from optimizer_metrics import pass_rate", r"p\.py needs pytest\. Install pytest in .*\.venv"),
        ("from optimizer import api", "shown only our runtime"),
    ],
)
def test_what_the_application_lacks_is_named_before_any_model_call(tmp_path, monkeypatch, line, said):
    environment(tmp_path / ".venv")
    (tmp_path / "p.py").write_text(f"{line}\n{LOOKING}")
    with quiz.serving(monkeypatch) as server, pytest.raises(UsageError, match=said):
        api.evaluate(tmp_path / "p.py")
    assert not [body for body in server.requests if "kind-1" in json.dumps(body)]


def test_bugs_are_planted_with_the_repositorys_python(tmp_path):
    environment(tmp_path / "repository/.venv")
    (tmp_path / "repository/test_a.py").write_text("def test_a():\n    pass\n")
    with pytest.raises(UsageError, match=r"needs pytest\. Install pytest in .*repository/\.venv"):
        plant(tmp_path / "repository", tmp_path / "out", 1)


def test_the_command_explains_an_installation_without_dependencies():
    ran = subprocess.run([sys.executable, "-S", "-m", "optimizer"], cwd=ROOT, capture_output=True, text=True)
    assert (ran.returncode, "only the optimizer's runtime" in ran.stderr) == (1, True)
