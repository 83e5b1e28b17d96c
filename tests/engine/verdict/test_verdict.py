import itertools
import math
import random
import re
from dataclasses import replace

import pytest

from optimizer.engine.journal.events import RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.verdict.interval import gain
from tests.simulation import PROMPT, Simulated, additive, labelled, new_journal, noisy, rules, simulate, tasks


def single(differences):
    return {str(at): [(float(each < 0), float(each > 0))] for at, each in enumerate(differences)}


@pytest.mark.parametrize("count", [1, 2, 3, 5, 8, 12, 20])
@pytest.mark.parametrize("before, after", [(0.5, 0.5), (0.1, 0.1), (0.9, 0.9), (0.5, 0.8), (0.1, 0.9)])
def test_the_interval_covers_the_truth_for_few_tasks_with_0_1_scores(count, before, after):
    win, loss = after * (1 - before), before * (1 - after)
    covered = 0.0
    for wins, losses in itertools.product(range(count + 1), repeat=2):
        if (ties := count - wins - losses) >= 0:
            found = gain(single([1] * wins + [-1] * losses + [0] * ties), "held_out")
            ways = math.comb(count, wins) * math.comb(count - wins, losses)
            chance = ways * win**wins * loss**losses * (1 - win - loss) ** ties
            covered += chance * (found.low <= after - before <= found.high)
    assert covered >= 0.94


def test_a_short_streak_proves_nothing():
    assert gain(single([1] * 4), "held_out").low < 0 < gain(single([1] * 5), "held_out").low


def test_repeats_of_a_held_out_task_count_as_one_task():
    once, often = ({task: [(0.0, 1.0)] * repeats for task in "abc"} for repeats in (1, 50))
    assert gain(often, "held_out").low == gain(once, "held_out").low < 0
    assert gain(often, "repeats").low > 0.9


def test_a_repeated_group_weighs_as_much_as_any_other():
    found = gain(
        {"many rows": [(0.0, 1.0)] * 32, "one": [(1.0, 0.0)] * 4, "two": [(1.0, 0.0)] * 4}, "repeats"
    )
    assert found.mean == pytest.approx(-1 / 3) and found.high < 0.1


@pytest.mark.parametrize("topics_matter, verdict", [(True, "unconfirmed"), (False, "improved")])
def test_wins_on_the_paraphrases_of_a_few_questions_confirm_less_than_as_many_scattered(
    topics_matter, verdict
):
    rng = random.Random(0)
    words = [[f"{topic}{letter}" for letter in "abcdefgh"] for topic in "klmnopqrst"]
    given = [
        replace(task, input=" ".join(rng.sample(words[at % 10], 4)))
        for at, task in enumerate(tasks(10, 10, 60))
    ]
    given = [replace(task, expected=task.id) for task in given]

    def rate(values, task):
        at = int(task.id[1:])
        is_fixed = (at if topics_matter else at + at // 10) % 10 < 3
        return float(bool(rules(values)) and (is_fixed or task.split != "test"))

    result = simulate(Simulated(rate), given)
    assert result.verdict == verdict
    assert any("are alike also fared alike" in note for note in result.notes) == topics_matter


@pytest.mark.parametrize("each, verdict", [(12, "unconfirmed"), (30, "improved")])
def test_an_answer_that_few_tasks_have_is_taken_for_one_question_and_a_common_one_for_a_label(each, verdict):
    def rate(values, task):
        return float(bool(rules(values)) and task.metadata["kind"] < 4)

    result = simulate(Simulated(rate), labelled(10 * each, 10))
    assert (result.verdict, round(result.gain.mean, 1)) == (verdict, 0.4)


def test_a_candidate_that_does_worse_on_the_test_leaves_the_baseline_the_winner():
    def rate(values, task):
        return float(bool(rules(values)) != (task.split == "test"))

    result = simulate(Simulated(rate), tasks(10, 10, 10))
    assert (result.verdict, result.gain.mean, result.gain.tasks) == ("no_gain", -1, 10)
    assert result.winner == result.baseline and result.challenger.candidate > 0


def test_the_reflector_sees_only_training_tasks_and_the_test_comes_last(tmp_path):
    world = Simulated(noisy)
    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        simulate(world, tasks(30, 30, 30), journal=journal, max_rollouts=400)
        order = [int(each.task[1:]) >= 60 for each in journal.all(RolledOut)]
    seen = {int(at) for prompt in world.prompts for at in re.findall(r"question (\d+)", prompt)}
    assert seen and max(seen) < 30
    assert order == sorted(order) and sum(order) == 60


def test_with_too_few_tasks_the_test_repeats_them_with_new_seeds(tmp_path):
    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        result = simulate(Simulated(additive), tasks(1), journal=journal)
        final = {each.occurrence for each in journal.all(RolledOut) if each.phase == "test"}
        search = {each.occurrence for each in journal.all(RolledOut) if each.phase != "test"}
    assert (result.verdict, result.evidence, result.gain.repeats) == ("improved", "repeats", 10)
    assert len(final) == 10 and not final & search


def test_one_lucky_round_is_not_a_perfect_score():
    class Lucky(Simulated):
        def rollout(self, values, task, seed):
            self.rate = lambda values, task: float(self.rollouts <= 4 or bool(rules(values)))
            return super().rollout(values, task, seed)

    assert simulate(Lucky(additive), tasks(1)).verdict == "improved"
