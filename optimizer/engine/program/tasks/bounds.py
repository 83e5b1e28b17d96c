"""Keeps the tasks of a server's job inside the files that were uploaded with it."""

import os
from pathlib import Path

from optimizer.core.errors import UsageError


def check_within(path: Path, place: str = "") -> None:
    """Call before touching `path`, so that the answer does not even tell whether it exists."""
    if not (within := os.environ.get("OPTIMIZE_WITHIN")):
        return
    if "\0" in str(path) or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(within)):
        where = f"{place}: " if place else ""
        raise UsageError(
            f"{where}{path} is outside the job's files. Upload it, and name it by a relative path."
        )
