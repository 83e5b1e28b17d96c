"""Where the marks of the report's charts go. The page's template draws them.

Plots are laid out in percent of their box, so that they fit any width and their text keeps its size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from optimizer.engine.journal.events import Proposed, Validated

MOST_STEPS = 5
"""Of an axis. No more labels fit on a phone."""
LEAST_REACH = 0.05
"""How far an interval's scale goes on each side of its threshold."""
Point = tuple[float, float]


@dataclass(frozen=True)
class Plot:
    points: dict[int, Point]
    """By candidate."""
    best: list[tuple[Point, Point]]
    """The segments of a staircase through the best candidates."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def curve(scores: Sequence[Validated]) -> Plot:
    """Each candidate's last score against the rollouts before its first, with the best so far."""
    entered = {score.candidate: float(score.rollouts) for score in reversed(scores)}
    points = {score.candidate: (entered[score.candidate], score.score) for score in scores}
    leaders: list[int] = []
    for id in (score.candidate for score in scores if score.best):
        if id in leaders:  # It has won its place back, so those since were never better.
            del leaders[leaders.index(id) :]
        leaders.append(id)
    since = accumulate((entered[id] for id in leaders), max)
    best = [(x, points[id][1]) for x, id in zip(since, leaders, strict=True)]
    return _plot(points, best, "{:,.0f}".format, least_end=MOST_STEPS)


def costs(scores: Sequence[Validated], label: Callable[[float], str]) -> Plot:
    """Score against cost, with the best score that each cost buys."""
    points = {score.candidate: (score.cost, score.score) for score in scores if score.cost is not None}
    whole = [points[score.candidate] for score in scores if score.candidate in points and not score.dropped]
    front: list[Point] = []
    for cost, score in sorted(whole):
        if not front or score > front[-1][1]:
            front.append((cost, score))
    return _plot(points, front, label)


def _plot(
    points: Mapping[int, Point], best: Sequence[Point], label: Callable[[float], str], least_end: float = 0
) -> Plot:
    most = max((x for x, _ in points.values()), default=0)
    ticks = _ticks(max(most, least_end) or MOST_STEPS)

    def place(x: float, score: float) -> Point:
        return round(100 * x / ticks[-1], 2), round(100 * (1 - score), 2)

    ends = [x for x, _ in best[1:]] + [most]
    corners = [place(at, score) for (x, score), end in zip(best, ends, strict=False) for at in (x, end)]
    return Plot(
        {id: place(*point) for id, point in points.items()},
        list(pairwise(corners)),
        [(place(tick, 0)[0], label(tick)) for tick in ticks],
        [(100 - tick, str(tick)) for tick in range(0, 101, 25)],
    )


def _ticks(most: float) -> list[float]:
    """Round numbers from 0 to `most` or just beyond."""
    unit = 10.0 ** math.floor(math.log10(most / MOST_STEPS))
    step = next(unit * times for times in (1, 2, 5, 10, 20) if most / (unit * times) <= MOST_STEPS)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def positions(low: float, mean: float, high: float, threshold: float) -> dict[str, float]:
    """An interval along a line, on a scale that always shows the threshold."""
    least = min(low, threshold - LEAST_REACH)
    most = max(high, threshold + LEAST_REACH)
    values = {"threshold": threshold, "low": low, "mean": mean, "high": high}
    return {name: round(100 * (value - least) / (most - least), 2) for name, value in values.items()}


@dataclass(frozen=True)
class Tree:
    places: dict[int, tuple[int, int]]
    edges: list[tuple[str, bool]]
    """An SVG path from each parent to its child, and whether that is a merge's second parent."""
    width: int
    height: int


def tree(candidates: Mapping[int, Proposed]) -> Tree:
    """Generations run left to right. A first child keeps its parent's row, and others start new ones."""
    children: dict[int | None, list[int]] = defaultdict(list)
    depths: dict[int, int] = {}
    for id, candidate in sorted(candidates.items()):
        parents = [parent for parent in candidate.parents if parent in depths]
        children[parents[0] if parents else None].append(id)
        depths[id] = max((depths[parent] + 1 for parent in parents), default=0)
    places = {}
    row = 0
    pending = children[None][::-1]
    while pending:
        id = pending.pop()
        places[id] = (44 + 124 * depths[id], 18 + 36 * row)
        pending += children[id][::-1]
        row += not children[id]
    edges = []
    for id, (x, y) in places.items():
        for index, parent in enumerate(parent for parent in candidates[id].parents if parent in places):
            a, b = places[parent]
            edges.append((f"M{a + 40} {b}C{a + 68} {b} {a + 56} {y} {a + 84} {y}H{x - 40}", index > 0))
    return Tree(places, edges, 90 + 124 * max(depths.values(), default=0), 36 * row)
