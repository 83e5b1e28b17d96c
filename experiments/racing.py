"""What racing saves: the rollouts to a test score, beside the same search with full validation."""

import argparse
from functools import partial
from statistics import fmean

from experiments.results import Ledger, Row, points, publish, table
from experiments.simulation import Simulated, noisy, simulate, tasks

TASKS = tasks(100, 100, 100)
TEST = 200
FULL_SEARCH = 1200
ARMS = [
    ("Full validation", False, 1.0),
    ("Full validation, stopped early", False, 0.6),
    ("Racing", True, 0.55),
]


def one_run(racing: bool, search: int, seed: int) -> Row:
    """The winner's score is its true pass rate on the test tasks, which a simulation knows exactly."""
    world = Simulated(noisy, errors=0.3)
    result = simulate(world, TASKS, racing=racing, max_rollouts=search + TEST, seed=seed)
    score = fmean(noisy(result.winner.values, task) for task in TASKS if task.split == "test")
    return {"score": score, "rollouts": result.usage.rollouts - (TEST if result.gain else 0)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds, ledger = range(parser.parse_args().seeds), Ledger("racing")
    arms = [
        [
            ledger.measure(f"{racing}/{part}/{seed}", partial(one_run, racing, int(FULL_SEARCH * part), seed))
            for seed in seeds
        ]
        for _, racing, part in ARMS
    ]
    lines, metrics, full = [], dict[str, float](), fmean(row["rollouts"] for row in arms[0])
    for number, ((name, _, _), rows) in enumerate(zip(ARMS, arms, strict=True)):
        rollouts, score = fmean(row["rollouts"] for row in rows), fmean(row["score"] for row in rows)
        differences = [row["score"] - first["score"] for row, first in zip(rows, arms[0], strict=True)]
        lines.append(
            [
                name,
                f"{rollouts:.0f}",
                f"{rollouts / full:.0%}",
                f"{score:.1%}",
                points(differences) if number else "",
            ]
        )
        metrics |= {f"rollouts_{number}": rollouts, f"score_{number}": score}
    header = ["Search", "Rollouts", "Share", "Test score", "Against the first row, points"]
    publish("racing", table(header, lines), metrics)


if __name__ == "__main__":
    main()
