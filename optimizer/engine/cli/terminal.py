"""Printing. Text from a model or a user is only ever text: never markup, never an escape code."""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from optimizer.core.values import Values

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def shown(value: Any) -> str:
    if isinstance(value, list) and value:
        return "\n".join(map(shown, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def brief(value: Any, width: int = 70) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else text[: width - 1] + "…"


def changes(before: Values, after: Values) -> Iterator[Text]:
    """Each changed target as a coloured diff."""
    for name, value in after.items():
        if value != before.get(name):
            yield styled(f"  {name}", "bold")
            old, new = shown(before.get(name)).splitlines(), shown(value).splitlines()
            for line in list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]:
                if not line.startswith("@@"):
                    yield styled(f"  {line[0]} {line[1:]}", {"-": "red", "+": "green"}.get(line[0], "dim"))
