"""How much less evidence tasks are because those that read alike also fare alike, as paraphrases do.

This is Kish's design effect, 1 + k * r, without knowing the clusters. r is Moran's correlation between a
task's difference and those of its k nearest neighbours by TF-IDF. Unrelated tasks give about 1.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from optimizer.core.values import Task
from optimizer.engine.verdict.groups import label

NEIGHBOURS = 6
FEWEST_SHARED = 2
"""Tasks with one word in common share a topic, not a question."""
LEAST_WEIGHT = 0.25
"""For each task: that of one neighbour at a cosine of 0.5. Among tasks less alike, a correlation is mostly
chance, and counts for less."""
MOST_WORDINGS, FEWEST_QUESTIONS = 20, 8
"""An answer may mark one question in several wordings if few tasks have it, and it is one of many."""
SAME_ANSWER = 0.3
"""The cosine that such an answer stands for. Three neighbours of that kind have the least weight."""
BLOCK = 256
"""Tasks whose similarities to all others are in memory at once."""


def questions_by_answer(tasks: Collection[Task]) -> dict[str, int]:
    """A number for each task that shares a rare answer. Nothing else shows a paraphrase in other words."""
    answers = {task.id: label(task) for task in tasks if task.expected is not None}
    counts = Counter(answers.values())
    numbers = {
        answer: at for at, (answer, count) in enumerate(counts.items(), 1) if 1 < count <= MOST_WORDINGS
    }
    if len(counts) < FEWEST_QUESTIONS:
        return {}
    return {task: numbers[answer] for task, answer in answers.items() if answer in numbers}


def design_effect(
    words: Sequence[frozenset[str]], differences: Sequence[float], questions: Sequence[int] = ()
) -> float:
    """How many of these tasks count as one.

    Each has its words, the challenger's lead on it, and a number from `questions_by_answer` or else 0.
    """
    import numpy as np

    count = len(words)
    counts = Counter(word for own in words for word in own)
    rarity = {word: math.log(count / tasks) for word, tasks in sorted(counts.items()) if tasks < count}
    residuals = np.array(differences) - np.mean(differences)
    asked = np.array(questions or [0] * count)
    has_neighbours = asked.any() or any(counts[word] > 1 for word in rarity)
    if not has_neighbours or np.allclose(residuals, 0):
        return 1.0
    vectors = _vectors(words, rarity)
    marks = vectors.sign()
    most = min(NEIGHBOURS, count - 1)
    products = weight = 0.0
    for start in range(0, count, BLOCK):
        similar = (vectors[start : start + BLOCK] @ vectors.T).toarray()
        similar *= (marks[start : start + BLOCK] @ marks.T).toarray() >= FEWEST_SHARED
        same_answer = (asked[start : start + BLOCK, None] == asked) & (asked > 0)
        similar = np.maximum(similar, SAME_ANSWER * same_answer)
        np.fill_diagonal(similar[:, start:], 0)
        nearest = np.argpartition(-similar, most - 1)[:, :most]
        # Squared, since the farther of the neighbours are mostly strangers, who would dilute the correlation.
        weights = np.take_along_axis(similar, nearest, 1) ** 2
        products += residuals[start : start + BLOCK] @ (weights * residuals[nearest]).sum(axis=1)
        weight += weights.sum()
    by_chance = -weight / (count - 1)
    covariance = float(products / np.mean(residuals**2) - by_chance)
    correlation = covariance / max(float(weight), LEAST_WEIGHT * count)
    return 1 + most * min(1.0, max(0.0, correlation))


def _vectors(words: Sequence[frozenset[str]], rarity: dict[str, float]) -> Any:
    """A row of unit length for each task."""
    from scipy.sparse import lil_array

    columns = {word: at for at, word in enumerate(rarity)}
    vectors = lil_array((len(words), len(columns)))
    for row, own in enumerate(words):
        known = sorted(own & columns.keys())
        length = math.hypot(*(rarity[word] for word in known))
        vectors[row, [columns[word] for word in known]] = [rarity[word] / length for word in known]
    return vectors.tocsr()
