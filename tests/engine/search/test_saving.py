"""The search under --minimize and --move-to, where a rollout's tokens are its prompt's characters."""

import pytest

from optimizer.core.errors import Outage
from optimizer.core.values import Target, Usage
from optimizer.engine.journal.events import Proposed, RolledOut, Validated
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.scoring.evaluator import Reply, Sides
from tests.engine.search.test_optimizers import Flaky
from tests.simulation import PROMPT, Simulated, additive, new_journal, rules, simulate, tasks

TASKS = tasks(40, 40, 100)
RULES = " ".join(f"rule-{kind}" for kind in range(10))
FILLER = [f"Be sure to be careful about matter number {number}." for number in range(6)]


def text(value, **fields):
    return Target("prompt", "text", value, "simulated.py", 1, **fields)


def tokens(values):
    size = len(str(list(values.values())))
    return Usage(1, size, 2, cost=size * 1e-6)


def cheap(values):
    return Usage(1, tokens(values).input_tokens, 2, cost=tokens(values).cost / 50)


def minimize(world, targets, **options):
    return simulate(world, TASKS, targets, **{"minimize": "tokens", "max_rollouts": 700} | options)


def test_filler_is_cut_and_what_matters_stays():
    lines = [*FILLER[:3], RULES, "Answer {question}.", *FILLER[3:], "Never promise a refund."]
    target = text("\n".join(lines), placeholders=("{question}",), keep=("Never promise a refund.",))
    result = minimize(Simulated(additive, usage=tokens), (target,))
    assert result.winner.values["prompt"] == f"{RULES}\nAnswer {{question}}.\nNever promise a refund."
    assert (result.verdict, result.stop_reason) == ("cheaper", "no_new_proposals")


def test_a_prompt_that_needs_every_line_is_left_alone():
    target = text("\n".join(f"Follow rule-{kind}." for kind in range(10)))
    result = minimize(Simulated(additive, usage=tokens), (target,))
    assert (result.verdict, result.winner.candidate) == ("no_gain", 0)


def test_small_losses_do_not_add_up():
    """Each line saves one of the sixteen validation tasks, a single heat, and the search may lose one."""
    target = text("\n".join(f"Mind the case of t{at}." for at in range(40, 48)))

    def rate(values, task):
        return float(f"{task.id}." in values["prompt"] or not 40 <= int(task.id[1:]) < 48)

    options = {"minimize": "tokens", "margin": 0.15, "max_rollouts": 1000}
    result = simulate(Simulated(rate, usage=tokens), tasks(40, 16, 100), (target,), **options)
    assert len(result.winner.values["prompt"].splitlines()) == 7


def test_examples_are_halved_with_one_of_each_answer_kept():
    examples = [{"input": f"case {label}{at}", "output": label} for label in "abcd" for at in range(2)]
    shots = Target("shots", "examples", examples, "simulated.py", 2, high=8)

    def rate(values, task):
        return float("abcd"[task.metadata["kind"] % 4] in {shot["output"] for shot in values["shots"]})

    result = minimize(Simulated(rate, usage=tokens), (shots,))
    assert [shot["output"] for shot in result.winner.values["shots"]] == list("abcd")


def test_the_cheapest_setting_that_is_no_worse_wins():
    steps = Target("steps", "int", 8, "simulated.py", 2, low=1, high=8)
    world = Simulated(
        lambda values, task: float(values["steps"] >= 3), usage=lambda values: Usage(1, 99 * values["steps"])
    )
    assert minimize(world, (steps,)).winner.values == {"steps": 3}


@pytest.mark.parametrize(
    ("number", "is_enough", "cost", "tried", "found"),
    [
        (("int", 6, 1, 16), lambda n: n >= 4, lambda n: n, [3, 4], 4),
        (("int", 6, 1, 16), lambda n: True, lambda n: n, [3, 2, 1], 1),
        (("int", 4, 1, 16), lambda n: n <= 12, lambda n: 20 - n, [2, 10, 14, 12, 13], 12),
        (("int", 4, 1, 16), lambda n: True, lambda n: 5, [2, 10], 4),
        (("float", 0.8, 0.0, 1.0), lambda n: n >= 0.28, lambda n: n, [0.4, 0.2, 0.3, 0.25], 0.3),
    ],
    ids=["lower is cheaper", "to the end", "higher is cheaper", "it costs nothing", "a float"],
)
def test_a_number_is_bisected_towards_its_cheaper_end(tmp_path, number, is_enough, cost, tried, found):
    kind, value, low, high = number
    targets = (Target("n", kind, value, "simulated.py", 2, low=low, high=high),)
    world = Simulated(
        lambda values, task: float(is_enough(values["n"])),
        usage=lambda values: Usage(1, int(1000 * cost(values["n"]))),
    )
    with new_journal(Home(tmp_path), targets, Options()) as journal:
        result = minimize(world, targets, journal=journal)
        assert [event.values["n"] for event in journal.all(Proposed)][1 : 1 + len(tried)] == tried
    assert result.winner.values["n"] == pytest.approx(found, abs=0.02)


def test_the_reflector_shortens_what_cannot_be_cut():
    class Terse(Simulated):
        def reflect(self, request):
            return Reply(f"<new_value>{RULES}</new_value>", "stop", Usage(1, 100, 20))

    target = text(" and then you should also follow ".join(RULES.split()))
    assert minimize(Terse(additive, usage=tokens), (target,)).winner.values["prompt"] == RULES


def test_a_stopped_minimization_resumes_to_the_same_end(tmp_path):
    targets = (text("\n".join([*FILLER, RULES])),)
    expected = minimize(Simulated(additive, usage=tokens), targets)
    world = Flaky(additive, usage=tokens)
    world.fail_at = 90
    with new_journal(Home(tmp_path), targets, Options()) as journal:
        with pytest.raises(Outage):
            minimize(world, targets, journal=journal)
        world.fail_at = -1
        assert minimize(world, targets, journal=journal) == expected
        assert all(event.cost for event in journal.all(Validated))
    assert world.rollouts == expected.usage.rollouts


def test_a_move_teaches_the_small_model_with_the_large_ones_successes(tmp_path):
    shots = Target("shots", "examples", [], "simulated.py", 2, high=3)
    large = Simulated(lambda values, task: 1.0, usage=tokens)
    small = Simulated(lambda values, task: float(len(values["shots"]) == 3), usage=cheap)
    with new_journal(Home(tmp_path), (shots,), Options()) as journal:
        result = simulate(Sides(large, small), TASKS, (shots,), journal=journal, move_to="small")
        assert [event.origin for event in journal.all(Proposed)][:2] == ["baseline", "moved"]
        assert large.rollouts == sum(record.candidate == 0 for record in journal.all(RolledOut))
    assert (result.verdict, result.winner.model, len(result.winner.values["shots"])) == (
        "cheaper",
        "small",
        3,
    )


def test_a_model_that_does_as_well_untuned_is_tested_as_it_is():
    large, small = (Simulated(lambda values, task: 1.0, usage=usage) for usage in (tokens, cheap))
    result = simulate(Sides(large, small), TASKS, move_to="small")
    assert (result.verdict, result.winner.values) == ("cheaper", {"prompt": PROMPT.value})


def test_a_move_catches_up_before_it_minimizes():
    large = Simulated(lambda values, task: 1.0, usage=tokens)
    small = Simulated(additive, learns=10, usage=cheap)
    result = minimize(Sides(large, small), (text("\n".join(FILLER)),), move_to="small", max_rollouts=900)
    assert result.verdict == "cheaper" and len(rules(result.winner.values)) == 10
    assert result.winner.values["prompt"].count("careful") <= 1
