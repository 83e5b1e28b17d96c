"""How the search chooses examples, and what a rollout finds of them."""

from dataclasses import dataclass, field, replace

import pytest

from optimizer import Usage
from optimizer.core.errors import Outage
from optimizer.core.values import Outcome, Target
from optimizer.engine.journal.events import Proposed
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.reports.changes import unified
from optimizer.engine.scoring.evaluator import Sides
from optimizer.engine.search.proposers.coverage import cover
from tests.simulation import PROMPT, Simulated, new_journal, simulate, tasks

POOL = Target("shots", "examples", [], "pool.jsonl", 1, high=500, in_file=True)
IN_TEXT = Target("shots", "examples", [], "simulated.py", 1, high=4, inside="prompt")


def answered(given):
    return [replace(task, expected=f"answer {task.metadata['kind']}") for task in given]


@dataclass
class Imitator(Simulated):
    """Right only if it is shown an example with the task's answer."""

    rate: None = None
    shown: list = field(default_factory=list)
    fail_at: int = -1

    def rollout(self, values, task, seed):
        if len(self.shown) == self.fail_at:
            raise Outage("down")
        self.shown.append((task, {shot["input"] for shot in values["shots"]}))
        answer = f"answer {task.metadata['kind']}"
        knows = answer in [shot["output"] for shot in values["shots"]]
        return Outcome(float(knows), "", answer if knows else "?"), Usage(1, 10, 2, cost=1e-6)


def test_a_few_examples_show_every_label_and_key_that_they_can():
    def example(intent, *slots):
        return {"input": f"{intent} {slots}", "output": {"intent": intent, **dict.fromkeys(slots, "x")}}

    common = [example("play", "song")] * 80 + [example("book")] * 15
    wanted = [example("play", "song", "artist"), example("book", "city"), example("rate")]
    assert sorted(cover(common + wanted * 2, 3), key=repr) == sorted(wanted, key=repr)


def test_of_one_label_the_typical_wording_is_shown_first_and_another_next():
    inputs = ["zebra", "lost my card", "card was lost", "lost card", "fee charged", "charged a fee"]
    first, second = cover([{"input": given, "output": "a"} for given in inputs], 2)
    assert (first["input"], second["input"]) == ("lost card", "fee charged")


def test_a_pool_is_filled_first_from_training_tasks_and_no_task_finds_its_group(tmp_path):
    given = [replace(task, group=f"g{at // 2}") for at, task in enumerate(answered(tasks(120, 20, 20)))]
    own = {"input": "the author's own", "output": "kept"}
    targets = (PROMPT, replace(POOL, value=[own, {"input": given[-1].input, "output": "held out"}]))
    with new_journal(Home(tmp_path), targets, Options()) as journal:
        result = simulate(world := Imitator(), given, targets, journal=journal, max_rollouts=300)
        assert [event.origin for event in journal.all(Proposed)] == ["baseline", "examples"]
    assert (result.verdict, result.baseline.score, result.winner.score) == ("improved", 0, 1)
    pool = result.winner.values["shots"]
    assert pool[0] == own and {shot["input"] for shot in pool[1:]} == {task.input for task in given[:120]}
    assert sum(task.split == "train" and len(shown) == 119 for task, shown in world.shown) > 16
    for task, shown in world.shown:
        assert shown.isdisjoint(other.input for other in given if other.group == task.group)
    changes = unified(result.baseline.values, result.winner.values)
    assert "+121 examples" in changes and '-{"input": "question 159"' in changes and changes.count("\n") < 20


def test_examples_are_swapped_toward_what_still_fails_and_a_resume_ends_the_same(tmp_path):
    class Knowing(Imitator):
        """It needs an example only for the two rarest answers, which the first choice leaves out."""

        def rollout(self, values, task, seed):
            outcome, usage = super().rollout(values, task, seed)
            return Outcome(1.0, "", task.expected) if task.metadata["kind"] < 8 else outcome, usage

    given = [
        task for task in answered(tasks(80, 40, 60)) if task.metadata["kind"] < 8 or task.id[1] not in "45"
    ]
    shots = replace(IN_TEXT, high=8, inside=None)
    expected = simulate(Knowing(), given, (shots,), max_rollouts=500)
    assert expected.winner.score == 1 and expected.winner.candidate > 1
    with new_journal(Home(tmp_path), (shots,), Options()) as journal:
        with pytest.raises(Outage):
            simulate(Knowing(fail_at=70), given, (shots,), journal=journal, max_rollouts=500)
        assert simulate(Knowing(), given, (shots,), journal=journal, max_rollouts=500) == expected


def test_fewer_examples_are_tried_if_all_of_them_are_too_many():
    def rate(values, task):
        return float(len(values["shots"]) == 2)

    result = simulate(Simulated(rate), answered(tasks(40, 16, 20)), (replace(IN_TEXT, inside=None),))
    assert (result.verdict, len(result.winner.values["shots"])) == ("improved", 2)


def test_a_move_that_has_caught_up_is_not_cut_to_a_doubtful_tie():
    """With one example, one validation task in 40 is lost. That is within half of the margin."""

    def rate(values, task):
        return float(bool(values["shots"]) and (values["k"] == 2 or int(task.id[1:]) % 40 != 39))

    large = Simulated(lambda values, task: 1.0, usage=lambda values: Usage(1, 1000))
    small = Simulated(rate, usage=lambda values: Usage(1, 100 * values["k"]))
    targets = (POOL, Target("k", "int", 2, "simulated.py", 2, low=1, high=2))
    options = {"move_to": "small", "minimize": "tokens", "margin": 0.1, "max_rollouts": 400}
    result = simulate(Sides(large, small), answered(tasks(40, 40, 60)), targets, **options)
    assert (result.verdict, result.winner.values["k"]) == ("cheaper", 2)


def test_without_expected_answers_the_large_models_outputs_fill_the_small_ones_pool():
    large = Simulated(lambda values, task: 1.0, usage=lambda values: Usage(1, 10, 2, cost=1e-3))
    result = simulate(Sides(large, Imitator()), tasks(60, 40, 100), (POOL,), move_to="small")
    assert result.verdict == "cheaper" and len(result.winner.values["shots"]) >= 40
