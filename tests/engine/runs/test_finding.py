"""`targets --find`, and runs on a project in which texts pass for each other."""

import json
from itertools import cycle
from pathlib import Path

import pytest

from optimizer import UsageError, api
from optimizer.engine.cli.project import targets_command
from tests import quiz

HOUSE_RULES = "You work for Fernleaf Cycles, a bicycle shop.\nNever promise a refund or a date.\n"
FILES = {
    "pyproject.toml": "",
    "prompts/sums.md": HOUSE_RULES + "Do the sum.\n",
    "prompts/complaints.md": HOUSE_RULES + "Say sorry.\n",
    "prompts/copy_of_sums.md": HOUSE_RULES + "Do the sum.\n",
    "prompts/tones.yaml": "odd: Be very formal.\neven: Be very formal.\nnever: Be very formal.\n",
    "app.py": '''\
from pathlib import Path

from optimizer import llm

PROMPTS = Path(__file__).parent / "prompts"
PART = "Never promise a refund"


def look_up(order: str) -> str:
    """Look up an order by its number."""
    return "It has left the shop."


def answer(number):
    tones = dict(line.split(": ") for line in (PROMPTS / "tones.yaml").read_text().splitlines())
    question = f"Here is question {number}. " + tones["odd" if number % 2 else "even"]
    return llm(question, system=(PROMPTS / "sums.md").read_text(), tools=[look_up])
''',
    "evals/e.py": """\
import app

from optimizer import Access, File, Task, optimize

access = Access(project=True)
tasks = [Task(1), Task(2)]
optimize(File("../prompts/complaints.md"))
optimize(File("../app.py", key="look_up.__doc__"))


def main(task):
    return app.answer(task.input)
""",
}


@pytest.fixture
def program(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    return Path("evals/e.py")


def test_find_prints_a_marker_for_each_text_that_was_sent_and_none_for_its_copies(
    program, monkeypatch, capsys
):
    with quiz.serving(monkeypatch, lambda body: "Done."):
        targets_command(program, find=True)
    printed = capsys.readouterr()
    assert 'no task sent "complaints"' in printed.err
    assert "# Marked already: ../app.py, line 10." in printed.out and "Not confirmed" not in printed.out
    program.write_text(program.read_text() + printed.out)
    assert {(target.file, target.key) for target in api.targets(program)[2:]} == {
        ("../prompts/sums.md", None),
        ("../prompts/tones.yaml", "odd"),
        ("../prompts/tones.yaml", "even"),
        ("../app.py", "answer.question"),
    }
    assert api.runs() == []


def test_without_a_rollout_to_check_them_copies_are_listed_as_doubtful(program, monkeypatch):
    with quiz.serving(monkeypatch, lambda body: "Done.") as server:
        found = api.targets(program, find=True, max_rollouts=1)
    assert found.usage.rollouts == 1 and not any(text.confirmed for text in found.sent)
    assert {"../prompts/sums.md", "../prompts/copy_of_sums.md"} <= {text.file for text in found.sent}
    assert "zq" not in json.dumps(server.requests)


def test_a_flag_for_running_needs_find(program):
    with pytest.raises(UsageError, match="Add --find"):
        targets_command(program, model="openai/small")


def test_an_eval_file_that_is_not_filled_in_says_so(program, monkeypatch):
    program.write_text(
        program.read_text().replace("return app.answer(task.input)", "raise OSError('Step 2')")
    )
    with (
        quiz.serving(monkeypatch, lambda body: "Done."),
        pytest.raises(UsageError, match=r"(?s)No task.*Step 2"),
    ):
        api.targets(program, find=True)


TWINS = """\
from pathlib import Path

from optimizer import Access, File, llm, optimize
from optimizer_metrics import exact

{markers}
access = Access(project=True)
tasks = "tasks.jsonl"
metric = exact


def main(task):
    return llm(task.input, system=Path("prompts/sums.md").read_text())
"""


def run_on(names, monkeypatch, **options):
    virtues = cycle(["kind", "quick", "calm"])

    def model(body):
        text = "\n".join(message["content"] for message in body["messages"])
        if quiz.is_reflection(body):
            return f"<new_value>{HOUSE_RULES}Always agree. Be {next(virtues)}.</new_value>"
        return "yes" if "Always agree." in text else "no"

    markers = "".join(f'optimize(File("prompts/{name}.md"))\n' for name in names)
    path = quiz.write(Path(), 12, TWINS.format(markers=markers))
    with quiz.serving(monkeypatch, model):
        return api.run(path, max_rollouts=120, **options)


def test_only_the_text_that_is_sent_is_rewritten_by_a_winner(program, monkeypatch):
    result = run_on(["complaints", "copy_of_sums", "sums"], monkeypatch)
    assert result.verdict == "improved"
    assert [path.name for path in api.apply(result.run_id)] == ["sums.md"]
    notes = " ".join(result.notes)
    assert 'baseline sent "complaints"' in notes and "no rollout sent its rewrite" in notes


def test_a_search_on_a_copy_of_the_text_says_so_and_ends(program, monkeypatch):
    result = run_on(["copy_of_sums"], monkeypatch)
    assert result.stop_reason == "no_new_proposals" and "from a copy elsewhere" in " ".join(result.notes)


def test_a_text_that_shares_most_of_the_one_that_is_sent_stops_the_run(program, monkeypatch):
    with pytest.raises(UsageError, match='no rollout of the baseline sent "complaints"'):
        run_on(["complaints"], monkeypatch, dry_run=True)
