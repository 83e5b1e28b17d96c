"""Turn an exception in a program into feedback: the place, the cause, and any declaration that mends it."""

import linecache
import os
from traceback import walk_tb
from types import FrameType

from optimizer.core.values import Credentials
from optimizer.sandbox.chains import chain
from optimizer.sandbox.policy import MEMORY, inside
from optimizer.worker import disk
from optimizer.worker.advice import Advisor, peer, text_of
from optimizer.worker.loader import Layout

_LONGEST = 500
_LONGEST_LINE = 90
_KEPT_END = 145
LONGEST_PRINTED = 1500
NO_CREDENTIALS = Credentials("http://127.0.0.1:0/v1", "no-model-calls-at-import")
"""Lets a program build its client while it is inspected. Nothing can listen on port 0."""


def explain(error: BaseException, advisor: Advisor) -> tuple[str, bool]:
    """The feedback, and whether a declaration would mend the error."""
    if isinstance(error, SyntaxError) and inside(error.filename or "", [advisor.layout.copy]):
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}", False
    place = own_line(list(walk_tb(error.__traceback__)), advisor.layout)
    importing = os.environ.get("OPTIMIZE_GATEWAY_URL") == NO_CREDENTIALS.url
    if importing and any(map(_is_model_call, chain(error))):
        mend = _how_to_defer(error, advisor.layout)
        return f"{place}the program calls a model while it is imported, when none may be. {mend}", False
    return advisor.added_to(place + _described(error) + _stderr(error), error)


def _how_to_defer(error: BaseException, layout: Layout) -> str:
    """The application need not change, even if it builds an index as it is imported: its import can wait."""
    frames = [(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)]
    modules = [(code.co_filename, line) for code, line in frames if code.co_name == "<module>"]
    if len(modules) < 2:
        return "Move that into main, or if only a script needs it, under `if __name__ == '__main__':`."
    file, line = modules[0]
    statement = linecache.getline(file, line).strip()
    return f"Move `{statement}` from {file}:{line} into main. Each rollout then makes those calls for itself."


def _stderr(error: BaseException) -> str:
    """What a failed subprocess said, if that was captured. Its error's own text has only the status."""
    for link in chain(error):
        if type(link).__module__ == "subprocess":
            said = getattr(link, "stderr", None) or getattr(link, "output", None) or ""
            text = (said.decode(errors="replace") if isinstance(said, bytes) else said).strip()
            return f"\nThe subprocess said: {text[-LONGEST_PRINTED:]}" if text else ""
    return ""


def own_line(frames: list[tuple[FrameType, int]], layout: Layout) -> str:
    """The innermost line of the program's own, given frames from the outermost in."""
    own = [(frame.f_code, line) for frame, line in frames if inside(frame.f_code.co_filename, [layout.copy])]
    if not own:
        return ""
    code, line = own[-1]
    source = linecache.getline(code.co_filename, line or 0).strip()
    quoted = f" (`{source}`)" if 0 < len(source) < _LONGEST_LINE else ""
    return f"{code.co_filename}:{line} in {code.co_name}{quoted}: "


def is_disk_full(error: BaseException) -> bool:
    return any(isinstance(link, OSError) and link.errno in disk.FULL for link in chain(error))


def _described(error: BaseException) -> str:
    text = text_of(error)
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
