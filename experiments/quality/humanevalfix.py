"""The harness's effect: one model on the same HumanEvalFix tasks, rung by rung, graded by hidden tests."""

import json
import random
import textwrap
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from experiments.plots import bars
from experiments.quality.fixer import ATTEMPTS
from experiments.quality.study import SPENT, Study, data_file, finished, paired, parser, spent
from experiments.quality.visible import visible_tests
from experiments.results import Ledger, Row, publish, share, table, wilson

RUNGS = {
    "pasted": "File pasted into one prompt",
    "pasted-retried": "Pasted, best of 4",
    "repair": "repair.py, best of 4",
    "loop": "The tool loop",
}
RETRIED = ("pasted-retried", "repair")
REPORTED_TASKS = 40
TASKS_IN_A_TURN = 4


def task_id(record: Row) -> str:
    return str(record["task_id"]).replace("/", "-")


def task(record: Row, rung: str) -> Row:
    visible = Ledger("visible-tests").measure(record["task_id"], partial(visible_tests, record))
    files = {
        "solution.py": record["prompt"].lstrip() + record["buggy_solution"],
        "test_solution.py": visible["text"],
    }
    check = textwrap.indent(record["test"].strip(), "    ")
    hidden = f"from solution import *\n\n\ndef test_solution():\n{check}\n"
    return {
        "id": task_id(record),
        "input": record["entry_point"],
        "files": files,
        "hidden": {"test_hidden.py": hidden},
        "rung": rung,
    }


def repair_task(record: Row) -> Row:
    """As many attempts as the other rungs have, and none at single lines."""
    return task(record, "repair") | {
        "arm": "repair",
        "choices": {"most_attempts": ATTEMPTS, "lines_shown": 0},
    }


def report(name: str, arms: Mapping[str, Mapping[str, Row]]) -> None:
    lines, rates, intervals = [], {}, {}
    for rung, rows in arms.items():
        fixed = sum(row["score"] == 1 for row in rows.values())
        control = "pasted-retried" if rung in RETRIED else "pasted"
        gain = paired(arms[control], rows) if control in arms and control != rung else ""
        lines.append([RUNGS[rung], share(fixed, len(rows)), gain, *spent(rows)])
        rates[rung] = 100 * fixed / len(rows)
        low, high = wilson(fixed, len(rows))
        intervals[RUNGS[rung]] = 100 * low, 100 * high
    header = ["Rung", f"Fixed, of {len(rows)}", "Over pasted, with as many attempts", *SPENT]
    plot = bars(name, "Bugs fixed, %", {RUNGS[rung]: rate for rung, rate in rates.items()}, intervals)
    publish(name, table(header, lines), rates, [plot])


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--tasks", type=int, default=REPORTED_TASKS)
    flags.add_argument("--rungs", nargs="+", choices=RUNGS, default=list(RUNGS))
    flags.add_argument("--development", action="store_true", help="other bugs than the reported ones")
    flags.add_argument("--report", action="store_true", help="call no model, and report what is finished")
    given = flags.parse_args()
    lines = data_file(given.data, "humanevalfix/humanevalpack.jsonl").read_text().splitlines()
    records = [json.loads(line) for line in lines if line.strip()]
    random.Random(given.seed).shuffle(records)
    if given.development:
        records.reverse()
    name = "humanevalfix-development" if given.development else "humanevalfix"
    study = Study(name, Path(__file__).with_name("fixer.py").read_text(), given)
    repairing = Study.of_repair(f"{name}-repair", given)
    chosen = records[: given.tasks]
    ids = list(map(task_id, chosen))
    plain = [rung for rung in given.rungs if rung != "repair"]
    for start in () if given.report else range(0, len(chosen), TASKS_IN_A_TURN):
        turn = chosen[start : start + TASKS_IN_A_TURN]
        study.measure({rung: [task(record, rung) for record in turn] for rung in plain})
        if "repair" in given.rungs:
            repairing.measure({"repair": list(map(repair_task, turn))})
    arms = {rung: study.rows(rung, ids) for rung in plain}
    arms["repair"] = repairing.rows("repair", ids)
    report(study.name, finished({rung: arms[rung] for rung in RUNGS if rung in given.rungs}, ids))


if __name__ == "__main__":
    main()
