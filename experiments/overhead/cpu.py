"""CPU per traced rollout, over all of an optimizer's processes."""

import sys
from functools import partial
from statistics import median

from experiments.overhead import trial
from experiments.overhead.meter import metered
from experiments.overhead.trial import NAMES
from experiments.plots import bars
from experiments.results import Ledger, Row, publish, table


def whole_run(optimizer: str, rollouts: int, seed: int, latency: float, python: str = sys.executable) -> Row:
    """A cold start to the last trace written, on a task where the search never runs out of proposals."""
    with trial.prepared(optimizer, "endless", seed, rollouts, latency, python=python) as run:
        used = metered(run.command, run.folder, run.env)
        return used | {"rollouts": run.rollouts(), "traces": run.traces()}


def marginal_ms(small: Row, large: Row) -> float:
    return float(1000 * (large["cpu"] - small["cpu"]) / (large["rollouts"] - small["rollouts"]))


def main() -> None:
    parser = trial.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 300], help="the two budgets, in rollouts")
    parser.add_argument("--latency", type=float, default=0.02, help="seconds per model call")
    given = parser.parse_args()
    ledger = Ledger("overhead-cpu")
    pairs: dict[str, list[list[Row]]] = {optimizer: [] for optimizer in given.optimizers}
    for seed in range(given.seeds):
        for optimizer, found in pairs.items():
            settings = [(size, seed, given.latency) for size in sorted(given.sizes)]
            keys = [trial.key(optimizer, given.label, *each) for each in settings]
            found.append(
                [
                    ledger.measure(k, partial(whole_run, optimizer, *s))
                    for k, s in zip(keys, settings, strict=True)
                ]
            )
    lines, marginal, total = [], {}, {}
    for optimizer, found in pairs.items():
        slopes = [marginal_ms(small, large) for small, large in found]
        marginal[optimizer] = median(slopes)
        total[optimizer] = median(1000 * large["cpu"] / large["rollouts"] for _, large in found)
        counts = [sum(large[count] for _, large in found) for count in ("rollouts", "traces")]
        spread = f"{marginal[optimizer]:.0f} ({min(slopes):.0f} to {max(slopes):.0f})"
        lines.append([NAMES[optimizer], spread, f"{total[optimizer]:.0f}", *counts])
    header = ["Optimizer", "Marginal ms (range)", "Total ms, start included", "Rollouts", "Traces stored"]
    text = table(header, lines)
    if "ours" in pairs and (peers := pairs.keys() - {"ours"}):
        slope, whole = (each["ours"] / min(each[peer] for peer in peers) for each in (marginal, total))
        text += f"\nOurs over the best peer: {slope:.2f} × marginal, {whole:.2f} × total.\n"
    plot = bars("overhead-cpu", "Marginal ms of CPU per rollout", {NAMES[o]: v for o, v in marginal.items()})
    metrics = {f"{o}_marginal_ms": v for o, v in marginal.items()} | {
        f"{o}_total_ms": v for o, v in total.items()
    }
    publish("overhead-cpu", text, metrics, [plot])


if __name__ == "__main__":
    main()
