"""Always change the best so far."""

from optimizer.engine.search.search import Search


def climb(search: Search) -> None:
    while not search.over():
        search.turn()
