"""Plots, saved beside an experiment's table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from optimizer.engine.journal.home import Home


@contextmanager
def figure(name: str, rows: int = 1, columns: int = 1) -> Iterator[tuple[Any, Path]]:
    """Yields a grid of axes, and the file that they are saved in on leaving."""
    from matplotlib.figure import Figure

    path = Home().path / "experiments" / f"{name}.png"
    drawing = Figure(figsize=(3 + 4 * columns, 3.4 * rows), layout="constrained")
    axes = drawing.subplots(rows, columns, squeeze=False)
    for axis in axes.flat:
        axis.spines[["top", "right"]].set_visible(False)
    yield axes, path
    drawing.savefig(path, dpi=130)


def bars(
    name: str,
    unit: str,
    values: Mapping[str, float],
    intervals: Mapping[str, tuple[float, float]] | None = None,
) -> Path:
    with figure(name) as (axes, path):
        axis = axes[0][0]
        axis.barh([f"{label}: {value:.3g}" for label, value in values.items()], list(values.values()), 0.6)
        for at, label in enumerate(values):
            if intervals:
                axis.plot(intervals[label], [at, at], color="black", marker="|")
        axis.invert_yaxis()
        axis.set_xlabel(unit)
    return path
