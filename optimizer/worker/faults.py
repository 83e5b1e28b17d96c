"""Turn an exception in a program into feedback: the place, the cause, and any declaration that mends it."""

import linecache
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from traceback import walk_tb
from types import FrameType

from optimizer.core.values import Credentials
from optimizer.sandbox.chains import chain
from optimizer.sandbox.policy import MEMORY, inside
from optimizer.worker import disk
from optimizer.worker.loader import Layout
from optimizer.worker.mends import Mend, Mends, peer

_LONGEST = 500
_LONGEST_LINE = 90
_KEPT_END = 145
NO_CREDENTIALS = Credentials("http://127.0.0.1:0/v1", "no-model-calls-at-import")
"""Lets a program build its client while it is inspected. Nothing can listen on port 0."""


@dataclass(frozen=True)
class Explainer:
    layout: Layout
    mends: Mends

    def explain(self, error: BaseException) -> tuple[str, bool]:
        """The feedback, and whether a declaration would mend the error."""
        if isinstance(error, SyntaxError) and self._is_own(error.filename or ""):
            return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}", False
        place = self.place(list(walk_tb(error.__traceback__)))
        importing = os.environ.get("OPTIMIZE_GATEWAY_URL") == NO_CREDENTIALS.url
        if importing and any(map(_is_model_call, chain(error))):
            advice = "Move that into main, or under `if __name__ == '__main__':`."
            return f"{place}the program calls a model while it is imported. {advice}", False
        feedback = place + _described(error)
        mend = self.mend(error)
        if mend and not mend.is_in(feedback):
            feedback += f"\n{mend.advice}"
        return feedback, bool(mend and mend.denied)

    def mend(self, error: BaseException) -> Mend | None:
        mends = (self.mends.of_error(link, _said(link)) for link in chain(error))
        with suppress(Exception):  # Advice reads other libraries' frames, and must never cost the feedback.
            return next(filter(None, mends), None)
        return None

    def misses(self) -> Iterator[str]:
        """A notice for each thing that the user has, and that the program went on without."""
        for path, original in list(self.mends.watch.misses.items()):
            made_since = os.path.lexists(path) and path not in self.mends.watch.databases
            if not made_since and (mend := self.mends.of_miss(path)) and mend.denied:
                name = os.path.relpath(original, self.layout.root)
                yield f"The program looked for {name}, and went on without it. {mend.advice}"

    def place(self, frames: list[tuple[FrameType, int]]) -> str:
        """The innermost line of the program's own, given frames from the outermost in."""
        own = [(frame.f_code, line) for frame, line in frames if self._is_own(frame.f_code.co_filename)]
        if not own:
            return ""
        code, line = own[-1]
        source = linecache.getline(code.co_filename, line or 0).strip()
        quoted = f" (`{source}`)" if 0 < len(source) < _LONGEST_LINE else ""
        return f"{code.co_filename}:{line} in {code.co_name}{quoted}: "

    def _is_own(self, filename: str) -> bool:
        return inside(filename, [self.layout.copy])


def is_disk_full(error: BaseException) -> bool:
    return any(isinstance(link, OSError) and link.errno in disk.FULL for link in chain(error))


def _described(error: BaseException) -> str:
    text = _said(error)
    if isinstance(error, MemoryError) and not text:
        text = f"a rollout's process may hold {MEMORY >> 20} MB"
    elif isinstance(error, SystemExit):
        text = f"it called exit({text}) instead of returning"
    if len(text) > _LONGEST:
        end = f" ... {text[-_KEPT_END:]}"
        text = text[: _LONGEST - len(end)] + end
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _is_model_call(error: BaseException) -> bool:
    """Whether it came from the address in NO_CREDENTIALS. Some clients take port 0 for none, and try 80."""
    return peer(error) in (("127.0.0.1", 0), ("127.0.0.1", 80))


def _said(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
