"""The default: change the best while that gains, and when it stalls, make a detour.

A detour grows a short line from another candidate, and merges its texts into the best. It escapes what no
rewrite of the best would undo, such as an early sentence that helped then and holds it back now.

Of the gepa library it uses only the draw from the Pareto front. The library's own loop, which `stock` runs,
validates every winning child on every task, and so takes many more rollouts.
"""

import random
from collections import defaultdict
from itertools import cycle
from statistics import fmean

from optimizer.core.values import Values
from optimizer.engine.scoring.evaluator import Candidate, Case
from optimizer.engine.search.proposers.rewrite import Rewrite
from optimizer.engine.search.search import Search
from optimizer.engine.search.turns import Attempt

STALL = 2
"""Lost turns of each move since the last clear gain, before a detour."""
DETOUR_STEPS = 2
MOST_SWAPS = 3
"""Merges that take a single text from a detour."""
STARTS = ("origin", "origin", "front")
"""Where detours start, in turn."""


def evolve(search: Search) -> None:
    race = search.race
    origin = race.origin
    rng = random.Random(search.evaluator.seed)
    starts = cycle(STARTS)
    stalled = 0
    while not search.over():
        stuck = stalled >= STALL * len(search.moves) and race.best is not origin
        if search.rewrite and stuck and not race.minimizing():
            others = [candidate for candidate, kept in race.kept.items() if kept]
            start = origin if next(starts) == "origin" else from_front(others, race.best, rng) or origin
            _detour(search, search.rewrite, start)
            stalled = 0
        else:
            attempt = search.turn()
            if attempt.gained:
                stalled = 0
            elif attempt.child is None:
                stalled += STALL
            elif not attempt.won:
                stalled += 1


def from_front(pool: list[Candidate], best: Candidate, rng: random.Random) -> Candidate | None:
    """gepa's draw from the Pareto front, over the cases on which a candidate has met the best.

    Only true scores enter: a candidate has no part in a case that it was never run on.
    """
    from gepa.gepa_utils import select_program_candidate_from_pareto_front

    rivals = [candidate for candidate in pool if candidate is not best]
    front: dict[Case, set[int]] = defaultdict(set)
    for case, to_beat in best.scores.items():
        scores = {at: rival.scores[case] for at, rival in enumerate(rivals) if case in rival.scores}
        top = max(scores.values(), default=to_beat)
        if top > to_beat:
            front[case] = {at for at, score in scores.items() if score == top}
    if not front:
        return None
    means = [fmean(rival.scores.values()) for rival in rivals]
    return rivals[int(select_program_candidate_from_pareto_front(front, means, rng))]


def _detour(search: Search, rewrite: Rewrite, start: Candidate) -> None:
    end = start
    for _ in range(DETOUR_STEPS):
        child = rewrite.improve(end, together=True).winner
        if search.over():
            return
        if child is None:
            break
        end = child
    if end is start:
        return
    race, evaluator = search.race, search.evaluator
    best = race.best
    race.kept.setdefault(end, True)
    merges = [
        evaluator.find(values) or evaluator.add(values, [best, end], "merge")
        for values in _merged(best, end, [target.name for target in rewrite.targets])
    ]
    if contenders := [merge for merge in merges if merge is end or merge not in race.kept]:
        cases = search.training.latest(best)
        attempt = Attempt(best, *search.training.screen(contenders, best, cases))
        if attempt.winner:
            del race.kept[end]
            race.offer(attempt.winner)


def _merged(best: Candidate, other: Candidate, names: list[str]) -> list[Values]:
    """The best with all of the other's texts, and with each one alone."""
    texts = {name: other.values[name] for name in names if other.values[name] != best.values[name]}
    swaps = [{name: text} for name, text in texts.items()][:MOST_SWAPS] if len(texts) > 1 else []
    return [best.values | changes for changes in (texts, *swaps) if changes]
