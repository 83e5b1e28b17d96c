"""The harness's effect: one model on the same HumanEvalFix tasks, rung by rung, graded by hidden tests."""

import json
import random
import textwrap
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from experiments.plots import bars
from experiments.quality.study import Study, data_file, paired, parser
from experiments.results import Row, publish, share, table, wilson

RUNGS = {
    "bare": "Bare model",
    "pasted": "File pasted into one prompt",
    "pasted-retried": "Pasted + test loop",
    "json": "Tools, plain JSON calls",
    "small": "Tools, small-model protocol",
    "small-optimized": "Protocol + optimized prompts",
    "loop": "Protocol + test tool",
    "small-retried": "Protocol + test loop",
    "optimized": "Protocol + test loop + optimized prompts",
}
SEARCHED = "small"
"""The rung on which prompts are optimized. Retries would double the cost, and hide what a prompt does."""
HELD_OUT = 40
"""Never shown to the search, however few of them are scored."""


def task(record: Row, rung: str) -> Row:
    def test(body: str) -> str:
        return f"from solution import *\n\n\ndef test_solution():\n{textwrap.indent(body.strip(), '    ')}\n"

    files = {"solution.py": record["prompt"].lstrip() + record["buggy_solution"]}
    if record["example_test"].strip():
        files["test_solution.py"] = test(record["example_test"])
    return {
        "id": record["task_id"].replace("/", "-"),
        "input": record["entry_point"],
        "files": files,
        "hidden": {"test_hidden.py": test(record["test"])},
        "rung": rung,
    }


def report(name: str, arms: Mapping[str, Mapping[str, Row]]) -> None:
    lines, rates, intervals = [], {}, {}
    for rung, rows in arms.items():
        fixed = sum(row["score"] == 1 for row in rows.values())
        gains = [
            paired(arms[each], rows) if each in arms and each != rung else "" for each in ("json", "pasted")
        ]
        tokens, seconds = (fmean(row[each] for row in rows.values()) for each in ("output_tokens", "seconds"))
        lines.append([RUNGS[rung], share(fixed, len(rows)), *gains, f"{tokens:.0f}", f"{seconds:.0f}"])
        rates[rung] = 100 * fixed / len(rows)
        low, high = wilson(fixed, len(rows))
        intervals[RUNGS[rung]] = 100 * low, 100 * high
    header = ["Rung", f"Fixed, of {len(rows)}", "Over JSON calls", "Over pasted", "Tokens written", "Seconds"]
    plot = bars(name, "Bugs fixed, %", {RUNGS[rung]: rate for rung, rate in rates.items()}, intervals)
    publish(name, table(header, lines), rates, [plot])


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--tasks", type=int, choices=range(1, HELD_OUT + 1), metavar="N", default=HELD_OUT)
    flags.add_argument("--rungs", nargs="+", choices=RUNGS, default=list(RUNGS))
    flags.add_argument("--rollouts", type=int, default=200, help="for the search, on the other tasks")
    given = flags.parse_args()
    lines = data_file(given.data, "humanevalfix/humanevalpack.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines if line.strip()]
    random.Random(given.seed).shuffle(records)
    study = Study("humanevalfix", Path(__file__).with_name("fixer.py").read_text(), given)
    arms, chosen = {}, records[: given.tasks]
    # First, because its final test scores the searched rung with both the starting and the new prompts.
    if {"optimized", "small-optimized"} & set(given.rungs):
        others = records[HELD_OUT:]
        cut = len(others) // 3
        parts = {"train": others[cut:], "val": others[:cut], "test": chosen}
        splits = {split: [task(record, SEARCHED) for record in each] for split, each in parts.items()}
        arms["small-optimized"], _, values = study.contend(splits, given.rollouts, SEARCHED)
        if "optimized" in given.rungs:
            top = f"{SEARCHED}-retried"
            arm = f"optimized-{given.rollouts}" if values else top
            arms["optimized"] = study.score(arm, [task(each, top) for each in chosen], values)
    for rung in given.rungs:
        if rung not in arms:
            arms[rung] = study.score(rung, [task(each, rung) for each in chosen])
    report(study.name, {rung: arms[rung] for rung in RUNGS if rung in given.rungs})


if __name__ == "__main__":
    main()
