"""A run resumes after the search, its libraries or our metrics have changed."""

import pytest

from optimizer.core.errors import Outage
from optimizer.engine.journal.events import Proposed, RolledOut, Validated
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.reports.summary import so_far
from optimizer.engine.search import epochs, training
from optimizer.engine.search.proposers import tune
from optimizer.engine.search.strategies import race
from tests.engine.search.test_optimizers import BOTH, Flaky, warm
from tests.simulation import Simulated, new_journal, simulate, tasks

TASKS = tasks(60, 48, 20)
CAP = 400


class Remembering(Flaky):
    def __init__(self, rate, fail_at):
        super().__init__(rate, errors=0.3)
        self.fail_at = fail_at
        self.paid = []

    def rollout(self, values, task, seed):
        outcome = super().rollout(values, task, seed)
        self.paid.append((repr(values), seed))
        return outcome


@pytest.fixture
def journal(tmp_path):
    with new_journal(Home(tmp_path), BOTH, Options()) as journal:
        yield journal


def stop(journal, world, **options):
    with pytest.raises(Outage):
        simulate(world, TASKS, BOTH, journal=journal, max_rollouts=CAP, **options)
    world.fail_at = -1


def resume(journal, world, **options):
    return simulate(world, TASKS, BOTH, journal=journal, max_rollouts=CAP, **options)


def changes(result):
    return [note for note in result.notes if "changed since" in note]


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (race, "FIRST_HEAT", 12),
        (race, "AHEAD", 5.0),
        (training, "SUCCESSES", 4),
        (tune, "_spread", lambda target: [0.3]),
        (epochs, "SEARCH_REVISION", 99),
        (epochs, "version", lambda library: "99.0"),
    ],
)
def test_a_run_finishes_after_the_search_has_changed(journal, monkeypatch, module, name, value):
    world = Remembering(warm, fail_at=280)
    stop(journal, world)
    candidates = list(journal.all(Proposed))
    best = so_far(journal).winner.candidate
    monkeypatch.setattr(module, name, value)
    result = resume(journal, world)
    assert result.status == "finished" and f"from the best, #{best}." in changes(result)[0]
    after = list(journal.all(Proposed))
    assert after[: len(candidates)] == candidates and len(after) > len(candidates)
    assert len(set(world.paid)) == len(world.paid) == result.usage.rollouts <= CAP


def test_a_new_epoch_is_replayed_like_the_first(journal, tmp_path, monkeypatch):
    with new_journal(Home(tmp_path / "other"), BOTH, Options()) as other:
        steady = Remembering(warm, fail_at=120)
        world = Remembering(warm, fail_at=120)
        stop(other, steady)
        stop(journal, world)
        monkeypatch.setattr(epochs, "SEARCH_REVISION", 99)
        world.fail_at = 250
        stop(journal, world)
        result = resume(journal, world)
        assert result == resume(other, steady)
    assert world.paid == steady.paid and len(changes(result)) == 1


def test_under_changed_metrics_old_scores_choose_nothing(journal, monkeypatch):
    world = Remembering(warm, fail_at=200)
    stop(journal, world, our_metrics=True)
    old_best = so_far(journal).winner
    assert old_best.candidate
    monkeypatch.setattr(epochs, "METRICS_REVISION", 99)
    world.rate = lambda values, task: 0.0 if values == old_best.values else 0.5
    result = resume(journal, world, our_metrics=True)
    assert "Our metrics have changed" in changes(result)[0]
    assert so_far(journal).winner.candidate != old_best.candidate
    rescored = [record.candidate for record in list(journal.all(RolledOut))[200:232]]
    assert set(rescored) == {0, old_best.candidate}
    assert world.rollouts == result.usage.rollouts <= CAP


def test_a_score_under_new_metrics_replaces_the_one_on_record(journal, monkeypatch):
    world = Remembering(warm, fail_at=100)
    stop(journal, world, our_metrics=True)
    monkeypatch.setattr(epochs, "METRICS_REVISION", 99)
    world.rate = lambda values, task: 1.0
    resume(journal, world, our_metrics=True)
    baseline = [event for event in journal.all(Validated) if event.candidate == 0]
    assert (baseline[0].epoch, baseline[-1].epoch) == (0, 1)
    assert baseline[0].score < baseline[-1].score == 1


def test_a_final_test_never_mixes_old_metrics_with_new(journal, monkeypatch):
    whole = simulate(Simulated(warm, errors=0.3), TASKS, BOTH, max_rollouts=CAP)
    world = Remembering(warm, fail_at=whole.usage.rollouts - 4)
    stop(journal, world, our_metrics=True)
    monkeypatch.setattr(epochs, "METRICS_REVISION", 99)
    world.rate = lambda values, task: 0.0
    result = simulate(world, TASKS, BOTH, journal=journal, max_rollouts=CAP + 40, our_metrics=True)
    assert (result.verdict, result.challenger.score) == (None, 0)
    assert world.rollouts <= CAP + 40


def test_a_program_with_its_own_metric_ignores_a_change_of_ours(journal, monkeypatch):
    world = Remembering(warm, fail_at=100)
    stop(journal, world)
    monkeypatch.setattr(epochs, "METRICS_REVISION", 99)
    assert not changes(resume(journal, world))
