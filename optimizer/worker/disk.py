"""A full temporary disk is the infrastructure's fault, however a rollout's failure comes to look."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from optimizer.core.errors import LostRollout

FULL = (errno.ENOSPC, errno.EDQUOT)
_FEWEST_BYTES = 256 << 10
_FEWEST_FILES = 16
_NEARLY_FULL = 256 << 20
"""With less room, a complaint is believed: the file that did not fit may have been removed since."""
_RUNAWAY = 2 << 30
"""A rollout that wrote this much filled the disk itself."""
_COMPLAINTS = ("No space left on device", "Disk quota exceeded", "database or disk is full")


def lost() -> LostRollout:
    return LostRollout(
        f"The disk that holds {tempfile.gettempdir()} is full, so rollouts cannot be scored. "
        "Free some space there, or set TMPDIR to a folder on another disk."
    )


@contextmanager
def writing() -> Iterator[None]:
    """For the engine's own writes to the temporary folder."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL:
            raise lost() from None
        raise


def is_full(folder: str, said: str = "") -> bool:
    """`said` is what a rollout reported and printed."""
    disk = os.statvfs(folder)
    if not disk.f_blocks:  # Some file systems keep no count.
        return False
    room = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    if room < _FEWEST_BYTES or (disk.f_files and disk.f_favail < _FEWEST_FILES):
        return True
    return room < _NEARLY_FULL and any(complaint in said for complaint in _COMPLAINTS)


def is_runaway(folder: str) -> bool:
    held = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                held += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return held >= _RUNAWAY
