"""How often the verdict is `cheaper`, for a model that costs half as much and is as good, or is worse."""

import argparse
import random
from functools import partial
from statistics import fmean

from experiments.results import Ledger, Row, publish, share, table
from optimizer import Task
from optimizer.core.values import Usage, Values
from optimizer.engine.scoring.evaluator import Sides
from tests.simulation import Simulated, simulate, tasks

TASKS = tasks(40, 40, 500)
BASELINE = 0.8
# Name: the shares of the tasks that only the baseline gets right, and that only the cheaper model does.
SETTINGS = {
    "Equal; disagrees on 10%": (0.05, 0.05),
    "Worse by the margin; disagrees on 10%": (0.075, 0.025),
    "Worse by the margin; never better": (0.05, 0.0),
}


def model(seed: int, easiest: float, hardest: float, dollars: float) -> Simulated:
    """It gets right the tasks whose difficulty is in that range, whatever the prompt."""
    rng = random.Random(f"{seed} {dollars}")

    def rate(values: Values, task: Task) -> float:
        return float(easiest <= random.Random(f"{seed} {task.id}").random() < hardest)

    return Simulated(rate, usage=lambda values: Usage(1, 10, 2, cost=dollars * rng.lognormvariate(0, 0.5)))


def one_run(lost: float, won: float, seed: int) -> Row:
    world = Sides(model(seed, 0, BASELINE, 0.002), model(seed, lost, BASELINE + won, 0.001))
    result = simulate(world, TASKS, move_to="simulated/cheaper", seed=seed)
    return {"verdict": result.verdict, "pairs": result.gain.tasks if result.gain else 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, ledger, lines, metrics = parser.parse_args().runs, Ledger("cheaper"), [], {}
    for number, (name, (lost, won)) in enumerate(SETTINGS.items()):
        rows = [ledger.measure(f"{name}/{seed}", partial(one_run, lost, won, seed)) for seed in range(runs)]
        cheaper = sum(row["verdict"] == "cheaper" for row in rows)
        pairs = [row["pairs"] for row in rows if row["pairs"]]
        lines.append([name, share(cheaper, runs), len(pairs), f"{fmean(pairs or [0]):.0f}"])
        metrics[f"cheaper_{number}"] = cheaper / runs
    header = [f"The cheaper model, {runs} runs each", "`cheaper`", "Final tests", "Mean pairs"]
    publish("cheaper", table(header, lines), metrics)


if __name__ == "__main__":
    main()
