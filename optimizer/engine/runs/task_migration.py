"""Gives a run that kept only a digest of its tasks what later runs store: their copy, and their groups.

Only the program can say where its tasks are, so this waits for the run's first resume.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.journal.events import Decided
from optimizer.engine.journal.home import check_writable, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import Options
from optimizer.engine.program.tasks import digest, identity, read_tasks, tasks_path
from optimizer.engine.program.tasks.text import Decoder
from optimizer.engine.reports.summary import SPLITS
from optimizer.engine.runs import stored_tasks


class _WesternDecoder(Decoder):
    """Those runs took all that is not Unicode for Windows-1252."""

    def guess(self, data: bytes) -> str:
        encoding = super().guess(data)
        return encoding if encoding.lower().startswith("utf") else "cp1252"


def migrate_tasks(journal: Journal, origin: Any, folder: Path, options: Options) -> None:
    """Tries the reading of those runs, then today's. Does nothing if the tasks have changed since."""
    check_writable(journal.folder)
    for guess, decoder in ((False, _WesternDecoder), (True, Decoder)):
        with suppress(UsageError):
            tasks = read_tasks(origin, folder, options, guess=guess, knows_logs=False, decoding=decoder).tasks
            if digest(tasks) == started(journal).tasks_digest:
                _add_groups(journal, tasks)
                path = tasks_path(origin, folder)
                stored_tasks.save(journal.folder, tasks, path, transient=path is None)
                return


def _add_groups(journal: Journal, tasks: list[Task]) -> None:
    """They counted tasks with the same input once."""
    splits = journal.get(Decided, SPLITS)
    if splits and "leaders" not in splits.value:
        firsts: dict[str, str] = {}
        leaders = {task.id: firsts.setdefault(identity(task), task.id) for task in tasks}
        journal.amend(Decided(SPLITS, splits.value | {"leaders": leaders}))
