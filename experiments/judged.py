"""Whether people's labels correct a judge: verdicts in simulation, and intervals on people's real labels.

The second table needs --data, the folder that `experiments.openqa` reads.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from statistics import fmean

from experiments import openqa
from experiments.openqa import Answer
from experiments.quick import MemoryJournal, without_threads
from experiments.results import Ledger, Row, publish, share, table
from optimizer.engine.labels.store import Item
from optimizer.engine.reports import summary
from optimizer.engine.verdict import interval, sample
from optimizer.engine.verdict.checking import check
from optimizer.engine.verdict.correction import USUAL_SAMPLE, Draw, correct
from optimizer.engine.verdict.wordings import words_of
from tests.judging import Judging, final_test, labelled
from tests.simulation import coin, lifted

SITTINGS = (10, 20, 30, 50, 85)
"""The pairs that are labelled by the end of each."""
SETTINGS = {
    "Only pleases the judge, 85 pairs": (Judging(coin, fools=0.8), 85, 0),
    "Is no better, 50 pairs and up to 200 while it is ahead": (Judging(coin), 50, 150),
    "Gains 20 points, 85 pairs": (Judging(lifted(0.5, 0.7)), 85, 0),
    "Gains 20 points, 200 pairs": (Judging(lifted(0.5, 0.7)), 200, 0),
}
"""Half of the baseline's outputs are good, and the judge is right nine times in ten unless it is fooled."""
VERDICTS = {
    "judge": "The judge alone",
    "corrected": "Corrected by 50 pairs",
    "alone": "Those labels alone",
    "sittings": "Corrected, after any of five sittings",
    "peeking": "Labels alone, after any of them",
}


def one_run(name: str, seed: int) -> Row:
    """Whether each way of deciding says `improved`."""
    world, pairs, spare = SETTINGS[name]
    journal = MemoryJournal()
    with without_threads:
        final_test(world, journal, pairs, seed, spare)
    by_judge = summary.result(journal).verdict == "improved"
    labels = labelled(journal)
    by_people = [[float(labels[item].good) for item in pair] for pair in _items(journal)]
    corrected, alone = {}, {}
    for count in SITTINGS:
        check(journal, dict(islice(labels.items(), 2 * count)))
        corrected[count] = summary.result(journal).verdict == "improved"
        units = {str(at): [(before, after)] for at, (before, after) in enumerate(by_people[:count])}
        alone[count] = interval.gain(units, "held_out").low > 0
    found = (
        by_judge,
        corrected[USUAL_SAMPLE],
        alone[USUAL_SAMPLE],
        any(corrected.values()),
        any(alone.values()),
    )
    return dict(zip(VERDICTS, found, strict=True))


def _items(journal: MemoryJournal) -> list[list[str]]:
    return [[Item.of(record).id for record in pair] for pair in sample.pairs(journal)]


Leads = list[tuple[float, float]]
"""Of one question: for each answer or pair of answers, its lead by the judge and by people."""


def scores(answers: Sequence[Answer]) -> Leads:
    """As an evaluation takes them, from -1 to 1."""
    return [(2.0 * bool(answer.by_model) - 1, 2.0 * answer.by_people - 1) for answer in answers]


def longest_over_shortest(answers: Sequence[Answer]) -> Leads:
    shortest, *_, longest = sorted(answers, key=lambda answer: len(answer.text))
    return [(bool(longest.by_model) - bool(shortest.by_model), longest.by_people - shortest.by_people)]


MEASURES: dict[str, tuple[Callable[[Sequence[Answer]], Leads], int, float]] = {
    "The score, 100 questions": (scores, 100, 50),
    "The score, 200 questions": (scores, 200, 50),
    "The longest answer's gain over the shortest, 100 questions": (longest_over_shortest, 100, 100),
}
"""Each with the questions of a sample, and the points that a lead of 1 is worth."""
INTERVALS = {"corrected": "Corrected", "judge": "The raw judge", "alone": "The labels alone"}


def one_sample(questions: dict[str, Leads], count: int, seed: int) -> Row:
    """Each interval. The judge has scored all answers to so many questions, and people one answer to 50."""
    rng = random.Random(seed)
    asked = rng.sample(sorted(questions), count)
    shuffled = [
        [Draw(question, judge, people, people, words_of(question)) for judge, people in own]
        for question in asked
        for own in [rng.sample(questions[question], len(questions[question]))]
    ]
    draws = [draw for turn in zip_longest(*shuffled) for draw in turn if draw]
    unlabelled = [Draw(draw.group, draw.judged, -1, 1, draw.words) for draw in draws[USUAL_SAMPLE:]]
    corrected = correct([*draws[:USUAL_SAMPLE], *unlabelled])
    assert corrected and corrected.sampled == USUAL_SAMPLE
    by_judge = _plain([fmean(draw.judged for draw in own) for own in shuffled])
    alone = _plain([draw.least for draw in draws[:USUAL_SAMPLE]])
    return dict(zip(INTERVALS, [(corrected.low, corrected.high), by_judge, alone], strict=True))


def _plain(leads: Sequence[float]) -> tuple[float, float]:
    pairs = {str(at): [((1 - lead) / 2, (1 + lead) / 2)] for at, lead in enumerate(leads)}
    gain = interval.gain(pairs, "held_out")
    return gain.low, gain.high


def verdicts(ledger: Ledger, runs: int, metrics: dict[str, float]) -> str:
    lines = []
    for number, name in enumerate(SETTINGS):
        rows = [ledger.measure(f"{name}/{seed}", partial(one_run, name, seed)) for seed in range(runs)]
        hits = {way: sum(row[way] for row in rows) for way in VERDICTS}
        lines.append([name, *(share(count, runs) for count in hits.values())])
        metrics |= {f"{way}_{number}": count / runs for way, count in hits.items()}
    return table([f"`improved`, of {runs} runs. The winner:", *VERDICTS.values()], lines)


def coverage(ledger: Ledger, runs: int, metrics: dict[str, float], data: Path) -> str:
    answers, lines = openqa.by_question(openqa.read(data)), []
    for number, (name, (leads, count, points)) in enumerate(MEASURES.items()):
        questions = {question: leads(own) for question, own in answers.items() if len(own) > 1}
        truth = fmean(fmean(people for _, people in own) for own in questions.values())
        draw = partial(one_sample, questions, count)
        rows = [ledger.measure(f"{name}/{seed}", partial(draw, seed)) for seed in range(runs)]
        lines.append([name])
        for way in INTERVALS:
            covered = sum(low <= truth <= high for low, high in (row[way] for row in rows))
            width = points * fmean(high - low for low, high in (row[way] for row in rows))
            lines[-1].append(f"{share(covered, runs)}, {width:.1f} points wide")
            metrics[f"covered_{way}_{number}"] = covered / runs
    return table([f"Covers people's figure on all questions, of {runs} samples", *INTERVALS.values()], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--data", type=Path, help="the folder with NQ301_human.tsv")
    given, ledger = parser.parse_args(), Ledger("judged")
    metrics: dict[str, float] = {}
    tables = [verdicts(ledger, given.runs, metrics)]
    if given.data:
        tables.append(coverage(ledger, given.runs, metrics, given.data))
    publish("judged", "\n".join(tables), metrics)


if __name__ == "__main__":
    main()
