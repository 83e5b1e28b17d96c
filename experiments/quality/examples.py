"""Whether the search beats the simple tricks on a real model, and whether a smaller model can take over.

text   The search may rewrite a system prompt and put examples into it. Beside it is gepa.optimize.
pool   It may also fill a pool, from which the program shows the examples nearest to each input.
move   It moves a program with random examples to a smaller model, in less time.

The same command resumes it.
"""

import argparse
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from experiments.plots import bars
from experiments.quality import peer
from experiments.quality.datasets import DATASETS, Dataset
from experiments.quality.study import Study, lead, paired, parser
from experiments.results import Row, publish, table
from optimizer import nearest
from optimizer.engine.journal.events import Result
from optimizer.engine.reports import wording

SMALL = "hf/HuggingFaceTB/SmolLM2-360M-Instruct"
RANDOM, NEAREST = 16, 6
GEPA = peer.Settings(val=8, minibatch=16, parent="epsilon_greedy")
"""The best of 96 settings on the noisy task of experiments.overhead.rollouts."""

PROGRAM = """\
import optimizer_metrics
from optimizer import File, llm, nearest, optimize

{targets}
goal = {data.goal!r}
tasks = "tasks.jsonl"
metric = optimizer_metrics.{data.metric}


def main(task):
    {choosing}
    return llm(task.input, system=system, temperature=0, max_tokens={data.max_tokens}, {settings})
"""
POOL = 'pool = optimize(File("pool.jsonl"), examples={size})\nneighbours = optimize({k}, low=1, high=16)'
NEAR = "near = nearest(pool, task.input, neighbours)"
TITLES = {
    "start": "The starting prompt",
    "random": f"{RANDOM} random examples",
    "copy": "No model: the nearest answer",
    "nearest": f"The {NEAREST} nearest, set by hand",
    "narrowed": f"The {NEAREST} nearest, and only their labels",
    "gepa": "gepa.optimize",
    "ours": "optimize run",
}
Rows = dict[str, Row]
"""An arm's rollout on each test task."""


@dataclass
class Trial:
    given: argparse.Namespace
    data: Dataset
    labelled: list[Row]
    test: list[Row]

    @property
    def examples(self) -> list[Row]:
        return [{"input": task["input"], "output": task["expected"]} for task in self.labelled]

    @property
    def random_examples(self) -> list[Row]:
        return random.Random(self.given.seed).sample(self.examples, min(RANDOM, len(self.labelled) // 2))

    def program(self, targets: str, settings: str = "", choosing: str = "", marker: str = "") -> str:
        system = f"system = optimize({self.data.prompt!r}{marker})"
        targets = f"{system}\n{targets}"
        return PROGRAM.format(data=self.data, targets=targets, settings=settings, choosing=choosing)

    def study(self, program: str) -> Study:
        given = self.given
        name = f"{given.line}-{given.dataset}-{given.labelled}-{given.test}"
        name += f"-{given.move_to}" if given.line == "move" else ""
        study = Study(name + "-development" * given.development, program, given)
        print(f"Its runs are in OPTIMIZE_HOME={study.home.path}", file=sys.stderr)
        return study

    def copies(self) -> Rows:
        pool = self.examples
        outputs = {task["id"]: nearest(pool, task["input"], 1)[0]["output"] for task in self.test}
        return {task["id"]: {"score": self.data.grade(task, outputs[task["id"]]).value} for task in self.test}


def text(trial: Trial) -> None:
    study = trial.study(trial.program("", marker=f", examples={RANDOM}"))
    remarks = []

    def gepa() -> Rows:
        """With several settings, the one that does best on the test, which flatters it."""
        tried = []
        for settings in trial.given.gepa:
            found = peer.search(study, trial.data, trial.labelled, trial.given.rollouts, settings)
            arm = f"gepa-{settings}-{trial.given.rollouts}"
            tried.append(study.score(arm, trial.test, {"system": found["prompt"]}))
            remarks.append(
                f"gepa ({settings}) took {found['rollouts']} rollouts, for {_mean(tried[-1]):.1%}."
            )
        return max(tried, key=_mean)

    arms: dict[str, Callable[[], Rows]] = {
        "random": partial(study.score, "random", trial.test, {"system.examples": trial.random_examples}),
        "copy": trial.copies,
        "gepa": gepa,
    }
    _compare(trial, study, arms, remarks)


def pool(trial: Trial) -> None:
    targets, settings = POOL.format(size=len(trial.labelled), k=NEAREST), "examples=near"
    by_hand: dict[str, dict[str, Any]] = {"nearest": {}}
    if isinstance(trial.labelled[0]["expected"], str):
        targets += "\nnarrow = optimize(True)"
        settings += ', choices=[example["output"] for example in near if narrow]'
        by_hand = {"nearest": {"narrow": False}, "narrowed": {}}
    study = trial.study(trial.program(targets, settings, NEAR))
    fixed = trial.program(f"shown = {trial.random_examples!r}", "examples=shown")
    arms: dict[str, Callable[[], Rows]] = {
        "random": partial(study.score, "random", trial.test, program=fixed),
        "copy": trial.copies,
    }
    for arm, values in by_hand.items():
        arms[arm] = partial(study.score, arm, trial.test, values | {"pool": trial.examples})
    _compare(trial, study, arms, [])


def move(trial: Trial) -> None:
    """The baseline's pool is empty, so it shows the random examples. They are no tasks of the run."""
    shown, given = trial.random_examples, trial.given
    labelled = [
        task for task, example in zip(trial.labelled, trial.examples, strict=True) if example not in shown
    ]
    targets = f"{POOL.format(size=len(labelled), k=NEAREST)}\nshown = {shown!r}"
    study = trial.study(trial.program(targets, "examples=near or shown", NEAR))
    result = study.optimize(labelled, trial.test, given.rollouts, move_to=given.move_to, minimize="time")
    best = result.challenger or result.winner
    figures = {"baseline": result.baseline.score, "moved": best.score}
    figures |= {"time_saved": result.saving.mean if result.saving else None}
    rows = [[given.model, f"{result.baseline.score or 0:.1%}"], [given.move_to, f"{best.score or 0:.1%}"]]
    report = table(["Model", "Score" if result.gain else "Score in the search"], rows)
    report += f"\n{_outcome(study, result)}\n"
    publish(study.name, report, {name: value for name, value in figures.items() if value is not None})


def _compare(
    trial: Trial, study: Study, others: Mapping[str, Callable[[], Rows]], remarks: list[str]
) -> None:
    def ours() -> Rows:
        result = study.optimize(trial.labelled, trial.test, trial.given.rollouts)
        remarks.append(_outcome(study, result))
        return study.score_best(result, trial.test)

    measures: dict[str, Callable[[], Rows]] = {"ours": ours, **others}
    measures["start"] = partial(study.score, "start", trial.test)
    arms = {}
    for arm in filter(measures.__contains__, trial.given.arms):
        print(f"Measuring: {TITLES[arm]}", file=sys.stderr)
        arms[arm] = measures[arm]()
    lines = []
    for arm, rows in arms.items():
        beside = ["", ""]
        if "ours" in arms and arm != "ours":
            beside = [paired(rows, arms["ours"]), "yes" if lead(rows, arms["ours"]).low > 0 else "no"]
        seconds = fmean(row.get("seconds", 0) for row in rows.values())
        lines.append([TITLES[arm], f"{_mean(rows):.1%}", *beside, f"{seconds:.1f}"])
    header = [
        trial.data.title,
        f"Score on {len(trial.test)}",
        "Our lead, points",
        "Confirmed",
        "Seconds a task",
    ]
    scores = {arm: 100 * _mean(rows) for arm, rows in arms.items()}
    plot = bars(
        study.name, "Score on the test tasks, %", {TITLES[arm]: score for arm, score in scores.items()}
    )
    publish(study.name, table(header, lines) + "".join(f"\n{remark}\n" for remark in remarks), scores, [plot])


def _mean(rows: Rows) -> float:
    return fmean(row["score"] for row in rows.values())


def _outcome(study: Study, result: Result) -> str:
    ending = f"`{result.verdict}`" if result.verdict else "with no verdict"
    said = [f"Our run ended {ending}, after {study.searched(result)} rollouts of search."]
    if result.gain:
        said.append(f"Its gain over the start is {wording.spread(result.gain)} on {result.gain.tasks} tasks.")
    if result.saving:
        said.append(wording.saved(result.saving))
    best = result.challenger or result.winner
    changes = [
        f"{name}: {len(value):,} {'characters' if isinstance(value, str) else 'examples'}"
        if isinstance(value, str | list)
        else f"{name}: {value}"
        for name, value in best.values.items()
        if value != result.baseline.values[name]
    ]
    return " ".join([*said, f"It changed {'; '.join(changes) or 'nothing'}."])


LINES = {"text": text, "pool": pool, "move": move}


def main() -> None:
    flags = parser(__doc__)
    flags.formatter_class = argparse.RawDescriptionHelpFormatter
    flags.set_defaults(model=None)
    flags.add_argument("line", choices=LINES)
    flags.add_argument("--dataset", choices=DATASETS, default="snips")
    flags.add_argument("--labelled", type=int, default=700)
    flags.add_argument("--test", type=int, help="how many test tasks; default: 150, or 400 for the move")
    flags.add_argument("--rollouts", type=int, default=300, help="for each search")
    flags.add_argument(
        "--arms", nargs="+", choices=TITLES, default=[*TITLES][1:], help="default: all but start"
    )
    flags.add_argument("--gepa", nargs="+", type=peer.Settings.parse, default=[GEPA], help=f"default: {GEPA}")
    flags.add_argument("--move-to", default=SMALL)
    flags.add_argument("--development", action="store_true", help="other test tasks than the reported ones")
    given = flags.parse_args()
    given.reflection_model = given.reflection_model or given.model or "local"
    given.model = given.model or (SMALL if given.line == "pool" else "local")
    given.test = given.test or (400 if given.line == "move" else 150)
    data = DATASETS[given.dataset](given.data)
    labelled, test = data.draw(given.labelled, given.test, given.seed, development=given.development)
    LINES[given.line](Trial(given, data, labelled, test))


if __name__ == "__main__":
    main()
