"""Printing. Text from a model or a user is only ever text: never markup, never an escape code."""

import difflib
import json
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from optimizer.core.values import Values
from optimizer.engine.reports.changes import changed
from optimizer.worker.agent.terminal import printable


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(styled(text, style))


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def command() -> str:
    """How to type this command again, which takes a path when its environment is not activated."""
    script = Path(sys.argv[0])
    if shutil.which("optimize") or script.name != "optimize":
        return "optimize"
    return shlex.quote(str(near(script.absolute())))


def near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def brief(value: Any, width: int = 70) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else text[: width - 1] + "…"


def changes(before: Values, after: Values) -> Iterator[Text]:
    """Each changed target as a coloured diff."""
    for name, old, new in changed(before, after):
        yield styled(f"  {name}", "bold")
        for line in list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""))[2:]:
            if not line.startswith("@@"):
                yield styled(f"  {line[0]} {line[1:]}", {"-": "red", "+": "green"}.get(line[0], "dim"))
