"""How much less evidence tasks are because those that read alike also fare alike, as paraphrases do.

This is Kish's design effect, 1 + k * r, without knowing the clusters. r is Moran's correlation between a
task's difference and those of its k nearest neighbours by TF-IDF. Unrelated tasks give about 1.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

NEIGHBOURS = 6
FEWEST_SHARED = 2
"""Tasks with one word in common share a topic, not a question."""
LEAST_WEIGHT = 0.25
"""For each task: that of one neighbour at a cosine of 0.5. Among tasks less alike, a correlation is mostly
chance, and counts for less."""
BLOCK = 256
"""Tasks whose similarities to all others are in memory at once."""


def design_effect(words: Sequence[frozenset[str]], differences: Sequence[float]) -> float:
    """How many of these tasks count as one. Each has its words and the challenger's lead on it."""
    import numpy as np

    count = len(words)
    counts = Counter(word for own in words for word in own)
    rarity = {word: math.log(count / tasks) for word, tasks in sorted(counts.items()) if tasks < count}
    residuals = np.array(differences) - np.mean(differences)
    if not any(counts[word] > 1 for word in rarity) or np.allclose(residuals, 0):
        return 1.0
    vectors = _vectors(words, rarity)
    marks = vectors.sign()
    most = min(NEIGHBOURS, count - 1)
    products = weight = 0.0
    for start in range(0, count, BLOCK):
        similar = (vectors[start : start + BLOCK] @ vectors.T).toarray()
        similar *= (marks[start : start + BLOCK] @ marks.T).toarray() >= FEWEST_SHARED
        np.fill_diagonal(similar[:, start:], 0)
        nearest = np.argpartition(-similar, most - 1)[:, :most]
        # Squared, since the farther of the neighbours are mostly strangers, who would dilute the correlation.
        weights = np.take_along_axis(similar, nearest, 1) ** 2
        products += residuals[start : start + BLOCK] @ (weights * residuals[nearest]).sum(axis=1)
        weight += weights.sum()
    by_chance = -weight / (count - 1)
    correlation = float(products / np.mean(residuals**2) - by_chance) / max(
        float(weight), LEAST_WEIGHT * count
    )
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
