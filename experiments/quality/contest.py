"""One prompt, optimized by us and by DSPy's optimizers on the same splits, then scored on the whole test."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from experiments.plots import bars
from experiments.quality import study as studies
from experiments.quality.study import Study, paired
from experiments.results import Row, publish, share, table
from optimizer import Rollout, Score, Task
from optimizer.engine.journal.events import Result

ARMS = {
    "start": "The starting prompt",
    "examples": "With worked examples",
    "ours": "optimize run",
    "dspy": "The starting prompt, in DSPy",
    "gepa": "dspy.GEPA",
    "mipro": "dspy.MIPROv2",
}
VALIDATION = 100
PROGRAM = """\
from optimizer import llm, optimize
from optimizer_metrics import {metric} as metric

system = optimize({prompt!r})
examples = optimize([], examples={examples})
goal = {goal!r}
tasks = "tasks.jsonl"


def main(task):
    return llm(task.input, system=system, examples=examples, temperature=0, max_tokens={tokens}).strip(" .")
"""


@dataclass(frozen=True)
class Contest:
    name: str
    prompt: str
    goal: str
    metric: str
    """Its name in `optimizer_metrics`. The peers get the same scores and feedback."""
    tokens: int
    splits: Mapping[str, Sequence[Row]] = field(repr=False)
    examples: Sequence[Row] = field(repr=False)
    """Training tasks with their answers, for the arm that only shows examples."""
    reasoning: bool = False

    def grade(self, expected: str, output: str) -> Score:
        import optimizer_metrics

        metric: Callable[[Task, Rollout], Score] = getattr(optimizer_metrics, self.metric)
        return metric(task := Task("", expected), Rollout(output=output.strip(" ."), dir=task.dir))


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = studies.parser(description)
    flags.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    flags.add_argument("--rollouts", type=int, default=600, help="for each optimizer's search")
    flags.add_argument("--test", type=int, default=400, help="how many test tasks")
    flags.add_argument("--minimize", type=int, default=0, help="rollouts for cutting our winner's tokens")
    return flags


def load_splits(
    read: Callable[[Path, str, int], list[Row]], given: argparse.Namespace
) -> dict[str, list[Row]]:
    """Validation is cut from the data set's training split."""
    known, test = (read(given.data, split, given.seed) for split in ("train", "test"))
    cut = min(VALIDATION, len(known) // 3)
    return {"train": known[cut:], "val": known[:cut], "test": test}


def _runs(study: Study, splits: Mapping[str, Sequence[Row]], given: argparse.Namespace) -> dict[str, Result]:
    tasks = [task | {"split": split} for split, part in splits.items() for task in part]
    final_test = 2 * len(splits["test"])
    default = study.optimize(tasks, given.rollouts + final_test)
    if not given.minimize:
        return {"The default": default}
    cheaper = study.optimize(tasks, given.minimize + final_test, default.winner.values, minimize="tokens")
    return {"The default": default, "--minimize tokens": cheaper}


def _verdicts(runs: Mapping[str, Result]) -> str:
    lines = []
    for name, result in runs.items():
        gain, saving = result.gain, result.saving
        gained = f"{gain.mean:+.1%} ({gain.low:+.1%} to {gain.high:+.1%})" if gain else ""
        saved = f"{saving.mean:.0%} ({saving.low:.0%} to {saving.high:.0%})" if saving else ""
        lines.append([name, result.verdict, gain.tasks if gain else 0, gained, saved, result.usage.rollouts])
    return table(["Run", "Verdict", "Test pairs", "Gain", "Tokens saved", "Rollouts"], lines)


def hold(contest: Contest, given: argparse.Namespace) -> None:
    program = PROGRAM.format(**vars(contest) | {"examples": len(contest.examples)})
    study, test = Study(contest.name, program, given), contest.splits["test"][: given.test]
    arms: dict[str, Mapping[str, Row]] = {}
    spent: dict[str, int] = {}
    if "examples" in given.arms:
        arms["examples"] = study.score("examples", test, {"examples": list(contest.examples)})
    # Before the starting prompt, which its final test scores too.
    runs: dict[str, Result] = {}
    if "ours" in given.arms:
        splits = {**contest.splits, "test": test}
        runs = _runs(study, splits, given)
        arms["ours"], spent["ours"], _ = study.contend(splits, given.rollouts, "start")
    arms["start"] = study.score("start", test)
    for peer in (each for each in ("dspy", "gepa", "mipro") if each in given.arms):
        from experiments.quality import peers

        arms[peer], spent[peer] = peers.compete(peer, contest, study, test, given.rollouts)
    rates = {arm: 100 * fmean(row["score"] for row in arms[arm].values()) for arm in ARMS if arm in arms}
    lines = [
        [
            ARMS[arm],
            share(sum(row["score"] == 1 for row in arms[arm].values()), len(test)),
            paired(arms["start"], arms[arm]) if arm != "start" else "",
            f"{spent[arm]:,}" if spent.get(arm) else "",
        ]
        for arm in rates
    ]
    text = table(["Prompt", f"Right, of {len(test)}", "Over the start, points", "Tokens of search"], lines)
    if {"ours", "examples"} <= arms.keys():
        text += f"\nOurs over the worked examples: {paired(arms['examples'], arms['ours'])} points.\n"
    if runs:
        text += "\n" + _verdicts(runs)
    plot = bars(study.name, "Right on the test split, %", {ARMS[arm]: rate for arm, rate in rates.items()})
    publish(study.name, text, rates, [plot])
