"""What a run found, read from its journal: as data, and as a page."""

from typing import TYPE_CHECKING

from optimizer.reports.summary import result

if TYPE_CHECKING:
    from optimizer.journal.store import Journal

__all__ = ["html", "result"]


def html(journal: "Journal") -> str:
    """One self-contained page about an optimization, finished or not."""
    from optimizer.reports.page import render  # Jinja is too slow to load for every command.

    return render(journal)
