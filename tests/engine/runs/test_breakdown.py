import json
from dataclasses import replace

import pytest

from optimizer import UsageError, api
from optimizer.engine.cli.verdict import print_result
from optimizer.engine.reports import wording
from tests import quiz

SCREENER = """\
from optimizer import optimize
from optimizer_metrics import combine, exact

rule = optimize("{rule}")
tasks = [
    {{"input": str(at), "expected": "fraud" if at % 4 == 0 else "fine", "region": "<b>" if at % 2 else "s"}}
    for at in range(28)
]


def main(task):
    return {{"old": "fraud", "new": "fine"}}.get(rule, "asdf")


metric = combine(exact, gates={{"short": lambda task, rollout: len(rollout.output) < 9}})
"""


def screener(folder, rule):
    (folder / f"{rule}.py").write_text(SCREENER.format(rule=rule))
    return folder / f"{rule}.py"


def test_a_comparison_shows_the_label_that_its_gain_hides(tmp_path, monkeypatch, capsys):
    with quiz.serving(monkeypatch):
        found = api.compare(screener(tmp_path, "old"), screener(tmp_path, "new"), slice="region")
    assert (found.verdict, [row.name for row in found.parts]) == ("mixed", ["short", "exact"])
    assert [row.name for row in found.slices if row.harmed] == ["expected=fraud"]
    print_result(found, as_json=False)
    assert "expected=fraud  100% to   0% on 7 tasks" in capsys.readouterr().out
    page = api.report(found.run_id)
    assert "region=&lt;b&gt;" in page and "region=<b>" not in page
    without_a_gain = wording.headline(replace(found, verdict="unclear"))
    assert (without_a_gain.title, without_a_gain.tone) == ("B is worse in part", "bad")


def test_an_evaluation_in_which_nothing_scores_does_not_exit_with_0(tmp_path, monkeypatch):
    with quiz.serving(monkeypatch):
        with pytest.raises(UsageError, match="--slice"):
            api.evaluate(screener(tmp_path, "old"), slice="regoin")
        ran = quiz.cli("eval", screener(tmp_path, "broken"), "--json")
    found = json.loads(ran.stdout)
    assert ran.returncode == 1 and "No verdict. Every rollout scored 0%" in ran.stderr
    assert found["parts"] == [
        {"name": "short", "score": 1, "tasks": 28},
        {"name": "exact", "score": 0, "tasks": 28},
    ]
    assert [row["name"] for row in found["slices"]] == ["expected=fine", "expected=fraud"]
