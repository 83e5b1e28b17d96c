"""This working tree beside a git revision: CPU for one more rollout, and the time to the first model call.

python -m experiments.overhead.revision 6dadf15
"""

import argparse
import sys
from statistics import median

from experiments.environments import revision_python
from experiments.overhead.cpu import marginal_ms, whole_run
from experiments.overhead.start import first_call
from experiments.results import publish, ratio, table

LATENCY = 0.02


def rollout_cpu(python: str, sizes: list[int], seed: int) -> float:
    small, large = (whole_run("ours", size, seed, LATENCY, python) for size in sizes)
    return marginal_ms(small, large)


def start_ms(python: str) -> float:
    return 1000 * float(first_call("ours", python)["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--seeds", type=int, default=3, help="pairs of measurements of CPU")
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 300], help="the two budgets, in rollouts")
    parser.add_argument("--starts", type=int, default=5, help="pairs of measurements of the start")
    given = parser.parse_args()
    now, then = sys.executable, revision_python(given.revision)
    for python in (now, then):  # So that neither pays for compiling its modules.
        first_call("ours", python)
    starts = [(start_ms(now), start_ms(then)) for _ in range(given.starts)]
    cpu = [
        (rollout_cpu(now, given.sizes, seed), rollout_cpu(then, given.sizes, seed))
        for seed in range(given.seeds)
    ]
    lines, metrics = [], {}
    for name, title, pairs in (
        ("cpu", "CPU for one more rollout", cpu),
        ("start", "Time to the first model call", starts),
    ):
        metrics[name], with_interval = ratio(pairs)
        medians = [f"{median(side):.0f} ms" for side in zip(*pairs, strict=True)]
        lines.append([title, len(pairs), *medians, with_interval])
    header = ["Measure", "Pairs", "This tree", given.revision, "Ratio"]
    publish("overhead-revision", table(header, lines), metrics)


if __name__ == "__main__":
    main()
