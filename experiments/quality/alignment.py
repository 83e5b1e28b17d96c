"""How often a judge agrees with people on short answers, before and after `optimize align`.

Each answer is to a question of its own, so the labels and the answers that are reported share none.
"""

import argparse
import random
import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from experiments import openqa
from experiments.openqa import Answer
from experiments.quality.study import Study, paired, parser
from experiments.results import Row, publish, share, table
from optimizer import api
from optimizer.core.work import work_of
from optimizer.engine.journal.events import Result
from optimizer.engine.journal.home import Home
from optimizer.engine.labels.store import Item, Label, Labels
from optimizer.engine.program.targets.judges import EXAMPLES, MOST_EXAMPLES, RUBRIC

START = "The output answers the question correctly. The reference lists answers that are known to be right."
PROGRAM = f"""\
from optimizer import llm
from optimizer_metrics import judge

metric = judge({START!r}, binary=True)


def main(task):
    return llm(task.input)
"""
"""The user's program, which is aligned."""
JUDGE = f"""\
from optimizer import optimize
from optimizer_metrics.alignment import agrees as metric, verdict
from optimizer_metrics.judging import Judge

rubric = optimize({START!r}, name={RUBRIC!r})
examples = optimize([], examples={MOST_EXAMPLES}, name={EXAMPLES!r})
tasks = "tasks.jsonl"


def main(task):
    return verdict(Judge(rubric, examples, binary=True), task)
"""
"""Its judge alone, which is scored."""
ARMS = {
    "match": "No model: the answer holds a reference",
    "before": "The judge before",
    "random": f"With {MOST_EXAMPLES} random examples",
    "after": "The best of optimize align",
}


def draw(answers: Sequence[Answer], labels: int, test: int, seed: int) -> tuple[list[Answer], list[Answer]]:
    rng = random.Random(seed)
    one_each = [rng.choice(found) for found in openqa.by_question(answers).values()]
    rng.shuffle(one_each)
    if labels + test > len(one_each):
        raise SystemExit(f"There are {len(one_each)} questions. Lower --labels or --test.")
    return one_each[:labels], one_each[-test:]


def _item(answer: Answer) -> Item:
    return Item(answer.question, answer.text, " / ".join(answer.references))


def _task(answer: Answer) -> Row:
    item = _item(answer)
    work = work_of(item.input, item.expected, (), item.output)
    return {"id": item.id, "input": work, "expected": "yes" if answer.by_people else "no"}


def _matched(answer: Answer) -> Row:
    """As short answers are usually matched: without case, punctuation and articles."""

    def words(text: str) -> str:
        kept = [word for word in re.findall(r"\w+", text.casefold()) if word not in ("a", "an", "the")]
        return f" {' '.join(kept)} "

    holds = any(words(reference) in words(answer.text) for reference in answer.references)
    return {"score": float(holds == answer.by_people), "output": "yes" if holds else "no"}


def _aligned(study: Study, labelled: Sequence[Answer], rollouts: int) -> Result:
    """In a project and a home of its own, so that the run finds no other labels."""
    project = study.ledger.path.with_suffix("") / f"align-{rollouts}"
    home = Home(project / ".optimize")
    if home.has("align"):
        resumed: Result = api.resume("align", home=home.path)
        return resumed
    project.mkdir(parents=True, exist_ok=True)
    (project / "pyproject.toml").touch()
    (program := project / "answers.py").write_text(PROGRAM)
    Labels(home).add(Label(_item(answer), answer.by_people, program=program.name) for answer in labelled)
    models: dict[str, Any] = {"judge_model": study.model, "reflection_model": study.reflector}
    return api.align(
        program,
        home=home.path,
        run_id="align",
        max_rollouts=rollouts,
        seed=study.seed,
        no_controls=True,
        **models,
    )


def _report(arms: Mapping[str, Mapping[str, Row]], result: Result | None) -> str:
    lines = [
        [
            ARMS[arm],
            share(sum(row["score"] == 1 for row in rows.values()), len(rows)),
            f"{fmean(row['output'] == 'yes' for row in rows.values()):.0%}",
            paired(arms["before"], rows) if arm != "before" else "",
        ]
        for arm, rows in arms.items()
    ]
    text = table(["Judge", "Agrees with people", "Says good", "Over the judge before, points"], lines)
    if result:
        leads = [
            f"{paired(arms[arm], arms['after'])} over {name}"
            for arm, name in (("random", "random examples"), ("match", "the match"))
        ]
        gain = result.gain
        own = f"{gain.mean:+.0%} ({gain.low:+.0%} to {gain.high:+.0%}) on {gain.tasks}" if gain else "no test"
        text += f"\nThe aligned judge, in points: {', and '.join(leads)}.\n"
        text += f"The run's own verdict, after {result.usage.rollouts} rollouts: {result.verdict}, {own}.\n"
    return text


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--labels", type=int, default=100, help="for aligning")
    flags.add_argument("--test", type=int, default=200, help="answers to other questions")
    flags.add_argument("--rollouts", type=int, default=200, help="for the run, with its own final test")
    flags.add_argument("--controls-only", action="store_true", help="only the rows that need no search")
    given: argparse.Namespace = flags.parse_args()
    labelled, held = draw(openqa.read(given.data / "openqa"), given.labels, given.test, given.seed)
    study = Study(f"alignment-{given.labels}", JUDGE, given)
    test = list(map(_task, held))
    examples = [{"input": task["input"], "output": task["expected"]} for task in map(_task, labelled)]

    # One arm at a time, so that the model reads each arm's rubric and examples once.
    arms = {
        "match": {task["id"]: _matched(answer) for task, answer in zip(test, held, strict=True)},
        "before": study.score("before", test),
        "random": study.score("random", test, {EXAMPLES: examples[:MOST_EXAMPLES]}),
    }
    result = None if given.controls_only else _aligned(study, labelled, given.rollouts)
    if result:
        best = result.challenger or result.winner
        arms["after"] = study.score(
            f"after-{given.rollouts}" if best.candidate else "before", test, best.values
        )
    text = _report(arms, result)
    text += (
        f"People found {fmean(answer.by_people for answer in held):.0%} of the {len(held)} answers good.\n"
    )
    rates = {arm: 100 * fmean(row["score"] for row in rows.values()) for arm, rows in arms.items()}
    publish(study.name, text, rates)


if __name__ == "__main__":
    main()
