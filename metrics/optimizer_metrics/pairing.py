"""The assignment problem, solved by shortest augmenting paths."""

import math


def best_pairing(gains: list[list[int]]) -> list[int]:
    """A column of its own for each row, for the greatest total gain. Rows may not outnumber columns."""
    width = len(gains[0])
    row_price, column_price = [0.0] * len(gains), [0.0] * width
    column_of: dict[int, int] = {}
    row_of: dict[int, int] = {}
    for start in range(len(gains)):
        # Dijkstra's search for the nearest free column, through the pairs made so far.
        distance, reached_from = [math.inf] * width, [start] * width
        unvisited = list(reversed(range(width)))
        row: int | None = start
        length = 0.0
        while row is not None:
            for column in unvisited:
                through = length - gains[row][column] - row_price[row] - column_price[column]
                if through < distance[column]:
                    distance[column], reached_from[column] = through, row
            length = min(distance[column] for column in unvisited)
            nearest = [column for column in unvisited if distance[column] == length]
            end = next((column for column in reversed(nearest) if column not in row_of), nearest[0])
            unvisited[unvisited.index(end)] = unvisited[-1]
            unvisited.pop()
            row = row_of.get(end)
        # The new prices keep every step of the next search from being negative.
        row_price[start] += length
        for column in row_of.keys() - unvisited:
            row_price[row_of[column]] += length - distance[column]
            column_price[column] -= length - distance[column]
        while start not in column_of:
            row = row_of[end] = reached_from[end]
            column_of[row], end = end, column_of.get(row, end)
    return list(column_of.values())
