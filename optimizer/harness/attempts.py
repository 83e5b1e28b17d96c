"""Several fresh attempts at one thing, of which the best is kept.

They are not sampled in one batch, which `experiments.engine_batch` shows to save little.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from optimizer.core.errors import UsageError
from optimizer.harness.calls.recorder import recorded, users_line
from optimizer.harness.calls.recording import wait_for
from optimizer.harness.checks import offer, score_of
from optimizer.harness.interrupts import Paused
from optimizer.harness.loop import BadReply

T = TypeVar("T")


@dataclass(frozen=True)
class _Attempt(Generic[T]):
    result: T
    score: float


def best_of(n: int, attempt: Callable[..., T], check: Callable[..., Any], dir: str | Path | None = None) -> T:
    """Make up to `n` attempts, stop at one that passes, and return the result of the best.

    `attempt` may take its number, from 0, and `check` the attempt's result. `check` gives a bool, a number, a
    `Score` or a run of tests; 1 passes. With `dir`, every attempt starts from the files that are there now,
    and the best one's are left there. Of equal attempts the first is kept.
    """
    if not (isinstance(n, int) and n > 0):
        raise UsageError(f"{users_line()}: best_of() needs a whole number of attempts above 0, not {n!r}.")
    if not (callable(attempt) and callable(check)):
        raise UsageError(
            f"{users_line()}: best_of() takes two functions. Write lambda: work(x), not work(x)."
        )
    files = _Files(dir)
    best: _Attempt[T] | None = None

    def make(number: int) -> _Attempt[T]:
        if number:
            files.restore("start")
        result = wait_for(offer(attempt, number))
        made = _Attempt(result, score_of(wait_for(offer(check, result))).value)
        if best is None or made.score > best.score:
            files.save("best")
        return made

    try:
        for number in range(n):
            try:
                # As a step, so that a resume skips a finished attempt together with what it did to the files.
                made = recorded("step", "attempt", {"number": number}, partial(make, number))
            except BadReply:
                if best is None and number == n - 1:
                    raise
                continue
            if best is None or made.score > best.score:
                best = made
            if best.score >= 1:
                break
    except Paused:
        raise
    except Exception:
        files.end("best" if best else "start")
        raise
    files.end("best")
    return cast(_Attempt[T], best).result


class _Files:
    """Copies of a folder. They are on disk, so that a paused run finds them again."""

    def __init__(self, dir: str | Path | None) -> None:
        self._dir = None if dir is None else Path(dir).resolve()
        if self._dir and not self._dir.is_dir():
            raise UsageError(f"{users_line()}: best_of() was given dir={str(dir)!r}, which is not a folder.")
        self._store = Path(recorded("step", "save_files", None, self._begin)) if self._dir else Path()

    def _begin(self) -> str:
        self._store = Path(tempfile.mkdtemp(prefix="optimize-attempts-")).resolve()
        self.save("start")
        return str(self._store)

    def save(self, name: str) -> None:
        if self._dir:
            self._mirror(self._dir, self._store / name)

    def restore(self, name: str) -> None:
        if self._dir:
            recorded("step", "restore_files", None, partial(self._restore, name, self._dir))

    def end(self, name: str) -> None:
        from optimizer.sandbox import folders

        if self._dir:
            self.restore(name)
            folders.remove(str(self._store))

    def _restore(self, name: str, folder: Path) -> None:
        if not (self._store / name).is_dir():
            raise UsageError(
                f"best_of() kept a copy of {folder} in {self._store}, which has been removed since. "
                "The folder is as the last attempt left it. Run the program again."
            )
        try:
            self._mirror(self._store / name, folder)
        except OSError as error:
            raise UsageError(
                f"best_of() cannot restore {folder} ({error.strerror}). It is as the last attempt left it, "
                f"and its files from before the first are in {self._store / 'start'}."
            ) from None

    def _mirror(self, source: Path, target: Path) -> None:
        from optimizer.harness import snapshots

        snapshots.mirror(source, target, lambda path: path == self._store or snapshots.is_tooling(path))
