"""An application that imports nothing of ours, from `init` to `apply`, as in docs/improve.md."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from optimizer import api
from optimizer.engine.cli.project import init_command
from tests import manual, quiz

pytest.importorskip("pydantic_settings")

SAMPLE = Path(__file__).parent / "helpdesk"
TEAMS = {row["input"]: row["expected"] for row in map(json.loads, (SAMPLE / "evals/tickets.jsonl").open())}
WORKSHOP = "Faults and repairs go to workshop."
ACCOUNTS = 'Money matters, such as {"paid": true}, go to accounts.'


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = Path(shutil.copytree(SAMPLE, tmp_path / "helpdesk", ignore=shutil.ignore_patterns("__pycache__")))
    shutil.copy(root / ".env.example", root / ".env")
    monkeypatch.chdir(root)
    return root


def model(body):
    """Routes a ticket rightly once a prompt has its team's rule. As a reflector it is careless."""
    text = "\n".join(message["content"] for message in body["messages"])
    if not quiz.is_reflection(body):
        assert "Fernleaf Cycles" in text
        team = next(team for ticket, team in TEAMS.items() if ticket in text)
        knows = {"workshop": WORKSHOP in text, "accounts": ACCOUNTS in text}
        return f"{team if knows.get(team) else 'front-desk'}\nThank you for writing."
    current = re.search(r"<current_value>\n(.*?)\n</current_value>", text, re.DOTALL)[1]
    if "{ticket}" in current:
        return f"<new_value>{ACCOUNTS}\n{current}</new_value>"
    return f"<new_value>{current.replace('30 days', '90 days')}\n{WORKSHOP}</new_value>"


def contents(root):
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()
    }


def test_one_eval_file_optimizes_the_application_and_only_prompt_text_changes(project, monkeypatch):
    before = contents(project)
    assert [name for name, data in before.items() if b"optimizer" in data] == ["evals/triage.py"]
    with quiz.serving(monkeypatch, model):
        result = api.run("evals/triage.py", max_rollouts=100)
    assert (result.verdict, result.winner.score) == ("improved", 1)
    assert not [note for note in result.notes if "no rollout" in note]
    assert contents(project) == before

    subprocess.run(["git", "apply", "--check"], input=api.diff(result.run_id), text=True, check=True)
    api.apply(result.run_id)
    rule = ACCOUNTS.replace("{", "{{").replace("}", "}}")
    assert contents(project) == before | {
        "prompts/system.md": before["prompts/system.md"] + f"{WORKSHOP}\n".encode(),
        "config/prompts.yaml": before["config/prompts.yaml"].replace(b"Write", f"{rule}\n    Write".encode()),
    }
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    own_tests = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "3 passed" in own_tests.stdout


def test_init_lists_the_applications_prompts(project, capsys):
    shutil.rmtree(project / "evals")
    init_command()
    assert "evals/optimize_prompts.py marks 2" in capsys.readouterr().out
    starter = project / "evals/optimize_prompts.py"
    assert [(target.file, target.key) for target in api.targets(starter)] == [
        ("../config/prompts.yaml", "triage.request"),
        ("../prompts/system.md", None),
    ]
    assert 'Access(project=True, env_file="../.env")' in starter.read_text()
    starter.write_text("# Mine now.")
    init_command()
    assert starter.read_text() == "# Mine now."


def test_the_walk_through_shows_the_eval_file_as_it_is():
    assert (SAMPLE / "evals/triage.py").read_text() in manual.code("improve.md")
