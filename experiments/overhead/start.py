"""Seconds from starting an optimizer's process to its first model call, with tracking on."""

import sys
import time
from functools import partial
from statistics import median

from experiments.overhead import trial
from experiments.overhead.trial import NAMES
from experiments.plots import bars
from experiments.results import Ledger, Row, publish, table


def first_call(optimizer: str, python: str = sys.executable) -> Row:
    with trial.prepared(optimizer, "additive", 0, 300, 0.2, python=python) as run:
        began = time.time()
        with run.started() as process:
            while not run.rollouts():
                if not trial.alive(process):
                    raise run.failure()
                time.sleep(0.1)
        return {"seconds": next(at for at, role in run.server.calls() if role == "draft") - began}


def main() -> None:
    parser = trial.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    ledger = Ledger("overhead-start")
    times: dict[str, list[float]] = {optimizer: [] for optimizer in given.optimizers}
    for repeat in range(given.repeats):
        for optimizer, found in times.items():
            key = trial.key(optimizer, given.label, repeat)
            found.append(ledger.measure(key, partial(first_call, optimizer))["seconds"])
    medians = {optimizer: median(found) for optimizer, found in times.items()}
    lines = [
        [NAMES[o], f"{medians[o]:.2f}", f"{min(each):.2f} to {max(each):.2f}"] for o, each in times.items()
    ]
    text = table(["Optimizer", "Median seconds", f"Range of {given.repeats}"], lines)
    if "ours" in times and (peers := times.keys() - {"ours"}):
        text += f"\nOurs over the fastest peer: {medians['ours'] / min(medians[p] for p in peers):.2f} ×.\n"
    plot = bars(
        "overhead-start", "Seconds to the first model call", {NAMES[o]: v for o, v in medians.items()}
    )
    publish("overhead-start", text, medians, [plot])


if __name__ == "__main__":
    main()
