"""What a run found, read from its journal: as data, and as a page."""

from optimizer.engine.journal.events import Compared, Concluded
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports.summary import as_checked, last_check


def html(journal: Journal, patch_command: str = "", dashboard: str = "") -> str:
    """One self-contained page about an optimization, a comparison or an evaluation, finished or not.

    `patch_command` takes the place of `optimize apply`, for a reader who does not have the run.
    `dashboard` is the address of its page in MLflow.
    """
    from optimizer.engine.reports.page import render  # Jinja is too slow to load for every command.

    return render(journal, patch_command, dashboard)


def verdict(journal: Journal) -> str | None:
    """A finished run's verdict, for a list: it reads no rollout."""
    ending = journal.last(Concluded) or journal.last(Compared)
    return as_checked(ending.result, last_check(journal)).verdict if ending else None
