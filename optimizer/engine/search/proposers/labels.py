"""Recognises a classification by its training tasks, and finds the tasks that stand best for each label."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from optimizer.core.values import Task
from optimizer.engine.search.proposers.reflection.evidence import LABEL, clip

Labels = Mapping[str, Sequence[Task]]
"""Each label's training tasks, the typical ones first."""

FEWEST_EACH = 2
"""Tasks for each label, on average. With fewer, the answers do not recur."""
COMPARED = 150
RANKED = 12
"""Of each label's tasks, how many are compared with one another, and how many are put in order."""
COMPARED_IN_ALL = 4500
COMPARED_LENGTH = 600


def by_label(train: Sequence[Task]) -> dict[str, list[Task]]:
    """Empty unless the expected answers are short names, which recur."""
    groups: dict[str, list[Task]] = {}
    for task in train:
        label = task.expected
        if not _is_name(label) or not task.input or task.files:
            return {}
        groups.setdefault(label, []).append(task)
    return groups if 2 <= len(groups) <= len(train) / FEWEST_EACH else {}


def find_labels(train: Sequence[Task]) -> Labels:
    groups = by_label(train)
    compared = min(COMPARED, max(RANKED, COMPARED_IN_ALL // (len(groups) or 1)))
    words = {task.id: _words(task) for tasks in groups.values() for task in tasks[:compared]}
    counts = Counter(word for task_words in words.values() for word in task_words)
    rarity = {word: math.log(len(words) / count) for word, count in counts.items()}
    labels = {}
    for label, tasks in sorted(groups.items()):
        first = _covering([_unit(words[task.id], rarity) for task in tasks[:compared]])
        rest = [at for at in range(len(tasks)) if at not in first]
        labels[label] = [tasks[at] for at in first + rest]
    return labels


def telling_words(labels: Labels) -> dict[str, list[str]]:
    """The words of each label's tasks, first those that are common there and rare under the other labels."""
    counts = {
        name: Counter(word for task in tasks[:COMPARED] for word in _words(task))
        for name, tasks in labels.items()
    }
    everywhere = Counter(word for own in counts.values() for word in own.elements())
    return {
        name: sorted(filter(str.isalpha, own), key=lambda word: -(own[word] ** 2) / everywhere[word])
        for name, own in counts.items()
    }


def _is_name(answer: object) -> bool:
    return isinstance(answer, str) and len(answer) <= LABEL and bool(re.search(r"[^\W\d]", answer))


def _words(task: Task) -> list[str]:
    return sorted(set(re.findall(r"[\w']+", clip(task.input, COMPARED_LENGTH).casefold())))


def _unit(words: Sequence[str], rarity: Mapping[str, float]) -> dict[str, float]:
    length = math.hypot(*(rarity[word] for word in words)) or 1
    return {word: rarity[word] / length for word in words}


def _likeness(one: Mapping[str, float], other: Mapping[str, float]) -> int:
    """In whole thousandths, so that a resume on another machine breaks ties the same way."""
    return round(1000 * sum(weight * other.get(word, 0) for word, weight in one.items()))


def _covering(vectors: Sequence[Mapping[str, float]]) -> list[int]:
    """Positions of vectors. Each next one is the most like those that no earlier one resembles."""
    likeness = [[_likeness(one, other) for other in vectors] for one in vectors]
    covered = [0] * len(vectors)
    chosen: list[int] = []
    for _ in range(min(RANKED, len(vectors))):
        gains = {at: sum(map(max, covered, row)) for at, row in enumerate(likeness) if at not in chosen}
        chosen.append(max(gains, key=gains.__getitem__))
        covered = list(map(max, covered, likeness[chosen[-1]]))
    return chosen
