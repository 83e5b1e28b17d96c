"""Short answers to 301 of the Natural Questions, with people's verdicts on them and a large model's.

The files are those in data/ of github.com/ehsk/OpenQA-eval (MIT), labelled for arXiv 2305.06984.
"""

import csv
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_VERDICTS = {"Yes": True, "No": False}


@dataclass(frozen=True)
class Answer:
    question: str
    references: tuple[str, ...]
    text: str
    by_people: bool
    by_model: bool | None
    """GPT-4's stored verdict. None for the few answers that have none."""


def read(folder: Path) -> list[Answer]:
    lines = (folder / "NQ301_text-davinci-003_zeroshot.jsonl").read_text("utf-8").splitlines()
    references = {row["question"]: tuple(row["answer"]) for row in map(json.loads, lines)}
    by_model = _verdicts(folder / "NQ301_gpt-4.tsv")
    return [
        Answer(question, references[question], text, bool(good), by_model.get((question, text)))
        for (question, text), good in _verdicts(folder / "NQ301_human.tsv").items()
    ]


def by_question(answers: Iterable[Answer]) -> dict[str, list[Answer]]:
    found: dict[str, list[Answer]] = {}
    for answer in answers:
        found.setdefault(answer.question, []).append(answer)
    return found


def _verdicts(path: Path) -> dict[tuple[str, str], bool | None]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {(row["Question"], row["Model answer"]): _VERDICTS.get(row["Acceptable?"]) for row in rows}
