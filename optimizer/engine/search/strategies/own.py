"""Loads a user's own optimizer, named as `module:name`, and reports its errors as the user's."""

import os
import pkgutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from optimizer.core.errors import BudgetSpent, OptimizerError, UsageError
from optimizer.engine.search.context import SearchContext
from optimizer.engine.search.epochs import Diverged
from optimizer.engine.search.search import Search

_PACKAGE = Path(__file__).parents[3]


def load(name: str) -> Callable[[Search], None]:
    # Last on the path, so that no file in the current folder stands in for a library.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:
        raise UsageError(
            f"--optimizer {name} cannot be loaded: {type(error).__name__}: {error}. "
            f"Its module must be installed, or lie in the current folder, {os.getcwd()}."
        ) from error
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"--optimizer {name} must be a function that takes a SearchContext.")

    def optimize(search: Search) -> None:
        try:
            function(SearchContext(search))
        except (BudgetSpent, Diverged, OptimizerError):
            raise
        except Exception as error:
            raise UsageError(
                f"--optimizer {name} failed{_place(error)}: {type(error).__name__}: {error}"
            ) from error

    return optimize


def _place(error: Exception) -> str:
    """The last line of the user's code before ours, or before the error."""
    place = ""
    for frame in traceback.extract_tb(error.__traceback__)[1:]:
        if Path(frame.filename).is_relative_to(_PACKAGE):
            break
        place = f" in {frame.filename}, line {frame.lineno}"
    return place
