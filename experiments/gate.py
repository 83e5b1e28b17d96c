"""How often `compare --fail-if-worse` fails a change that broke something, and one that did not."""

import argparse
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from experiments.quick import MemoryJournal, without_threads
from experiments.results import Ledger, Row, publish, share, table
from tests.simulation import by_position, compare, tasks

# Name: each task's pass rate under A, and under B.
SETTINGS: dict[str, tuple[Sequence[float], Sequence[float]]] = {
    "4 sure breaks in 20 tasks; the rest always right": ([1] * 20, [0] * 4 + [1] * 16),
    "4 sure breaks in 20; the rest right 4 times in 5": ([1] * 4 + [0.8] * 16, [0] * 4 + [0.8] * 16),
    "4 sure breaks in 20; the rest right half the time": ([1] * 4 + [0.5] * 16, [0] * 4 + [0.5] * 16),
    "1 sure break in 20; the rest always right": ([1] * 20, [0] + [1] * 19),
    "1 sure break in 20; the rest right 4 times in 5": ([1] + [0.8] * 19, [0] + [0.8] * 19),
    "100% against 20% on 5 tasks: 4 sure breaks": ([1] * 5, [0] * 4 + [1]),
    "100% against 20% on each of 5 tasks": ([1] * 5, [0.2] * 5),
    "100% against 75% on 20 tasks: 5 sure breaks": ([1] * 20, [0] * 5 + [1] * 15),
    "100% against 75% on each of 20 tasks": ([1] * 20, [0.75] * 20),
    "Unchanged, right 4 times in 5, on 20 tasks": ([0.8] * 20, [0.8] * 20),
    "Unchanged, right half the time, on 20 tasks": ([0.5] * 20, [0.5] * 20),
    "Unchanged, right 4 times in 5, on 5 tasks": ([0.8] * 5, [0.8] * 5),
    "Better: 1 sure break, and 15 tasks go from 0% to 20%": ([1] * 5 + [0] * 15, [0] + [1] * 4 + [0.2] * 15),
    "Better: 1 sure break, and 19 tasks go from 50% to 60%": ([1] + [0.5] * 19, [0] + [0.6] * 19),
}


def one_run(a: Sequence[float], b: Sequence[float], seed: int) -> Row:
    with without_threads:
        found = compare(
            by_position(*a), by_position(*b), tasks(len(a)), MemoryJournal, seed=seed, fail_if_worse=True
        )
    assert found.gain
    return {
        "fails": found.verdict == "worse",
        "by_interval": found.gain.high < 0,
        "by_mean": found.gain.mean < 0,
        "rollouts": found.a.usage.rollouts + found.b.usage.rollouts,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, ledger, lines, metrics = parser.parse_args().runs, Ledger("gate"), [], {}
    for number, (name, (a, b)) in enumerate(SETTINGS.items()):
        rows = [ledger.measure(f"{name}/{seed}", partial(one_run, a, b, seed)) for seed in range(runs)]
        fails = sum(row["fails"] for row in rows)
        controls = [f"{fmean(row[rule] for row in rows):.0%}" for rule in ("by_interval", "by_mean")]
        lines.append([name, share(fails, runs), f"{fmean(row['rollouts'] for row in rows):.0f}", *controls])
        metrics[f"fails_{number}"] = fails / runs
    header = [f"B, {runs} runs each", "The gate fails", "Mean rollouts", "The interval alone", "A lower mean"]
    publish("gate", table(header, lines), metrics)


if __name__ == "__main__":
    main()
