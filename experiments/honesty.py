"""How often the verdict is `improved`: when nothing is better, and when something is."""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from experiments.results import Ledger, Row, points, publish, share, table
from optimizer import Task
from optimizer.engine.journal.events import Result
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from tests.simulation import (
    PROMPT,
    Rate,
    Simulated,
    coin,
    lifted,
    new_journal,
    reworded,
    simulate,
    tasks,
)

Run = Callable[[int], Result]
"""From a seed."""

RESUMES = 5
FIRST_CAP, RAISE = 120, 100


def once(rate: Rate, given: Sequence[Task], **options: Any) -> Run:
    return lambda seed: simulate(Simulated(rate), given, seed=seed, **options)


def resumed(given: Sequence[Task], seed: int) -> Result:
    """A user who raises the budget until the verdict is `improved`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        new_journal(Home(folder), (PROMPT,), Options(seed=seed)) as journal,
    ):
        for raises in range(RESUMES + 1):
            cap = FIRST_CAP + raises * RAISE
            result = simulate(Simulated(coin), given, journal=journal, seed=seed, max_rollouts=cap)
            if result.verdict == "improved":
                break
    return result


SETTINGS: dict[str, Run] = {
    "50% against 80%, 500 tasks": once(lifted(0.5, 0.8), tasks(500)),
    "70% against 80%, 2,000 tasks, `--detect 0.10`": once(lifted(0.7, 0.8), tasks(2000), detect=0.1),
    "Noise, 500 distinct tasks": once(coin, tasks(500)),
    "Noise, one task repeated": once(coin, tasks(1)),
    "Noise, 10 questions in 12 wordings": partial(reworded, 10),
    "Noise, 60 questions in 12 wordings": partial(reworded, 60),
    "Control: the 10 questions, in wordings that share no words": partial(reworded, 10, recognizable=False),
    "Noise, 500 tasks, five resumes with more budget": partial(resumed, tasks(500)),
}


def one_run(run: Run, seed: int) -> Row:
    result = run(seed)
    gain = result.gain
    pairs = gain.tasks * gain.repeats if gain else 0
    return {"verdict": result.verdict, "gain": gain.mean if gain else None, "pairs": pairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, ledger, lines, metrics = parser.parse_args().runs, Ledger("honesty"), [], {}
    for number, (name, run) in enumerate(SETTINGS.items()):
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
