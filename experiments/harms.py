"""How often a winner that breaks something is `improved`, and how often a harmless one is `mixed`."""

import argparse
from functools import cache, partial
from statistics import fmean

from experiments.quick import MemoryJournal, without_threads
from experiments.results import Ledger, Row, publish, share, table
from optimizer import Task
from optimizer.core.values import Values
from optimizer.engine.verdict.groups import Grouping, find_groups
from tests.simulation import Guarded, Simulated, labelled, lifted, rules, simulate, tasks

LABELLED, PLAIN = labelled(500, 20), tasks(500)
DECLARED = tasks(167, 166, 167)
GAIN = lifted(0.5, 0.8)


def losing_a_label(values: Values, task: Task) -> float:
    return (lifted(0.9, 0.1) if task.expected == "label 0" else GAIN)(values, task)


def gaining_on_seven_labels(values: Values, task: Task) -> float:
    """On the others both sides toss coins of their own, which is where a false harm is likeliest."""
    return lifted(0.1, 0.95)(values, task) if int(task.expected.split()[1]) < 7 else 0.5


def on_a_fifth(values: Values, task: Task) -> float:
    return float(bool(rules(values)) and task.metadata["kind"] < 2)


def unseen_by_the_search(values: Values, task: Task) -> float:
    return on_a_fifth(values, task) * (task.split == "test")


SETTINGS: dict[str, tuple[Simulated, list[Task]]] = {
    "Loses one label of 20, from 90% to 10%": (Simulated(losing_a_label), LABELLED),
    "Fails a gate on a fifth of the tasks": (Guarded(lifted(0.3, 0.9), unsafe=on_a_fifth), PLAIN),
    "The same, on test tasks alone": (Guarded(lifted(0.3, 0.9), unsafe=unseen_by_the_search), DECLARED),
    "Harmless: gains on 7 labels, and is equal on 13": (Simulated(gaining_on_seven_labels), LABELLED),
}


@cache
def grouping(name: str) -> Grouping:
    return find_groups(SETTINGS[name][1])


def one_run(name: str, seed: int) -> Row:
    world, given = SETTINGS[name]
    world.prompts.clear()
    with without_threads:
        result = simulate(world, given, journal=MemoryJournal(), grouping=grouping(name), seed=seed)
    slices, parts = [row.tasks for row in result.slices], [row.tasks for row in result.parts]
    return {
        "verdict": result.verdict,
        "for_the_gain": result.gain.tasks if result.gain else 0,
        "pairs": max([sum(slices), *parts]),
        "gain_confirmed": bool(result.gain and result.gain.low > 0),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs, ledger, lines = parser.parse_args().runs, Ledger("harms"), []
    metrics: dict[str, float] = {}
    for number, name in enumerate(SETTINGS):
        rows = [ledger.measure(f"{name}/{seed}", partial(one_run, name, seed)) for seed in range(runs)]
        improved, mixed = (sum(row["verdict"] == word for row in rows) for word in ("improved", "mixed"))
        confirmed = sum(row["gain_confirmed"] for row in rows)
        added = fmean([row["pairs"] - row["for_the_gain"] for row in rows if row["gain_confirmed"]] or [0])
        lines.append(
            [name, f"{confirmed / runs:.1%}", share(improved, runs), share(mixed, runs), f"{added:.1f}"]
        )
        metrics |= {f"improved_{number}": improved / runs, f"mixed_{number}": mixed / runs}
    header = [f"The winner, {runs} runs each", "Gain confirmed", "`improved`", "`mixed`", "Pairs added"]
    publish("harms", table(header, lines), metrics)


if __name__ == "__main__":
    main()
