import json
import shutil
import socket
import subprocess
import sys

import pytest

from optimizer.testing import call
from tests import quiz
from tests.paths import ROOT
from tests.quiz import cli

PROGRAMS = ROOT / "programs"
FIXED = "from statistics import median\n"


def coder(body):
    """Fixes the bug only if a prompt says to, and as a reflector says to."""
    if quiz.is_reflection(body):
        return "<new_value>Run the tests, then repair the code. [bold]\x1b[2J</new_value>"
    turn = sum(message["role"] == "tool" for message in body["messages"])
    steps = [call("read", path="median.py")]
    if "repair" in json.dumps(body["messages"][:2]):
        steps += [call("write", path="median.py", content=FIXED), call("run_tests")]
    return steps[turn] if turn < len(steps) else "Done."


def test_the_median_example_from_run_to_apply(tmp_path, monkeypatch):
    assert cli("init", cwd=tmp_path).returncode == 0
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    with quiz.serving(monkeypatch, coder) as server:
        monkeypatch.delenv("OPTIMIZE_TRACKING")
        run = cli("run", "programs/median.py", "--run-id", "r", "--json", cwd=tmp_path)
        assert run.returncode == 0, run.stderr
        result = json.loads(run.stdout)
        assert (result["verdict"], result["evidence"], result["stop_reason"]) == (
            "improved",
            "repeats",
            "perfect",
        )
        assert result["baseline"]["score"] < result["winner"]["score"] == 1 and result["mlflow_run_id"]
        assert result["usage"]["model_calls"] == len(server.requests)
        for expected in (
            "median.py:7",
            "Baseline: ",
            "+ Run the tests",
            "[bold]\\x1b[2J",
            "optimize apply r",
        ):
            assert expected in run.stderr
        assert "repeatability, not generalization" in run.stderr and "\x1b" not in run.stderr
        assert json.loads(cli("show", "r", "--json").stdout) == result
        assert json.loads(cli("runs", "--json").stdout)["runs"][0]["verdict"] == "improved"
        assert (tmp_path / "programs/demo/median.py").read_text() == (PROGRAMS / "demo/median.py").read_text()

        assert cli("eval", "programs/median.py", "--min-score", 0.9, cwd=tmp_path).returncode == 4
        patch = cli("show", "r", "--diff", cwd=tmp_path).stdout
        subprocess.run(["git", "apply", "--check"], input=patch, text=True, cwd=tmp_path, check=True)
        assert cli("apply", "r").returncode == 0
        scored = cli("eval", "programs/median.py", "--min-score", 0.9, "--json", cwd=tmp_path)
    assert scored.returncode == 0 and json.loads(scored.stdout)["score"] == 1
    assert json.loads(scored.stdout)["tasks"][0].keys() == {
        "id",
        "input",
        "expected",
        "output",
        "score",
        "feedback",
    }


def test_targets_are_listed_with_file_and_line(tmp_path):
    assert f"{tmp_path}/quiz.py:4  ask" in cli("targets", quiz.write(tmp_path)).stdout


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("def main(task):", "def main(task)", "quiz.py, line 9"),
        ("= optimize(", "= (", "has no target"),
        ("def main", "def other", "has no main"),
        ("def metric", "def other", "has no metric"),
        ('optimize("Answer well.")', "optimize(input())", "quiz.py, line 3"),
        ("tasks.jsonl", "absent.csv", "absent.csv"),
        ("from optimizer", "import absent_module\nfrom optimizer", "absent_module"),
        ("task.input", "task.inptu", "inptu"),
    ],
)
def test_a_bad_program_gets_one_message_and_spends_nothing(old, new, message, tmp_path, monkeypatch):
    with quiz.serving(monkeypatch) as server:
        done = cli("run", quiz.write(tmp_path, 2, quiz.PROGRAM.replace(old, new)))
    assert done.returncode == 2 and message in done.stderr and not server.requests


def test_a_wrong_key_and_an_unreachable_endpoint_are_named(tmp_path, monkeypatch):
    program = quiz.write(tmp_path, 2)
    with quiz.serving(monkeypatch), socket.socket() as unused:
        monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-secret")
        wrong = cli("run", program)
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
        dead = cli("run", program)
    assert wrong.returncode == 2 and "OPENAI_API_KEY" in wrong.stderr and "wrong-secret" not in wrong.stderr
    assert dead.returncode == 2 and "127.0.0.1" in dead.stderr


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["run", "absent.py"], "absent.py"),
        (["show", "absent"], "No run absent"),
        (["run", PROGRAMS / "median.py", "--workers", "0"], "--workers"),
        (["run", PROGRAMS / "median.py", "--optimizer", "tpe"], "marks only text"),
    ],
)
def test_bad_usage_exits_with_2(arguments, message):
    done = cli(*arguments)
    assert done.returncode == 2 and message in done.stderr


def test_init_overwrites_nothing(tmp_path):
    shutil.copytree(PROGRAMS, tmp_path / "programs")
    (tmp_path / "programs/median.py").write_text("mine")
    assert cli("init", tmp_path).returncode == 2
    assert (tmp_path / "programs/median.py").read_text() == "mine"


def test_help_and_the_package_load_nothing_heavy():
    code = "import sys, optimizer.engine.cli; from optimizer import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "optimizer.harness.loop" in loaded
    assert not loaded & {"mlflow", "dspy", "gepa", "optuna", "openai", "scipy", "optimizer.engine.search"}


def test_the_advice_to_search_longer_raises_the_cap(tmp_path, monkeypatch):
    def useless(body):
        if quiz.is_reflection(body):
            return f"<new_value>Try {body['seed']}.</new_value>"
        return "yes" if "kind-0" in body["messages"][-1]["content"] else "no"

    program = quiz.write(
        tmp_path, program=quiz.PROGRAM.replace('optimize("Question: {question}")', '"{question}"')
    )
    with quiz.serving(monkeypatch, useless):
        run = cli("run", program, "--run-id", "r", "--max-rollouts", 60, "--repeats", 4, cwd=tmp_path)
    assert "optimize resume r --max-rollouts 120" in run.stdout
