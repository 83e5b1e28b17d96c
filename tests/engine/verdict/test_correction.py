import random
from dataclasses import replace

import pytest

from optimizer.engine.journal.events import Breakdown, Checked, Gate, Resumed, Saving
from optimizer.engine.journal.home import Home
from optimizer.engine.labels.store import Item
from optimizer.engine.options import Options
from optimizer.engine.reports import markdown, summary, wording
from optimizer.engine.verdict import checking, interval, rounds, sample
from optimizer.engine.verdict.checking import check
from optimizer.engine.verdict.correction import Draw, correct, looks
from tests.judging import Judging, final_test, labelled
from tests.simulation import PROMPT, coin, compare, lifted, new_journal, tasks


@pytest.fixture
def journal():
    with new_journal(Home(), [PROMPT], Options()) as opened:
        yield opened


def drawn(leads, known):
    """Each lead is the judge's and people's. Those past `known` have no labels."""
    return [
        Draw(at, judge, *((people, people) if at < known else (-1, 1)))
        for at, (judge, people) in enumerate(leads)
    ]


def test_labels_take_the_verdict_from_a_winner_that_fooled_the_judge(journal):
    final_test(Judging(coin, fools=1), journal, 60)
    raw = summary.result(journal)
    assert (raw.verdict, raw.gain.tasks, raw.judged.gain, raw.judged.labels) == ("improved", 60, raw.gain, 0)
    assert "optimize label simulated" in wording.warnings(raw)[0]

    assert check(journal, labelled(journal, 4))
    few = summary.result(journal)
    assert (few.verdict, few.judged.labels, few.judged.needed) == ("improved", 8, 12)
    assert "Too few" in wording.warnings(few)[0]

    assert check(journal, labelled(journal, 55))
    assert not check(journal, labelled(journal, 55))
    found = summary.result(journal)
    assert found.verdict in ("unconfirmed", "no_gain")
    assert found.gain.low < 0 < found.gain.high
    assert (found.judged.gain, found.judged.sampled, found.judged.needed) == (raw.gain, 50, 10)
    assert "50 random pairs" in markdown.render(found)
    assert rounds.failed_tests(journal) == 1

    assert not check(journal, labelled(journal, 4)), "Lost labels must not bring the judge's verdict back."


def test_labels_that_are_all_alike_are_called_so(journal):
    final_test(Judging(coin), journal, 20)
    check(journal, {item: replace(label, good=True) for item, label in labelled(journal).items()})
    assert 'All of them say "good"' in wording.warnings(summary.result(journal))[0]


def test_labels_can_withdraw_the_verdict_that_stands_in_a_run_that_was_resumed_and_stopped(journal):
    final_test(Judging(lifted(0.3, 0.1), fools=1), journal, 20)
    journal.append(Resumed({}))
    assert summary.result(journal).verdict == "improved"
    check(journal, labelled(journal))
    assert summary.result(journal).verdict == "no_gain"


def test_labels_give_the_verdict_to_a_winner_that_the_judge_missed(journal):
    final_test(Judging(lifted(0.1, 0.9), right=0.2), journal, 30)
    assert summary.result(journal).verdict == "no_gain"
    check(journal, labelled(journal))
    found = summary.result(journal)
    assert (found.verdict, found.winner.candidate, found.judged.needed) == ("improved", 1, 0)
    assert found.judged.agreement < 0.35
    check(journal, {item: replace(label, good=True) for item, label in labelled(journal).items()})
    assert 'All of them say "good"' in wording.warnings(summary.result(journal))[0]


def test_a_logs_ratings_and_labels_that_aligned_the_judge_correct_nothing(journal):
    final_test(Judging(coin, fools=1), journal, 20)
    labels = labelled(journal)
    check(journal, {item: replace(label, source="log") for item, label in labels.items()})
    assert (journal.last(Checked).judged.labels, journal.last(Checked).verdict) == (40, None)

    aligned = {item: replace(label, run_id="old", aligned=("a",)) for item, label in labels.items()}
    sample.record_aligned(journal, aligned)
    assert not check(journal, aligned)
    check(journal, {item: replace(label, run_id="simulated") for item, label in aligned.items()})
    judged = journal.last(Checked).judged
    assert (judged.labels, judged.sampled) == (0, 20), "Given again, they correct it but do not vouch for it."


def test_labels_picked_by_hand_confirm_nothing(journal):
    final_test(Judging(coin, fools=1), journal, 85)
    labels = labelled(journal)
    for before, after in sample.pairs(journal):
        if labels[Item.of(before).id].good > labels[Item.of(after).id].good:
            del labels[Item.of(before).id]
    check(journal, labels)
    found = summary.result(journal)
    assert not found.judged.corrected or found.gain.low < 0


def test_a_skipped_pair_counts_as_the_worst_and_the_best_that_it_could_be():
    draws = drawn([(1, 1), (0, 0)] * 40, 50)
    skipping, losing = ([*draws[:3], Draw(3, 0, -1, most), *draws[4:]] for most in (1, -1))
    assert correct(skipping).sampled == 50
    assert correct(skipping).low == correct(losing).low < correct(draws).low
    assert correct(drawn([(1, 1)] * 80, 7)) is None


def test_with_every_pair_labelled_it_is_the_plain_interval_on_the_labels():
    leads = [(1, 1), (1, 0), (0, 0), (-1, -1), (1, 1), (0.5, 1), (0, 1)]
    plain = interval.gain(
        {str(at): [(max(0, -lead), max(0, lead))] for at, (_, lead) in enumerate(leads)}, "held_out"
    )
    assert correct(drawn(leads, 7))[:3] == pytest.approx((plain.mean, plain.low, plain.high))


def test_a_good_judge_narrows_the_interval_and_a_useless_one_does_not():
    rng = random.Random(0)
    people = rng.choices((-1, 0, 1), k=400)
    good = correct(drawn(zip(people, people, strict=True), 50))
    useless = correct(drawn(((1, lead) for lead in people), 50))
    assert good.high - good.low < 0.6 * (useless.high - useless.low)
    assert useless.low < 0 < useless.high


@pytest.mark.parametrize("pairs", [1, 10, 11, 50, 51, 85, 100, 489])
def test_the_looks_share_one_chance_and_end_at_all_pairs(pairs):
    shares = looks(pairs)
    assert list(shares) == sorted(shares)
    assert (max(shares), sum(shares.values())) == (pairs, pytest.approx(1))


def test_the_sample_takes_one_pair_of_each_group_first_and_a_group_counts_once(journal):
    leaders = {f"t{at}": "t1" for at in range(1, 31)}
    final_test(Judging(lifted(0, 1), right=1), journal, 33, leaders=leaders)
    assert len({leaders.get(pair.before.task, pair.before.task) for pair in sample.pairs(journal)[:4]}) == 4
    check(journal, labelled(journal))
    found = summary.result(journal)
    assert (found.verdict, found.judged.sampled) == ("unconfirmed", 33)


def test_a_corrected_gain_decides_savings_harms_and_gates(journal):
    final_test(Judging(lifted(0, 1), right=1), journal, 8)
    result = summary.result(journal)
    comparison = compare(lifted(1, 1), coin, tasks(8))

    def decide(found, low, high, **fields):
        judged = replace(
            result.judged, corrected=replace(result.gain, mean=(low + high) / 2, low=low, high=high)
        )
        found = replace(found, **fields)
        return summary.as_checked(found, checking.decide(found, judged))

    saving = Saving(0.5, 0.4, 0.6, "cost", 2, 1)
    assert decide(result, -0.04, 0.1, margin=0.05, saving=saving).verdict == "cheaper"
    assert decide(result, -0.1, 0.1, margin=0.05, saving=saving).verdict == "unconfirmed"
    harm = Breakdown("safe", 1, 0, 8, result.gain, guarded=True, harmed=True)
    assert decide(result, 0.1, 0.3, parts=(harm,)).verdict == "mixed"
    assert decide(result, -0.3, 0.1).winner == result.baseline
    worse = decide(comparison, -0.3, -0.1, gate=Gate(passed=True))
    assert (worse.verdict, worse.gate.passed) == ("worse", False)
    assert not decide(comparison, -0.1, 0.3, gate=Gate(passed=False)).gate.passed
    assert decide(comparison, 0.1, 0.3, gate=Gate(passed=False)).gate.passed
