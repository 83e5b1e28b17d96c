"""How often the verdict is `improved`: when nothing is better, and when something is.

The real wordings are from the advising set of Finegan-Dollak et al. 2018, "Improving Text-to-SQL Evaluation
Methodology": data/advising.json in github.com/jkkummerfeld/text2sql-data, under CC BY 4.0.

In the rows of noise with wordings, one toss of a coin decides all wordings of a question.
"""

import argparse
import json
import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.quick import MemoryJournal, without_threads
from experiments.results import Ledger, Row, points, publish, share, table
from optimizer import Task
from optimizer.engine.journal.events import Result
from optimizer.engine.verdict.groups import find_groups
from tests.simulation import Rate, Simulated, by_kind, coin, lifted, reworded, simulate, tasks

Run = Callable[[int], Result]
"""From a seed."""
Questions = list[list[str]]
"""Each in its wordings."""

RESUMES = 5
FIRST_CAP, RAISE = 120, 100
WORDINGS = 12


def once(rate: Callable[[int], Rate], given: Sequence[Task], **options: Any) -> Run:
    """`rate` is from the seed."""
    options["grouping"] = find_groups(given)
    return lambda seed: simulate(Simulated(rate(seed)), given, journal=MemoryJournal(), seed=seed, **options)


def resumed(given: Sequence[Task]) -> Run:
    """A user who raises the budget until the verdict is `improved`."""
    grouping = find_groups(given)

    def run(seed: int) -> Result:
        resume = partial(
            simulate, Simulated(coin), given, journal=MemoryJournal(), grouping=grouping, seed=seed
        )
        for raises in range(RESUMES + 1):
            result = resume(max_rollouts=FIRST_CAP + raises * RAISE)
            if result.verdict == "improved":
                break
        return result

    return run


def drawn(questions: Questions, count: int, wordings: int, rate: Callable[[int], Rate]) -> Run:
    """Each seed draws its own questions. Their tasks have no answers, and the program reads no column."""

    def run(seed: int) -> Result:
        rng = random.Random(seed)
        given: list[Task] = []
        for kind, question in enumerate(rng.sample(questions, count)):
            for text in rng.sample(question, wordings):
                given.append(Task(text, id=f"t{len(given)}", metadata={"kind": kind}))
        grouping = find_groups(given, columns=())
        return simulate(Simulated(rate(seed)), given, journal=MemoryJournal(), grouping=grouping, seed=seed)

    return run


def read_advising(path: Path) -> Questions:
    def filled(sentence: dict[str, Any]) -> str:
        return " ".join(sentence["variables"].get(word, word) for word in sentence["text"].split())

    questions = (
        sorted(set(map(filled, question["sentences"]))) for question in json.loads(path.read_bytes())
    )
    return [wordings for wordings in questions if len(wordings) >= WORDINGS]


def settings(advising: Path | None) -> dict[str, Run]:
    def better(before: float, after: float) -> Callable[[int], Rate]:
        return lambda seed: lifted(before, after)

    found = {
        "50% against 80%, 500 tasks": once(better(0.5, 0.8), tasks(500)),
        "70% against 80%, 2,000 tasks, `--detect 0.10`": once(better(0.7, 0.8), tasks(2000), detect=0.1),
        "Noise, 500 distinct tasks": once(lambda seed: coin, tasks(500)),
        "Noise, one task repeated": once(lambda seed: coin, tasks(1)),
        "Noise, 10 questions in 12 wordings": once(by_kind, reworded(10)),
        "Noise, 60 questions in 12 wordings": once(by_kind, reworded(60)),
        "Noise, 10 questions in 12 wordings that share no words": once(
            by_kind, reworded(10, recognizable=False)
        ),
        "Noise, 500 tasks, five resumes with more budget": resumed(tasks(500)),
        "Control: wordings that share neither words nor answers": once(by_kind, tasks(120)),
    }
    if advising:
        questions = read_advising(advising)
        found["Noise, 10 real questions in 12 real wordings"] = drawn(questions, 10, WORDINGS, by_kind)
        found["50% against 80%, 170 real questions in 3 real wordings"] = drawn(
            questions, 170, 3, better(0.5, 0.8)
        )
    return found


def one_run(run: Run, seed: int) -> Row:
    with without_threads:
        result = run(seed)
    gain = result.gain
    pairs = gain.tasks * gain.repeats if gain else 0
    return {"verdict": result.verdict, "gain": gain.mean if gain else None, "pairs": pairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--advising", type=Path, help="advising.json, for the rows with real wordings")
    parser.add_argument("--rows", default="", help="only those whose name holds this text")
    given = parser.parse_args()
    runs, ledger, lines, metrics = given.runs, Ledger("honesty"), [], {}
    for number, (name, run) in enumerate(settings(given.advising).items()):
        if given.rows not in name:
            continue
        rows = [ledger.measure(f"{name}/{seed}", partial(one_run, run, seed)) for seed in range(runs)]
        improved = sum(row["verdict"] == "improved" for row in rows)
        tested = [row for row in rows if row["gain"] is not None]
        pairs = fmean([row["pairs"] for row in tested] or [0])
        gain = points([row["gain"] for row in tested] or [0.0])
        lines.append([name, share(improved, runs), len(tested), f"{pairs:.1f}", gain])
        metrics[f"improved_{number}"] = improved / runs
    header = [f"True pass rates, {runs} runs each", "`improved`", "Final tests", "Mean pairs", "Mean gain"]
    publish("honesty", table(header, lines), metrics)


if __name__ == "__main__":
    main()
