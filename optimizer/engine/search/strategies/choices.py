"""An optimizer chooses parents and drives the search's moves until the search is over.

Guards, budgets, the journal and the verdict lie beneath it, so each optimizer gets them alike.
"""

from collections.abc import Callable, Sequence

from optimizer.core.errors import UsageError
from optimizer.core.values import Target
from optimizer.engine.search.search import Search
from optimizer.engine.search.strategies import own
from optimizer.engine.search.strategies.pareto import evolve
from optimizer.engine.search.strategies.stock import run_gepa

Optimizer = Callable[[Search], None]


def climb(search: Search) -> None:
    """Always change the best so far."""
    while not search.over():
        search.turn()


# `tpe` climbs too, in a search that has no move for text.
OPTIMIZERS: dict[str, Optimizer] = {"gepa": evolve, "gepa-stock": run_gepa, "greedy": climb, "tpe": climb}
LAZY = ("gepa", "greedy")
"""The optimizers whose children may take a few steps before they are validated."""


def find_optimizer(name: str) -> Optimizer:
    return OPTIMIZERS.get(name) or own.load(name)


def check_optimizer(name: str, targets: Sequence[Target]) -> None:
    find_optimizer(name)
    texts = [target for target in targets if target.kind == "text"]
    if name == "tpe" and len(texts) == len(targets):
        raise UsageError(
            "--optimizer tpe searches numbers, choices and examples, and this program marks only text. "
            "Use gepa or greedy."
        )
    if name == "gepa-stock" and not texts:
        raise UsageError(
            "--optimizer gepa-stock rewrites text, and this program marks none. Use gepa or tpe."
        )
