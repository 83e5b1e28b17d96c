"""What the quality experiments share: their flags, and runs and scores that survive an interruption."""

import argparse
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from experiments.results import Ledger, Row
from optimizer import api
from optimizer.core.values import Step
from optimizer.engine.journal.events import Event, Gain, Result, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.program.targets import read_program
from optimizer.engine.verdict.interval import gain
from optimizer.harness.history import clip

SPENT = {"Tokens sent": "input_tokens", "Tokens written": "output_tokens", "Seconds": "seconds"}
LONGEST_STEP = 2000
"""Characters of a reply or a tool's result that the ledger keeps."""


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--data", type=Path, required=True, help="the folder that holds the data set's folder")
    made.add_argument("--model", default="local")
    made.add_argument("--reflection-model")
    made.add_argument("--seed", type=int, default=0)
    return made


def data_file(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / Path(name).name):
        if path.is_file():
            return path
    raise SystemExit(f"{folder / name} does not exist. docs/results.md says where to get it.")


def lead(before: Mapping[str, Row], after: Mapping[str, Row]) -> Gain:
    """Over the tasks of `after`, with the product's own interval."""
    return gain({task: [(before[task]["score"], row["score"])] for task, row in after.items()}, "held_out")


def paired(before: Mapping[str, Row], after: Mapping[str, Row]) -> str:
    found = lead(before, after)
    return f"{100 * found.mean:+.1f} ({100 * found.low:+.1f} to {100 * found.high:+.1f})"


def finished(arms: Mapping[str, Mapping[str, Row]], ids: Sequence[str]) -> dict[str, dict[str, Row]]:
    """The arms' rows for the first of `ids`, as far as every arm has got."""
    done = list(takewhile(lambda id: all(id in rows for rows in arms.values()), ids))
    if not done:
        raise SystemExit(f"No task has been scored yet in all of: {', '.join(arms)}.")
    return {arm: {id: rows[id] for id in done} for arm, rows in arms.items()}


def spent(rows: Mapping[str, Row]) -> list[str]:
    """A task's mean for each of `SPENT`."""
    return [f"{fmean(row[key] for row in rows.values()):,.0f}" for key in SPENT.values()]


def _brief(step: Step) -> Row:
    """Enough to tell afterwards why a task was missed."""
    output = step.output.get("content") if step.kind == "model" and step.output else step.output
    said = clip(str(step.error or output), LONGEST_STEP)
    return {"kind": step.kind, "name": step.name, "said": said, "seconds": step.ended - step.started}


class Study:
    """One experiment on one pair of models and one seed. A task is a row of a JSONL task file."""

    def __init__(
        self, name: str, program: str, given: argparse.Namespace, imports: Sequence[str] = ()
    ) -> None:
        """`imports` are the files of this repository that the program's text imports."""
        self._imports = imports
        self.model, self.reflector = given.model, given.reflection_model or given.model
        self.seed, self._program = given.seed, program
        self.name = re.sub(r"[^A-Za-z0-9]+", "-", f"{name}-{self.model}-{self.reflector}-{self.seed}")
        self.ledger = Ledger(self.name)
        self.home = Home(self.ledger.path.with_suffix("") / "home")
        """Its own, since stored runs decide which tasks a new one may hold out."""

    @classmethod
    def of_repair(cls, name: str, given: argparse.Namespace) -> "Study":
        return cls(name, Path(__file__).with_name("repairer.py").read_text(), given, ["programs/repair.py"])

    def optimize(self, labelled: Sequence[Row], test: Sequence[Row], rollouts: int, **options: Any) -> Result:
        """A run with that many rollouts of search. It has no controls, since an experiment scores its own."""
        run_id = f"search-{rollouts}"
        if self.home.has(run_id):
            result: Result = api.resume(run_id, home=self.home.path)  # A finished run only gives its result.
            return result
        if "move_to" not in options:
            test = test[: 3 * rollouts // 4]  # A run would give the search the rollouts of a larger test.
        program = self._write(run_id, [*labelled, *(task | {"split": "test"} for task in test)], {})
        options |= {"model": self.model, "reflection_model": self.reflector, "seed": self.seed}
        options |= {"max_rollouts": rollouts + 2 * len(test), "no_controls": True}
        return api.run(program, dry_run=False, run_id=run_id, home=self.home.path, **options)

    def searched(self, result: Result) -> int:
        with self.home.open(result.run_id) as journal:
            return sum(rollout.phase != "test" for rollout in journal.all(RolledOut, steps=False))

    def score_best(self, result: Result, test: Sequence[Row]) -> dict[str, Row]:
        """The search's best on all test tasks, whatever the verdict. The final test has paid for some.

        What that test has of the starting prompts is kept too, as the arm "start".
        """
        with self.home.open(result.run_id) as journal:
            for each in journal.all(RolledOut):
                if each.phase == "test":
                    self.keep(f"{result.run_id if each.candidate else 'start'}/{each.task}", each)
        best = result.challenger or result.winner
        return self.score(result.run_id if best.candidate else "start", test, best.values)

    def score(
        self, arm: str, tasks: Sequence[Row], values: Mapping[str, Any] = {}, program: str | None = None
    ) -> dict[str, Row]:
        """Each task's rollout, with the targets set to `values`. `program` replaces the study's own."""
        self.measure({arm: tasks}, values, program)
        return self.rows(arm, [task["id"] for task in tasks])

    def measure(
        self, arms: Mapping[str, Sequence[Row]], values: Mapping[str, Any] = {}, program: str | None = None
    ) -> None:
        """Score what the ledger lacks. The arms take turns, so that an interruption leaves whole pairs."""

        def keep(event: Event) -> None:
            if isinstance(event, RolledOut):
                self.keep(event.task, event)

        keyed = [[task | {"id": f"{arm}/{task['id']}"} for task in tasks] for arm, tasks in arms.items()]
        turns = zip(*keyed, strict=True)
        if missing := [task for turn in turns for task in turn if task["id"] not in self.ledger.rows]:
            path = self._write("scoring", missing, values, program)
            api.evaluate(path, model=self.model, seed=self.seed, home=self.home.path, on_event=keep)

    def rows(self, arm: str, ids: Sequence[str]) -> dict[str, Row]:
        """Those of an arm's tasks that have been scored."""
        return {id: self.ledger.rows[f"{arm}/{id}"] for id in ids if f"{arm}/{id}" in self.ledger.rows}

    def keep(self, key: str, rollout: RolledOut) -> None:
        outcome = rollout.outcome
        row: Row = {"score": outcome.score, "feedback": outcome.feedback, "output": outcome.output}
        row["seconds"] = rollout.ended - rollout.started
        row["steps"] = [_brief(step) for step in outcome.steps if step.kind in ("model", "tool")]
        self.ledger.measure(key, lambda: row | asdict(rollout.usage))

    def _write(
        self, purpose: str, tasks: Sequence[Row], values: Mapping[str, Any], text: str | None = None
    ) -> Path:
        folder = self.ledger.path.with_suffix("") / purpose
        shutil.rmtree(folder, ignore_errors=True)  # Another arm may have left a pool there.
        folder.mkdir(parents=True)
        (folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
        for name in self._imports:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(Path(__file__).parents[2] / name, folder / name)
        (folder / "pyproject.toml").touch()  # The project ends here, even if the home lies in a clone.
        (program := folder / "program.py").write_text(text or self._program)
        for name, content in read_program(program).patch(dict(values)).items():
            (folder / name).write_bytes(content)
        return program
