"""The optimizer's effect on GSM8K's word problems, beside DSPy's optimizers. Meant for a larger model."""

import json
import random
import re
from pathlib import Path

from experiments.quality.contest import Contest, hold, load_splits, parser
from experiments.quality.study import data_file
from experiments.results import Row

PROMPT = "Solve the problem step by step. End with the answer, as one number."
EXAMPLES = 4


def problems(folder: Path, split: str, seed: int) -> list[Row]:
    lines = data_file(folder, f"gsm8k/{split}.jsonl").read_text(encoding="utf-8").strip().split("\n")
    tasks = [
        {
            "id": f"{split}-{number}",
            "input": row["question"],
            "expected": row["answer"].rpartition("####")[2].strip().replace(",", ""),
            "working": re.sub(r"<<.*?>>", "", row["answer"]).replace("####", "Answer:"),
        }
        for number, row in enumerate(map(json.loads, lines))
    ]
    random.Random(seed).shuffle(tasks)
    return tasks


def main() -> None:
    given = parser(__doc__).parse_args()
    splits = load_splits(problems, given)
    examples = [{"input": each["input"], "output": each["working"]} for each in splits["train"][:EXAMPLES]]
    goal = "Solve each word problem, and end with the right number."
    hold(Contest("gsm8k", PROMPT, goal, "numeric", 512, splits, examples, reasoning=True), given)


if __name__ == "__main__":
    main()
