"""CPU time to read, group and split a file of tasks, and one of ten times as many."""

import argparse
import json
import random
import string
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from statistics import median

from experiments.results import publish, table
from optimizer.engine.options import Options
from optimizer.engine.program.tasks import read_tasks
from optimizer.engine.verdict.groups import find_groups
from optimizer.engine.verdict.splits import plan

WORDS, LABELS = 20_000, 50


def write(path: Path, count: int) -> None:
    """Labelled messages of 6 to 18 words, which follow Zipf's law. One in twenty is a rewording."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(WORDS)]
    weights = list(accumulate(1 / rank for rank in range(1, WORDS + 1)))
    text = answer = ""
    with path.open("w") as file:
        for number in range(count):
            if number % 20 == 19:
                text = f"Hello, {text}"
            else:
                text = " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(6, 18)))
                answer = f"label {rng.randrange(LABELS)}"
            print(json.dumps({"input": text, "expected": answer}), file=file)


def measure(path: Path) -> list[float]:
    times = [time.process_time()]
    tasks = read_tasks(path, Path(), Options()).tasks
    times.append(time.process_time())
    grouping = find_groups(tasks)
    times.append(time.process_time())
    plan(grouping, None, seed=0, repeats=None, local=False)
    return [times[1] - times[0], times[2] - times[1], time.process_time() - times[2]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50_000, help="in the smaller file")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--measure", type=Path, help="time this one file, in this process")
    given = parser.parse_args()
    if given.measure:
        return print(json.dumps(measure(given.measure)))
    seconds: dict[int, list[list[float]]] = {given.tasks: [], 10 * given.tasks: []}
    with tempfile.TemporaryDirectory() as folder:
        for count in seconds:
            write(Path(folder, f"{count}.jsonl"), count)
        for count in [*seconds] * given.repeats:
            command = [sys.executable, "-m", "experiments.task_scale", "--measure", f"{folder}/{count}.jsonl"]
            seconds[count].append(json.loads(subprocess.check_output(command)))
    totals = [median(map(sum, runs)) for runs in seconds.values()]
    lines = [
        [f"{count:,}", *(f"{median(part):.1f}" for part in zip(*runs, strict=True)), f"{total:.1f}"]
        for (count, runs), total in zip(seconds.items(), totals, strict=True)
    ]
    ratio = totals[1] / totals[0]
    text = table(["Tasks", "Reading, s", "Grouping, s", "Splitting, s", "All, s"], lines)
    publish("task-scale", f"{text}\nTen times the tasks take {ratio:.1f} times as long.\n", {"ratio": ratio})


if __name__ == "__main__":
    main()
