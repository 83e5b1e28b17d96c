"""The optimizers that tune both texts and numbers, on a simulated program."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizer.core.errors import Outage, UsageError
from optimizer.core.values import Target
from optimizer.engine.journal.events import Proposed, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from tests.simulation import PROMPT, Simulated, additive, new_journal, noisy, rules, simulate, tasks

HEAT = Target("heat", "float", 0.95, "simulated.py", 2, low=0, high=1)
BOTH = (PROMPT, HEAT)
every_optimizer = pytest.mark.parametrize("optimizer", ["gepa", "greedy", "tpe"])


def warm(values, task):
    return noisy(values, task) * (1 if values["heat"] < 0.6 else 0.1)


def history(journal):
    rollouts = {each.key: each.outcome.score for each in journal.all(RolledOut)}
    return list(journal.all(Proposed)), rollouts


class Flaky(Simulated):
    fail_at = 0

    def rollout(self, *arguments):
        if self.rollouts == self.fail_at:
            raise Outage("down")
        return super().rollout(*arguments)


@every_optimizer
def test_a_real_gain_is_confirmed(optimizer):
    result = simulate(Simulated(warm), tasks(60, 40, 80), BOTH, optimizer=optimizer, max_rollouts=600)
    assert (result.verdict, result.evidence) == ("improved", "held_out")
    assert result.winner.values["heat"] < 0.6
    assert result.gain.mean == pytest.approx(result.winner.score - result.baseline.score)


@every_optimizer
@settings(max_examples=20)
@given(
    budget=st.integers(1, 250), count=st.integers(1, 150), workers=st.integers(1, 16), seed=st.integers(0, 9)
)
def test_the_cap_on_rollouts_is_never_exceeded(optimizer, budget, count, workers, seed):
    world = Simulated(warm, errors=0.3)
    options = {"optimizer": optimizer, "max_rollouts": budget, "workers": workers, "seed": seed}
    try:
        result = simulate(world, tasks(count), BOTH, **options)
    except UsageError as error:
        assert "Pass --max-rollouts" in str(error) and world.rollouts == 0
    else:
        assert result.usage.rollouts == world.rollouts <= budget


@every_optimizer
@pytest.mark.parametrize("fail_at", [3, 61, 135])
def test_a_resume_repeats_nothing_and_ends_the_same(optimizer, fail_at, tmp_path):
    options = {"optimizer": optimizer, "max_rollouts": 220}
    with new_journal(Home(tmp_path / "a"), BOTH, Options()) as clean:
        steady = Simulated(warm, errors=0.3)
        expected = simulate(steady, tasks(90), BOTH, journal=clean, workers=16, **options)
        with new_journal(Home(tmp_path / "b"), BOTH, Options()) as journal:
            world = Flaky(warm, errors=0.3)
            world.fail_at = fail_at
            with pytest.raises(Outage):
                simulate(world, tasks(90), BOTH, journal=journal, **options)
            world.fail_at = -1
            assert simulate(world, tasks(90), BOTH, journal=journal, **options) == expected
            assert history(journal) == history(clean)
            assert (world.rollouts, world.prompts) == (
                steady.rollouts,
                sorted(steady.prompts, key=world.prompts.index),
            )


@every_optimizer
def test_a_perfect_baseline_is_left_alone(optimizer):
    world = Simulated(lambda values, task: 1.0)
    result = simulate(world, tasks(1), BOTH, optimizer=optimizer)
    assert (result.verdict, result.stop_reason, result.gain) == ("no_gain", "perfect", None)
    assert (world.rollouts, world.prompts) == (8, [])


@pytest.mark.parametrize("optimizer", ["gepa", "greedy"])
def test_the_joint_search_finds_a_prompt_and_a_number(optimizer):
    def rate(values, task):
        return 0.2 + 0.4 * bool(rules(values)) + 0.4 * (0.2 < values["heat"] < 0.5)

    result = simulate(Simulated(rate), tasks(60, 48, 40), BOTH, optimizer=optimizer, max_rollouts=900)
    assert rate(result.winner.values, None) == 1
    assert (result.verdict, result.stop_reason) == ("improved", "perfect")


def test_gepa_merges_lines_that_changed_different_targets(tmp_path):
    targets = (PROMPT, Target("second", "text", "Check.", "simulated.py", 2))
    merges = []
    for seed in range(6):
        with new_journal(Home(tmp_path / str(seed)), targets, Options()) as journal:
            world = Simulated(noisy, errors=0.2)
            simulate(world, tasks(60, 12, 10), targets, journal=journal, max_rollouts=700, seed=seed)
            candidates = list(journal.all(Proposed))
        merges += [
            (each, [candidates[at] for at in each.parents]) for each in candidates if each.origin == "merge"
        ]
    assert merges
    for child, (one, other) in merges:
        assert all(value in (one.values[name], other.values[name]) for name, value in child.values.items())


def test_examples_come_from_training_rollouts_that_succeeded():
    shots = Target("shots", "examples", [], "simulated.py", 2, high=3)

    def rate(values, task):
        return 1.0 if len(values["shots"]) == 3 else float(task.metadata["kind"] < 4)

    result = simulate(Simulated(rate), tasks(30, 20, 20), (shots,), max_rollouts=200)
    chosen = [int(each["input"].split()[1]) for each in result.winner.values["shots"]]
    assert len(chosen) == 3 and all(at < 30 and at % 10 < 4 for at in chosen)
    assert len({each["output"] for each in result.winner.values["shots"]}) > 1


def test_racing_spares_a_clear_loser_most_of_validation(tmp_path):
    def rate(values, task):
        return float(task.split == "train") if rules(values) else float(task.split != "train") * 0.8

    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        result = simulate(Simulated(rate), tasks(20, 100, 20), journal=journal, max_rollouts=600)
        assert sum(each.candidate == 1 and each.phase == "val" for each in journal.all(RolledOut)) == 16
    assert result.verdict == "no_gain"


def test_the_search_stops_at_a_perfect_score():
    result = simulate(Simulated(additive, learns=10), tasks(90), max_rollouts=5000)
    assert (result.stop_reason, result.winner.score) == ("perfect", 1)
    assert result.usage.rollouts < 400
