import itertools
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from optimizer import OptimizerError, UsageError, api
from optimizer.core.errors import Outage
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.journal.home import Home
from optimizer.testing import Reply
from tests import quiz


def scores(run_id):
    with Home().open(run_id) as journal:
        return {each.key: each.outcome.score for each in journal.all(RolledOut)}


def test_errors_and_an_outage_of_20_seconds_change_no_score(tmp_path, monkeypatch):
    program, rng, calls, down = quiz.write(tmp_path), random.Random(0), itertools.count(), []

    def flaky(body):
        if next(calls) == 40:
            down.append(time.monotonic() + 20)
        if down and time.monotonic() < down[0]:
            return Reply(status=503)
        if rng.random() < 0.1:
            limited = Reply(status=429, headers={"Retry-After": "0"})
            return rng.choice([limited, Reply(status=500), Reply(hang_up=True)])
        return quiz.model(body)

    with quiz.serving(monkeypatch):
        clean = api.run(program, max_rollouts=120)
    with quiz.serving(monkeypatch, flaky):
        rough = api.run(program, max_rollouts=120)
    assert down and scores(rough.run_id) == scores(clean.run_id)
    assert (rough.winner, rough.gain, rough.verdict) == (clean.winner, clean.gain, "improved")


def test_an_outage_that_lasts_stops_the_run_and_a_resume_finishes_it(tmp_path, monkeypatch):
    program, calls = quiz.write(tmp_path), itertools.count()
    with quiz.serving(monkeypatch, lambda body: quiz.model(body) if next(calls) < 30 else Reply(status=503)):
        with pytest.raises(Outage) as stop:
            api.run(program, patience=1)
        assert api.show(stop.value.run_id).status == "stopped"
    with quiz.serving(monkeypatch):
        assert api.resume(stop.value.run_id).winner.score == 1


@pytest.mark.parametrize("body", ["1 / 0", "float('nan')", "None", "7"])
def test_a_metric_that_always_fails_stops_the_run_before_any_reflection(body, tmp_path, monkeypatch):
    program = quiz.write(tmp_path, 3, f"{quiz.PROGRAM}\n\ndef metric(task, rollout):\n    return {body}\n")
    with quiz.serving(monkeypatch) as server, pytest.raises(UsageError, match="metric failed on every"):
        api.run(program)
    assert not any(map(quiz.is_reflection, server.requests))


def test_a_metric_that_fails_on_some_tasks_is_counted_and_they_are_named(tmp_path, monkeypatch):
    text = quiz.PROGRAM.replace("    right =", "    assert task.id != 't1', 'broken'\n    right =")
    with quiz.serving(monkeypatch):
        result = api.run(quiz.write(tmp_path, 3, text), max_rollouts=40)
    assert result.status == "finished"
    assert result.metric_errors == {"t1": sum(key.endswith("/t1") for key in scores(result.run_id))}


def test_an_unhandled_interrupt_stops_the_run_at_the_baseline(tmp_path, monkeypatch):
    text = quiz.PROGRAM.replace("Score, llm", "Score, interrupt, llm")
    text = text.replace("def main(task):", "def main(task):\n    interrupt('pay', 'Pay 5?')")
    with quiz.serving(monkeypatch), pytest.raises(UsageError, match=r"(?s)pay.*handle"):
        api.run(quiz.write(tmp_path, 1, text))


@pytest.mark.parametrize("cap", [0.4, 0.7])
def test_the_cost_cap_holds_and_leaves_room_for_the_test(cap, tmp_path, monkeypatch):
    with quiz.serving(monkeypatch):
        result = api.run(quiz.write(tmp_path, 45, kinds=9), max_cost=cap, price="100,100", max_rollouts=2000)
    assert 0 < result.usage.cost <= cap
    assert result.stop_reason == "budget" and result.gain.tasks > 0


def test_a_cost_cap_asks_for_an_unknown_price_and_one_too_small_says_what_is_needed(tmp_path, monkeypatch):
    program = quiz.write(tmp_path)
    with quiz.serving(monkeypatch) as server:
        with pytest.raises(UsageError, match="--price"):
            api.run(program, max_cost=1)
        assert not server.requests
        with pytest.raises(OptimizerError, match="larger --max-cost") as stop:
            api.run(program, max_cost=0.01, price="100,100")
        assert (api.show(stop.value.run_id).usage.cost or 0) <= 0.01
        assert api.resume(stop.value.run_id, max_cost=50).verdict == "improved"


def test_a_cap_that_the_reflectors_worst_case_passes_asks_for_an_amount_that_serves(tmp_path, monkeypatch):
    with quiz.serving(monkeypatch):
        with pytest.raises(OptimizerError, match="before the first proposal") as stop:
            api.run(quiz.write(tmp_path, 45, kinds=9), max_cost=0.2, price="100,100")
        advised = float(re.search(r"about \$([\d.]+)\.", str(stop.value))[1])
        assert api.resume(stop.value.run_id, max_cost=advised).gain.tasks > 0


def test_the_time_cap_ends_a_rollout_that_would_outlast_it(tmp_path, monkeypatch):
    text = quiz.PROGRAM.replace("def main(task):", "def main(task):\n    __import__('time').sleep(500)")
    with quiz.serving(monkeypatch), pytest.raises(OptimizerError, match="larger --max-time"):
        api.run(quiz.write(tmp_path, 1, text), max_time=2)


def test_concurrent_runs_share_one_home(tmp_path, monkeypatch):
    program = quiz.write(tmp_path, 2)
    with quiz.serving(monkeypatch), ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda seed: api.run(program, seed=seed), range(3)))
    assert {each.verdict for each in results} == {"improved"}
    assert sorted(api.runs()) == sorted(each.run_id for each in results)
