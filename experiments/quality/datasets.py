"""SNIPS slot filling and Banking77's 77 intents, as tasks, with a starting prompt and a metric for each."""

import csv
import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optimizer_metrics
from experiments.quality.study import data_file
from experiments.results import Row
from optimizer import Rollout, Score, Task
from optimizer.engine.verdict.groups import find_groups

SNIPS_INTENTS = (
    "AddToPlaylist",
    "BookRestaurant",
    "GetWeather",
    "PlayMusic",
    "RateBook",
    "SearchCreativeWork",
    "SearchScreeningEvent",
)


@dataclass(frozen=True)
class Dataset:
    title: str
    prompt: str
    """It lists the intents and slots, or the labels, and says no more."""
    goal: str
    metric: str
    """An expression over `optimizer_metrics`."""
    max_tokens: int
    train: list[Row]
    test: list[Row]
    """The publisher's own two splits, whole."""

    def grade(self, task: Row, output: Any) -> Score:
        metric = eval(self.metric, dict(vars(optimizer_metrics)))
        score: Score = metric(Task(task["input"], task["expected"], id=task["id"]), Rollout(output))
        return score

    def draw(
        self, labelled: int, test: int, seed: int, *, development: bool = False
    ) -> tuple[list[Row], list[Row]]:
        """That many labelled tasks and test tasks, of which no two are wordings of one another.

        For `development` both come from the publisher's training split, so the reported test stays unseen.
        """
        known, fresh = (random.Random(seed).sample(rows, len(rows)) for rows in (self.train, self.test))
        if development:
            known, fresh = known[: len(known) // 2], known[len(known) // 2 :]
        held = _distinct(fresh[: 2 * test])[:test]
        return _distinct([*held, *known[: 2 * labelled]], after=len(held))[:labelled], held


def _distinct(rows: Sequence[Row], after: int = 0) -> list[Row]:
    """The first of each group, as a run would group them, from that position on."""
    tasks = [Task(row["input"], row["expected"], id=row["id"]) for row in rows]
    leaders = {group[0].id for group in find_groups(tasks).groups}
    return [row for row in rows[after:] if row["id"] in leaders]


def snips(folder: Path) -> Dataset:
    """An answer is one flat object: the intent, and the words that fill each slot."""
    train, test = (list(_requests(folder, split)) for split in ("train", "validate"))
    slots: dict[str, set[str]] = {intent: set() for intent in SNIPS_INTENTS}
    for task in train:
        slots[task["expected"]["intent"]] |= task["expected"].keys() - {"intent"}
    listed = "\n".join(f"{intent}: {', '.join(sorted(names))}" for intent, names in slots.items())
    prompt = (
        'Reply with one JSON object that has the request\'s "intent", and a key for each slot that the '
        f"request fills, with the words that fill it. These are the intents and their slots:\n{listed}"
    )
    goal = "Give the intent of a spoken request, and the words that fill its slots."
    return Dataset("SNIPS", prompt, goal, "json_fields(strict=True)", 96, train, test)


def _requests(folder: Path, split: str) -> Iterator[Row]:
    for intent in SNIPS_INTENTS:
        text = data_file(folder, f"snips/{split}_{intent}.json").read_text("utf-8")
        for number, request in enumerate(json.loads(text)[intent]):
            expected = {"intent": intent}
            for piece in request["data"]:
                if slot := piece.get("entity"):  # A slot may come in two pieces.
                    expected[slot] = f"{expected.get(slot, '')} {piece['text'].strip()}".strip()
            said = " ".join("".join(piece["text"] for piece in request["data"]).split())
            yield {"id": f"{split}-{intent}-{number}", "input": said, "expected": expected}


def banking77(folder: Path) -> Dataset:
    train, test = (list(_messages(folder, split)) for split in ("train", "test"))
    labels = ", ".join(sorted({task["expected"] for task in train}))
    prompt = f"Classify the bank customer's message as one of these intents: {labels}. "
    prompt += "Reply with the intent only."
    goal = "Name the intent of a bank customer's message."
    return Dataset("Banking77", prompt, goal, "exact", 24, train, test)


def _messages(folder: Path, split: str) -> Iterator[Row]:
    with data_file(folder, f"banking77/{split}.csv").open(newline="", encoding="utf-8") as file:
        for number, row in enumerate(csv.DictReader(file)):
            yield {"id": f"{split}-{number}", "input": row["text"].strip(), "expected": row["category"]}


DATASETS: dict[str, Callable[[Path], Dataset]] = {"snips": snips, "banking77": banking77}
