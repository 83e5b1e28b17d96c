"""A judge's rubric and examples are found, and written, wherever a program has them."""

import runpy

import pytest

from optimizer import Rollout, Task, UsageError, api
from optimizer.engine.program.targets import apply, judges, read_program
from optimizer.testing import ScriptedServer

HEAD = """\
import functools
import optimizer_metrics as metrics
from pathlib import Path
from optimizer import File, optimize
from optimizer_metrics import combine, judge, never_called, prefer
goal = "Old."
main = print
"""
NEW = {
    judges.RUBRIC: 'New, with "quotes",\n{braces} and lines.',
    judges.EXAMPLES: [{"input": {"task": "Hi", "output": {"text": "An example"}}, "output": "no"}],
}


def written(folder, text):
    (folder / "rubrics.py").write_text('POLITE = "Old."\n')
    (folder / "rubric.md").write_text("Old.")
    (folder / "program.py").write_text(HEAD + text + "\n")
    return folder / "program.py"


@pytest.fixture(scope="module")
def server():
    with ScriptedServer(lambda body: "Score: 1") as server:
        yield server


@pytest.mark.parametrize(
    "metric",
    [
        "metric = judge",
        "metric = metrics.judge()",
        'metric = judge("Old.")',
        "metric = judge(limit=900)",
        'metric = judge(\n    ("Ol"  # a comment (\n     "d."),  # another )\n)',
        'metric = judge(examples=[], rubric="Old.")',
        "metric = judge(goal)",
        "import rubrics\nmetric = judge(rubrics.POLITE)",
        'metric = combine((judge, 2), gates=[never_called("shell")])',
        'metric = combine(tone=judge("Be kind."), right=judge("Old.", examples=[]))',
        "def metric(task, rollout):\n    return judge(task, rollout)",
        'def metric(task, rollout):\n    return judge(task, rollout, "Old.")',
    ],
)
def test_the_judge_reads_what_was_applied(metric, server, tmp_path, monkeypatch):
    program = written(tmp_path, metric)
    before = judges.judge_of(read_program(program)).baseline
    assert apply(program, before, NEW, of_judge=True)
    assert judges.judge_of(read_program(program)).baseline == NEW
    assert apply(program, before, NEW, of_judge=True) == []
    assert not read_program(program).targets

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OPTIMIZE_GATEWAY_URL", server.url)
    monkeypatch.setenv("OPTIMIZE_GATEWAY_TOKEN", "test-key")
    module = runpy.run_path(str(program))
    module["metric"](Task("Hello"), Rollout("Hi", goal="Old."))
    request = server.requests[-1]["messages"][-1]["content"]
    assert NEW[judges.RUBRIC] in request and "An example" in request and "Old." not in request
    assert module["goal"] == "Old."


def test_a_text_that_the_program_reads_too_is_left_alone(tmp_path):
    program = written(tmp_path, 'RULES = "Old."\nsystem = f"Follow: {RULES}"\nmetric = judge(RULES)')
    apply(program, judges.judge_of(read_program(program)).baseline, NEW, of_judge=True)
    assert runpy.run_path(str(program))["system"] == "Follow: Old."


@pytest.mark.parametrize(
    "metric, message",
    [
        ("metric = never_called('shell')", "names no judge.*metric = judge"),
        ("from optimizer_metrics import judge as metric", "names no judge.*metric = judge"),
        ('metric = combine(judge("A."), judge("B."))', r"2 judges .*Give examples=\[\]"),
        ('metric = judge(Path("rubric.md").read_text())', "line 8: the judge's rubric .* literal"),
        ('metric = functools.partial(judge, rubric="A.")', "line 8: .*cannot be read"),
        ("metric = judge(3)", "must be a str"),
    ],
)
def test_a_judge_that_cannot_be_rewritten_is_told_what_to_write(metric, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        api.align(written(tmp_path, metric))


@pytest.mark.parametrize(
    "metric",
    [
        'metric = judge(optimize("Be kind."))',
        'system = optimize("Be kind.")\nrubric = f"It obeys: {system}"\nmetric = prefer(rubric)',
        'metric = judge("Be kind.", examples=optimize([], examples=2))',
        'optimize(File("rubric.md"))\nmetric = judge(Path("rubric.md").read_text())',
        'from rubrics import POLITE\noptimize(File("rubrics.py", key="POLITE"))\nmetric = judge(POLITE)',
    ],
)
def test_a_search_may_not_rewrite_its_own_grader(metric, tmp_path):
    with pytest.raises(UsageError, match="rewrite its own grader"):
        api.run(written(tmp_path, metric))
