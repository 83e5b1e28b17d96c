"""Outputs of the wrong shape are mended by code, before any reflector is asked."""

import json
from dataclasses import replace

import pytest

from optimizer import Step, Task, Usage
from optimizer.core.values import Outcome
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.search.proposers.answers import Flaw, find_format
from optimizer.engine.search.proposers.labels import by_label
from tests.simulation import PROMPT, Simulated, simulate

ORDERS = [{"action": ("buy", "sell")[at % 2], ("item", "price")[at % 2]: f"thing {at}"} for at in range(60)]
LABELS = ["refund", "late delivery"] * 30
NUMBERS = [str(at) for at in range(7, 67)]


def with_answers(answers):
    return [Task(f"request {at}", answer, id=f"t{at}") for at, answer in enumerate(answers)]


def format_of(answers):
    return find_format(with_answers(answers), by_label(with_answers(answers)))


def record(answers, outcome):
    return RolledOut(0, "t0", 0, "train", outcome, Usage(), 0, 0, "request 0", answers[0])


def crashed(reply):
    return Outcome(0, "JSONDecodeError", fault="program", steps=(Step("model", "m", {}, {"content": reply}),))


@pytest.mark.parametrize(
    ("answers", "outcome", "flaws", "order"),
    [
        (ORDERS, Outcome(0.5, output={"action": "buy", "item": {"name": "x"}}), [Flaw.NESTED], "flat"),
        (ORDERS, Outcome(0, output='{"what": "x"}'), [Flaw.UNKNOWN_KEYS], '"action", "item", "price"'),
        (ORDERS, Outcome(0, output='{"action": "buy", "price": null}'), [Flaw.EMPTY_VALUES], "Leave out"),
        (ORDERS, Outcome(0, output='{"action": "b', mishap="cut_off"), [Flaw.CUT_OFF, Flaw.NO_JSON], "line"),
        (ORDERS, crashed('Sure: {"action": "buy"}'), [Flaw.WRAPPED], "nothing before or after"),
        (list(map(json.dumps, ORDERS)), Outcome(0, output="Buy it."), [Flaw.NO_JSON], '"item": "..."}'),
        ([[order] for order in ORDERS], Outcome(0, output=ORDERS[0]), [Flaw.NO_JSON], "list of objects"),
        (LABELS, Outcome(0, output="This is a refund."), [Flaw.WRAPPED], "answer alone"),
        (LABELS, Outcome(0, output="Refund."), [Flaw.INEXACT], "exactly"),
        (LABELS, Outcome(0, output="money back"), [Flaw.NO_LABEL], '"late delivery"'),
        (NUMBERS, Outcome(0, output="It makes 7 in all."), [Flaw.WRAPPED], "a number"),
        (["An essay. " * 20] * 9, Outcome(0, output="An", mishap="cut_off"), [Flaw.CUT_OFF], "short"),
    ],
)
def test_a_flaw_is_seen_and_worded_from_the_answers(answers, outcome, flaws, order):
    found = format_of(answers)
    assert list(found.recurring([record(answers, outcome)] * 2)) == flaws
    orders = " ".join(found.orders(flaws, (), "Answer."))
    assert order in orders and "thing" not in orders.replace("nothing", "")


@pytest.mark.parametrize(
    ("answers", "output"), [(ORDERS, ORDERS[1]), (LABELS, LABELS[1]), (NUMBERS, "-7"), (NUMBERS, "7.5")]
)
def test_a_wrong_answer_in_the_right_format_is_left_to_the_reflector(answers, output):
    assert not format_of(answers).recurring([record(answers, Outcome(0, output=output))] * 4)


def test_working_that_the_metric_accepts_is_not_forbidden():
    found = format_of(NUMBERS)
    passed = record(NUMBERS, Outcome(1, output="3 and 4 make 7"))
    records = [passed, *[record(NUMBERS, Outcome(0, output="7 less one is", mishap="cut_off"))] * 3]
    flaws = found.recurring(records)
    assert list(flaws) == [Flaw.CUT_OFF]
    assert "alone" not in " ".join(found.orders(flaws, found.harmless(records), "Think it through."))


def test_keys_that_are_a_tasks_data_stay_out_of_the_prompt():
    found = format_of([{f"customer {at}": at} for at in range(60)])
    flaws = found.recurring([record(ORDERS, Outcome(0, output={"somebody": {"owes": 1}}))] * 2)
    assert list(flaws) == [Flaw.NESTED] and "customer" not in " ".join(found.orders(flaws, (), ""))


def test_the_order_of_keys_makes_no_other_outline():
    answers = [{"a": "x", "b": 1}, {"b": 2, "a": "y"}] * 3 + [{"a": "z", "c": [True]}] * 2
    assert format_of(answers).outlines() == ['{"a": "...", "b": 0}', '{"a": "...", "c": [true]}']


class Nesting(Simulated):
    """Nests its answer, until it has been shown a flat one."""

    def rollout(self, values, task, seed):
        is_shown = '{"action": "...", ' in values["prompt"].format(request="")
        output = task.expected if is_shown else {"action": {"name": task.expected["action"]}}
        return Outcome(float(is_shown), output=json.dumps(output)), Usage(1)


@pytest.mark.parametrize(
    ("text", "has_words"),
    [("Read the order: {request}", True), ("Lies die Bestellung des Kunden genau durch: {request}", False)],
)
def test_a_format_is_mended_without_the_reflector_in_any_language(text, has_words):
    target = replace(PROMPT, value=text, template=True, placeholders=("{request}",))
    result = simulate(world := Nesting(None), with_answers(ORDERS), (target,), max_rollouts=130)
    mended = result.winner.values["prompt"]
    assert result.winner.score == 1 and not world.prompts
    assert mended.endswith(text) and ("Keep it flat" in mended) == has_words
