"""How often the verdict is `improved`: when nothing is better, and when something is."""

import argparse
from functools import partial

from experiments.results import Ledger, Row, points, publish, share, table
from experiments.simulation import Rate, Simulated, rules, simulate, tasks
from optimizer import Task

# Name: the true pass rate, the tasks, the cap on rollouts, and the share of --runs.
SETTINGS: dict[str, tuple[Rate, list[Task], int | None, float]] = {
    "Fair coin, 20 validation and 50 test tasks": (lambda values, task: 0.5, tasks(20, 20, 50), 220, 1),
    "Fair coin, one task repeated": (lambda values, task: 0.5, tasks(1), None, 1),
    "50% against 80%, 20 validation and 50 test tasks": (
        lambda values, task: 0.8 if rules(values) else 0.5,
        tasks(20, 20, 50),
        220,
        0.5,
    ),
}


def one_run(rate: Rate, given: list[Task], budget: int | None, seed: int) -> Row:
    result = simulate(Simulated(rate), given, max_rollouts=budget, seed=seed)
    return {"verdict": result.verdict, "gain": result.gain.mean if result.gain else None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, ledger, lines, metrics = parser.parse_args().runs, Ledger("honesty"), [], {}
    for number, (name, (rate, given, budget, part)) in enumerate(SETTINGS.items()):
        seeds = range(max(1, int(runs * part)))
        rows = [
            ledger.measure(f"{name}/{seed}", partial(one_run, rate, given, budget, seed)) for seed in seeds
        ]
        improved = sum(row["verdict"] == "improved" for row in rows)
        gains = [row["gain"] for row in rows if row["gain"] is not None]
        lines.append([name, len(rows), share(improved, len(rows)), len(gains), points(gains or [0.0])])
        metrics[f"improved_{number}"] = improved / len(rows)
    header = ["True pass rates", "Runs", "`improved`", "Runs with a final test", "Mean reported gain, points"]
    publish("honesty", table(header, lines), metrics)


if __name__ == "__main__":
    main()
