"""The optimizer's effect on ten easily confused intents of Banking77, beside DSPy's optimizers."""

import csv
import random
from pathlib import Path

from experiments.quality.contest import Contest, hold, load_splits, parser
from experiments.quality.study import data_file
from experiments.results import Row

INTENTS = """card_arrival card_delivery_estimate pending_top_up top_up_failed top_up_reverted pending_transfer
    transfer_timing balance_not_updated_after_bank_transfer transfer_not_received_by_recipient
    failed_transfer""".split()  # noqa: SIM905
PROMPT = (
    f"Classify the bank customer's message as one of these intents: {', '.join(INTENTS)}. "
    "Reply with the intent only."
)


def messages(folder: Path, split: str, seed: int) -> list[Row]:
    with data_file(folder, f"banking77/{split}.csv").open(newline="", encoding="utf-8") as file:
        tasks = [
            {"id": f"{split}-{number}", "input": row["text"].strip(), "expected": row["category"]}
            for number, row in enumerate(csv.DictReader(file))
            if row["category"] in INTENTS
        ]
    random.Random(seed).shuffle(tasks)
    return tasks


def main() -> None:
    given = parser(__doc__).parse_args()
    splits = load_splits(messages, given)
    examples = [
        {"input": task["input"], "output": intent}
        for intent in INTENTS
        for task in [each for each in splits["train"] if each["expected"] == intent][:2]
    ]
    random.Random(given.seed).shuffle(examples)
    goal = "Name the intent of a bank customer's message."
    hold(Contest("banking77", PROMPT, goal, "exact", 16, splits, examples), given)


if __name__ == "__main__":
    main()
