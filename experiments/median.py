"""The README's example on a real model, seed by seed: verdicts, time, memory and the winning prompts."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import psutil

from experiments.results import Ledger, Row, publish, table
from optimizer import api
from optimizer.engine.journal.events import Event, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.program.targets import read_program
from optimizer.engine.verdict.interval import gain
from programs import median

PROGRAMS = Path(__file__).parents[1] / "programs"
OTHER_TASKS = str(PROGRAMS / "other_bug.jsonl")
OTHER_GOAL = "Fix the bug in leap.py using TDD."
FEWEST_REPEATS = 6
"""Of the control, where a run had no final test to match."""


def one_run(run_id: str, flags: list[str]) -> Row:
    """Memory is the peak over all of the run's processes, with shared pages counted once."""
    home = Home()
    command = (
        ["resume", run_id]
        if home.has(run_id)
        else ["run", str(PROGRAMS / "median.py"), "--run-id", run_id, *flags]
    )
    began, peak = time.monotonic(), 0
    process = psutil.Popen([sys.executable, "-m", "optimizer", *command, "--json"], stdout=subprocess.PIPE)
    while True:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in [process, *process.children(True)]))
        with suppress(subprocess.TimeoutExpired):
            printed = process.communicate(timeout=5)[0]
            break
    if process.returncode:
        raise SystemExit(process.returncode)
    with home.open(run_id) as journal:
        final = [each for each in journal.all(RolledOut) if each.phase == "test"]
    final.sort(key=lambda each: each.occurrence)
    return {
        "result": json.loads(printed),
        "baseline": [each.outcome.score for each in final if each.candidate == 0],
        "challenger": [each.outcome.score for each in final if each.candidate != 0],
        "minutes": None if command[0] == "resume" else (time.monotonic() - began) / 60,
        "gigabytes": peak / 1e9,
    }


def goal_alone(goal: str, repeats: int, seed: int, **options: Any) -> Row:
    """The control: no search, but the goal itself as the request."""
    rollouts: list[Event] = []
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(PROGRAMS, Path(folder, "programs"))
        for name, content in read_program(copy / "median.py").patch({"request": goal}).items():
            (copy / name).write_bytes(content)
        api.evaluate(copy / "median.py", repeats=repeats, seed=seed, on_event=rollouts.append, **options)
    return {"scores": [event.outcome.score for event in rollouts if isinstance(event, RolledOut)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--other-bug", action="store_true", help="the same program on another bug and goal")
    parser.add_argument("--model", default="local")
    parser.add_argument("--reflection-model")
    parser.add_argument("--report", action="store_true", help="call no model, and report what is finished")
    given = parser.parse_args()
    name, reflector = "other-bug" if given.other_bug else "median", given.reflection_model or given.model
    goal = OTHER_GOAL if given.other_bug else median.goal
    tasks = OTHER_TASKS if given.other_bug else None
    flags = ["--model", given.model, "--reflection-model", reflector]
    flags += ["--tasks", tasks, "--goal", goal] if tasks else []
    label = "".join(each if each.isalnum() else "-" for each in f"{name}-{given.model}-{reflector}")[:90]
    ledger = Ledger(name)
    run_ids = [f"{label}-{seed}" for seed in range(given.seeds)]
    if given.report:
        run_ids = list(takewhile(ledger.rows.__contains__, run_ids))
    runs = [
        ledger.measure(run_id, partial(one_run, run_id, [*flags, "--seed", str(seed)]))
        for seed, run_id in enumerate(run_ids)
    ]
    rows: list[Row] = []
    for seed, (run_id, row) in enumerate(zip(run_ids, runs, strict=True)):
        repeats = len(row["challenger"]) or FEWEST_REPEATS
        control = partial(goal_alone, goal, repeats, seed, model=given.model, tasks=tasks)
        key = f"{run_id}-goal"
        is_skipped = given.report and key not in ledger.rows
        rows.append(row | {"goal": [] if is_skipped else ledger.measure(key, control)["scores"]})
    if not rows:
        raise SystemExit("No seed is finished yet.")
    report(name, rows)


def report(name: str, rows: list[Row]) -> None:
    header = [
        "Seed",
        "Verdict",
        "Baseline passes",
        "Goal alone passes",
        "Winner passes",
        "Gain, points",
        "Rollouts",
        "Tokens written",
        "Minutes",
        "GB",
    ]
    text = table(header, [_line(seed, row) for seed, row in enumerate(rows)])
    metrics: dict[str, float] = {}
    for side, label in (("baseline", "the baseline"), ("goal", "the goal alone")):
        tested = {str(seed): row for seed, row in enumerate(rows) if row["challenger"] and row[side]}
        if not tested:
            continue
        pairs = {seed: list(zip(row[side], row["challenger"], strict=True)) for seed, row in tested.items()}
        pooled = gain(pairs, "repeats")
        count = sum(map(len, pairs.values()))
        text += f"\nThe winners over {label}: {_points(vars(pooled))} points in {count} pairs.\n"
        metrics |= {f"over_{side}": pooled.mean, f"over_{side}_low": pooled.low}
    for seed, row in enumerate(rows):
        result = row["result"]
        for target, value in result["winner"]["values"].items():
            if value != result["baseline"]["values"][target]:
                text += f"\nSeed {seed}, `{target}`:\n\n```text\n{value}\n```\n"
    publish(name, text, metrics)


def _line(seed: int, row: Row) -> list[object]:
    result = row["result"]
    sides = (row[side] for side in ("baseline", "goal", "challenger"))
    passes = [f"{scores.count(1)} of {len(scores)}" if scores else "not run" for scores in sides]
    minutes = "resumed" if row["minutes"] is None else f"{row['minutes']:.1f}"
    found = _points(result["gain"]) if result["gain"] else "no test"
    return [
        seed,
        result["verdict"],
        *passes,
        found,
        result["usage"]["rollouts"],
        f"{result['usage']['output_tokens']:,}",
        minutes,
        f"{row['gigabytes']:.1f}",
    ]


def _points(found: Row) -> str:
    return f"{found['mean'] * 100:+.0f} ({found['low'] * 100:+.0f} to {found['high'] * 100:+.0f})"


if __name__ == "__main__":
    main()
