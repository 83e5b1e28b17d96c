"""What a resume would do twice: printing, which is hidden, and files and processes, which are warned of.

Only `sys.stdout` and `sys.stderr` are hidden. A network request or a database write is not seen.
"""

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any, TextIO

from optimizer.harness.calls.recorder import is_ours, is_users
from optimizer.harness.calls.recording import current_path, replaying
from optimizer.worker import watch
from optimizer.worker.agent.replay import above

_WROTE, _STARTED = "wrote a file", "started a process"
_EFFECTS = {
    **dict.fromkeys(("open", "os.rename", "os.remove", "os.truncate", "os.link", "os.symlink"), _WROTE),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty"), _STARTED),
}
_prompting = threading.local()


class Unrepeated:
    """A stream that drops what was printed before the pause."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        # A question is shown even then, as the program is about to wait for its answer.
        if vars(_prompting).pop("now", False) or not replaying():
            return self._stream.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Effects:
    """The user's lines that wrote a file or started a process, and where in the call tree they ran."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], None] = {}

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "builtins.input":
            _prompting.now = not (os.isatty(0) and os.isatty(1))  # On a terminal it bypasses sys.stdout.
        if event not in _EFFECTS or (event == "open" and not _writes(*arguments)):
            return
        frame: Any = sys._getframe(1)
        while frame and not is_users(name := frame.f_code.co_filename):
            if (is_ours(name) and name != watch.__file__) or name.startswith("<frozen importlib"):
                return
            frame = frame.f_back
        if frame:
            self._seen[current_path(), f"{name}:{frame.f_lineno} {_EFFECTS[event]}"] = None

    def unrecorded(self, finished: set[str]) -> list[str]:
        """Those that lie in no finished call, and so will run again."""
        seen = list(self._seen)
        return list(dict.fromkeys(line for path, line in seen if finished.isdisjoint([path, *above(path)])))


def _writes(path: object, mode: object, flags: int) -> bool:
    return not isinstance(path, int) and str(path) != os.devnull and bool(flags & (os.O_WRONLY | os.O_RDWR))
