"""What racing saves: rollouts until the search's best truly reaches a score, with and without it."""

import argparse
import math
import tempfile
from contextlib import suppress
from functools import partial
from statistics import fmean, median
from unittest.mock import patch

from experiments.results import Ledger, Row, mean_interval, publish, table
from optimizer.core.errors import Stopped
from optimizer.engine.journal.events import Event, Proposed, Validated
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.search.strategies import race
from optimizer.engine.verdict.splits import FIRST_HEAT
from tests.simulation import PROMPT, Simulated, new_journal, noisy, simulate, tasks

TASKS = tasks(100, 100, 100)
SCORES = (0.5, 0.6)
CAP = 4000
"""A run that has not reached a score by then counts as having needed all of it."""


def one_run(racing: bool, seed: int) -> Row:
    """The rollouts to each score. A candidate's score is its true pass rate on the test tasks."""
    world = Simulated(noisy, errors=0.3)
    reached: dict[float, int] = {}

    def watch(event: Event) -> None:
        if isinstance(event, Validated) and event.best:
            best = journal.get(Proposed, str(event.candidate))
            assert best is not None
            true_score = fmean(noisy(best.values, task) for task in TASKS if task.split == "test")
            for score in SCORES:
                if true_score >= score:
                    reached.setdefault(score, world.rollouts)
            if len(reached) == len(SCORES):
                raise Stopped

    with tempfile.TemporaryDirectory() as folder, new_journal(Home(folder), [PROMPT], Options()) as journal:
        journal.listeners.append(watch)
        # A first heat of all the tasks is full validation.
        with suppress(Stopped), patch.object(race, "FIRST_HEAT", FIRST_HEAT if racing else len(TASKS)):
            simulate(world, TASKS, journal=journal, max_rollouts=CAP, seed=seed)
    return {str(score): reached.get(score, CAP) for score in SCORES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    ledger = Ledger("racing-to-score")
    runs = {
        racing: [ledger.measure(f"{racing}/{seed}", partial(one_run, racing, seed)) for seed in seeds]
        for racing in (True, False)
    }
    lines = []
    metrics = {}
    for score in SCORES:
        raced = [row[str(score)] for row in runs[True]]
        full = [row[str(score)] for row in runs[False]]
        logs = [math.log(one / other) for one, other in zip(raced, full, strict=True)]
        ratio, low, high = map(math.exp, mean_interval(logs))
        missed = f"{raced.count(CAP)}, {full.count(CAP)}"
        medians = [f"{median(rollouts):.0f}" for rollouts in (raced, full)]
        lines.append([f"{score:.0%}", *medians, f"{ratio:.2f} ({low:.2f} to {high:.2f})", missed])
        metrics[f"ratio_to_{score}"] = ratio
    header = ["True score", "Racing", "Full validation", "Ratio", "Runs that never got there"]
    publish("racing", table(header, lines), metrics)


if __name__ == "__main__":
    main()
