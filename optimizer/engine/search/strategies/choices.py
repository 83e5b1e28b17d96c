"""An optimizer chooses parents and drives the search's moves until the search is over.

Guards, budgets, the journal and the verdict lie beneath it, so each optimizer gets them alike.
"""

from collections.abc import Callable

from optimizer.engine.search.search import Search
from optimizer.engine.search.strategies import own
from optimizer.engine.search.strategies.greedy import climb
from optimizer.engine.search.strategies.pareto import evolve
from optimizer.engine.search.strategies.stock import run_gepa

Optimizer = Callable[[Search], None]

# `tpe` climbs too, in a search that has no move for text.
OPTIMIZERS: dict[str, Optimizer] = {"gepa": evolve, "gepa-stock": run_gepa, "greedy": climb, "tpe": climb}
LAZY = ("gepa", "greedy")
"""The optimizers whose children may take a few steps before they are validated."""


def find_optimizer(name: str) -> Optimizer:
    return OPTIMIZERS.get(name) or own.load(name)
