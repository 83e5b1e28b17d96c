"""The optimizer's effect on ten easily confused intents of Banking77, beside worked examples alone."""

import argparse
import csv
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from experiments.plots import bars
from experiments.quality.study import Study, data_file, paired, parser
from experiments.results import Row, publish, share, table
from optimizer.engine.journal.events import Result

INTENTS = """card_arrival card_delivery_estimate pending_top_up top_up_failed top_up_reverted pending_transfer
    transfer_timing balance_not_updated_after_bank_transfer transfer_not_received_by_recipient
    failed_transfer""".split()  # noqa: SIM905
PROMPT = (
    f"Classify the bank customer's message as one of these intents: {', '.join(INTENTS)}. "
    "Reply with the intent only."
)
PROGRAM = """\
from optimizer import llm, optimize
from optimizer_metrics import exact as metric

system = optimize({prompt!r})
examples = optimize([], examples={examples})
goal = "Name the intent of a bank customer's message."
tasks = "tasks.jsonl"


def main(task):
    return llm(task.input, system=system, examples=examples, temperature=0, max_tokens=16).strip(" .")
"""
ARMS = {"start": "The starting prompt", "examples": "With worked examples", "ours": "optimize run"}
VALIDATION = 100


def messages(folder: Path, split: str, seed: int) -> list[Row]:
    with data_file(folder, f"banking77/{split}.csv").open(newline="", encoding="utf-8") as file:
        tasks = [
            {"id": f"{split}-{number}", "input": row["text"].strip(), "expected": row["category"]}
            for number, row in enumerate(csv.DictReader(file))
            if row["category"] in INTENTS
        ]
    random.Random(seed).shuffle(tasks)
    return tasks


def load_splits(given: argparse.Namespace) -> dict[str, list[Row]]:
    """Validation is cut from the data set's training split."""
    known, test = (messages(given.data, split, given.seed) for split in ("train", "test"))
    cut = min(VALIDATION, len(known) // 3)
    return {"train": known[cut:], "val": known[:cut], "test": test[: given.test]}


def worked_examples(train: Sequence[Row], seed: int) -> list[Row]:
    """Two of each intent."""
    examples = [
        {"input": task["input"], "output": intent}
        for intent in INTENTS
        for task in [task for task in train if task["expected"] == intent][:2]
    ]
    random.Random(seed).shuffle(examples)
    return examples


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


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--rollouts", type=int, default=600, help="for the search")
    flags.add_argument("--test", type=int, default=400, help="how many test tasks")
    flags.add_argument("--minimize", type=int, default=0, help="rollouts for cutting the winner's tokens")
    given = flags.parse_args()
    splits = load_splits(given)
    test = splits["test"]
    examples = worked_examples(splits["train"], given.seed)
    study = Study("banking77", PROGRAM.format(prompt=PROMPT, examples=len(examples)), given)

    arms = {"examples": study.score("examples", test, {"examples": examples})}
    # Before the starting prompt, which the final test scores too.
    runs = _runs(study, splits, given)
    arms["ours"], tokens = study.contend(splits, given.rollouts, "start")
    arms["start"] = study.score("start", test)

    lines = [
        [
            title,
            share(sum(row["score"] == 1 for row in arms[arm].values()), len(test)),
            paired(arms["start"], arms[arm]) if arm != "start" else "",
        ]
        for arm, title in ARMS.items()
    ]
    text = table(["Prompt", f"Right, of {len(test)}", "Over the start, points"], lines)
    lead = paired(arms["examples"], arms["ours"])
    text += f"\nOurs over the worked examples: {lead} points, after {tokens:,} tokens of search.\n"
    text += "\n" + _verdicts(runs)
    rates = {arm: 100 * fmean(row["score"] for row in arms[arm].values()) for arm in ARMS}
    plot = bars(study.name, "Right on the test split, %", {ARMS[arm]: rate for arm, rate in rates.items()})
    publish(study.name, text, rates, [plot])


if __name__ == "__main__":
    main()
