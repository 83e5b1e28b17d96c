"""Our time and memory when a run has ten times the rollouts."""

import argparse
from functools import partial

from experiments.overhead import trial
from experiments.overhead.cpu import whole_run
from experiments.plots import bars
from experiments.results import Ledger, publish, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[1000, 10000], help="the two budgets")
    parser.add_argument("--label", default="", help="measure afresh under this name")
    given = parser.parse_args()
    ledger = Ledger("overhead-scale")
    small, large = rows = [
        ledger.measure(trial.key("ours", given.label, size), partial(whole_run, "ours", size, 0, 0))
        for size in sorted(given.sizes)
    ]
    columns = {
        "rollouts": "Rollouts",
        "traces": "Traces stored",
        "seconds": "Seconds",
        "cpu": "CPU seconds",
        "megabytes": "Engine's peak MB",
    }
    ratios = {name: large[name] / small[name] for name in columns}
    lines = [[f"{row[name]:.0f}" for name in columns] for row in rows]
    text = table(list(columns.values()), [*lines, [f"{each:.2f} ×" for each in ratios.values()]])
    plot = bars("overhead-scale", "Large run over small run", {columns[n]: v for n, v in ratios.items()})
    publish("overhead-scale", text, ratios, [plot])


if __name__ == "__main__":
    main()
