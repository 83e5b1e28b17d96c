"""The verdict of a run that moves to another model."""

import pytest

from optimizer import UsageError
from optimizer.core.values import Usage
from optimizer.engine.scoring.evaluator import Sides
from optimizer.engine.verdict import interval, power
from tests.simulation import Simulated, simulate, tasks


def model(dollars, misses_every=None):
    def rate(values, task):
        return float(task.split != "test" or not misses_every or int(task.id[1:]) % misses_every > 0)

    return Simulated(rate, usage=lambda values: Usage(1, 10, 2, cost=dollars))


def move(cheap, test=200, **options):
    return simulate(Sides(model(0.004), cheap), tasks(10, 10, test), move_to="test/small", **options)


def test_an_equal_model_at_a_quarter_of_the_price_is_cheaper():
    result = move(model(0.001))
    assert (result.verdict, result.margin, result.winner.model) == ("cheaper", 0.05, "test/small")
    assert result.saving.mean == 0.75 and result.gain.low > -0.05


@pytest.mark.parametrize(
    "cheap, verdict",
    [
        (model(0.001, misses_every=5), "no_gain"),
        (model(0.001, misses_every=25), "unconfirmed"),
        (model(0.004), "no_gain"),
        (model(0.005), "no_gain"),
    ],
    ids=["much worse", "nearly the margin worse", "no saving", "dearer"],
)
def test_a_loss_or_no_saving_is_not_cheaper(cheap, verdict):
    assert move(cheap).verdict == verdict


def test_a_wider_margin_admits_a_loss():
    assert move(model(0.001, misses_every=25), margin=0.15).verdict == "cheaper"


def test_too_few_tasks_for_the_margin_are_refused_with_the_number_that_is_enough():
    fewest, cheap = power.fewest_for_margin(0.05), model(0.001)
    with pytest.raises(UsageError, match=f"would need {fewest} tasks, and it has {fewest - 1}"):
        move(cheap, test=fewest - 1)
    assert cheap.rollouts == 0
    assert move(cheap, test=fewest).verdict == "cheaper"


def test_a_saving_that_chance_explains_has_zero_in_its_interval():
    costs = {str(at): [(1.0, 0.5 if at < 6 else 1.5)] for at in range(10)}
    saving = interval.saving(costs, "held_out", "cost")
    assert saving.low < 0 < saving.mean == 0.1


def test_a_run_that_seeks_no_saving_reports_none():
    result = simulate(Simulated(lambda values, task: 0.5), tasks(30))
    assert result.saving is None and result.margin is None
