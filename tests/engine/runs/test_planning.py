"""What a run finds out, and says, before it spends its budget."""

import json

import pytest

from optimizer import UsageError, api
from optimizer.core.errors import Notice
from optimizer.engine.cli.verdict import print_result
from optimizer.engine.journal.events import Noted
from optimizer.engine.runs import pace
from tests import quiz


def rollouts(server):
    return [request for request in server.requests if "kind-" in str(request)]


def test_a_dry_run_foretells_the_cost_from_three_rollouts_and_stores_nothing(tmp_path, monkeypatch):
    with quiz.serving(monkeypatch) as server:
        found = api.run(quiz.write(tmp_path), dry_run=True, price="1,4", max_rollouts=100)
    assert len(rollouts(server)) == found.sampled == 3 and not api.runs()
    assert found.plan.max_rollouts == 100 and found.plan.detectable > 0.3 and found.seconds > 0
    assert 100 * found.usage.cost / 3 < found.cost < 0.02


def test_a_slow_run_says_how_long_it_will_take_and_what_is_faster(tmp_path, monkeypatch):
    monkeypatch.setattr(pace, "WORTH_TELLING", 0)
    monkeypatch.setattr(pace, "WORTH_ADVICE", 0)
    events = []
    with quiz.serving(monkeypatch):
        api.evaluate(quiz.write(tmp_path, 3), workers=1, on_event=events.append)
    (told,) = (event for event in events if isinstance(event, Noted))
    assert "so the whole budget takes about" in told.message and "--workers 2" in told.message
    assert [type(event).__name__ for event in events[: events.index(told)]].count("RolledOut") == 1


def test_a_metric_that_finds_no_expected_answers_stops_the_run_before_the_search(tmp_path, monkeypatch):
    program, rows = quiz.write(tmp_path, 15), tmp_path / "tasks.jsonl"
    rows.write_text(rows.read_text().replace('"expected"', '"ideal"'))
    with quiz.serving(monkeypatch) as server, pytest.raises(UsageError, match="--expected-column"):
        api.run(program)
    assert not any(map(quiz.is_reflection, rollouts(server)))


def test_a_file_that_no_rollout_reads_stops_the_run_before_the_search(tmp_path, monkeypatch):
    (tmp_path / "evals").mkdir()
    (tmp_path / "unread.md").write_text("You answer questions about invoices.")
    text = quiz.PROGRAM.replace("optimize(", "str(").replace("import Score", "import File, Score")
    program = quiz.write(tmp_path / "evals", 2, text + 'optimize(File("../unread.md"))\n')
    with quiz.serving(monkeypatch) as server:
        with pytest.raises(UsageError, match="outside"):
            api.run(program)
        with pytest.raises(UsageError, match=r"unread\.md, line 1: no rollout of the baseline sent"):
            api.run(program, root=tmp_path)
    assert not any(map(quiz.is_reflection, rollouts(server)))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"minimize": "cost"}, "--price"),
        ({"margin": 0.1}, "Add --minimize or --move-to"),
        ({"move_to": "openai/small", "price": "openai/scripted=1,2"}, "openai/small"),
        ({"move_to": "openai/scripted"}, "runs on openai/scripted already"),
        ({"minimize": "tokens"}, "at least 150 distinct tasks, where there are 45"),
    ],
)
def test_a_saving_that_cannot_be_confirmed_is_refused_at_once(options, message, tmp_path, monkeypatch):
    with quiz.serving(monkeypatch) as server, pytest.raises(UsageError, match=message):
        api.run(quiz.write(tmp_path), **options)
    assert not rollouts(server) and not api.runs()


@pytest.mark.parametrize(
    "metric, agreement",
    [
        ("metric = lambda case, rollout: rollout.output == case.expected", True),
        ("from optimizer_metrics import token_f1 as metric", True),
        ("metric = lambda task, rollout: len(rollout.output) < 9", False),
    ],
)
def test_the_baseline_answers_only_for_a_metric_that_needs_answers(metric, agreement, tmp_path, monkeypatch):
    program = tmp_path / "ask.py"
    program.write_text(
        'from optimizer import optimize\nanswer = optimize("Yes.")\ntasks = [{"input": "a"}]\n'
        f"def main(task):\n    return answer\n{metric}\n"
    )
    with quiz.serving(monkeypatch):
        found = api.run(program, dry_run=True, minimize="time", margin=0.3, repeats=12)
    assert any("agreement with the baseline" in note for note in found.notes) is agreement


def test_without_expected_answers_a_move_is_scored_by_agreement(tmp_path, monkeypatch, capsys):
    """The large model knows every kind of question, and the small one must be told to be brief."""
    program = tmp_path / "ask.py"
    program.write_text(
        'from optimizer import llm, optimize\nsystem = optimize("Answer.")\ntasks = "tasks.jsonl"\n'
        "def main(task):\n    return llm(task.input, system=system)\n"
    )
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps({"input": f"{at}"}) + "\n" for at in range(24)))

    def model(body):
        if quiz.is_reflection(body):
            return "<new_value>Answer, and be brief.</new_value>"
        answer = f"answer {body['messages'][-1]['content'][-1]}"
        return answer if body["model"] == "scripted" or "brief" in str(body) else "Well, it depends."

    prices = "openai/scripted=10,40;openai/small=1,4"
    with quiz.serving(monkeypatch, model):
        result = api.run(program, move_to="openai/small", price=prices, margin=0.3, max_rollouts=110)
    assert (result.verdict, result.agreement, result.winner.score) == ("cheaper", True, 1)
    assert 0.8 < result.saving.low <= result.saving.mean < 0.9 and not result.metric_errors
    print_result(result, as_json=False)
    out = capsys.readouterr().out
    assert "agreement with the baseline" in out and "which then needs openai/small" in out
    with pytest.warns(Notice, match="measured on openai/small"):
        assert api.apply(result.run_id) == [program]
    assert "be brief" in program.read_text()
