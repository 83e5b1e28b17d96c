"""Showing a request to a person, and asking for the answer."""

import json
import re
import sys
import threading
from typing import Any

from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import Answer, Request

_one_at_a_time = threading.Lock()
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """A model wrote this text, so its control characters are spelled out, not sent to the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def details(data: Any) -> str:
    """A request's data, indented, with each text on its own lines."""
    if data is None:
        return ""
    parts = data.items() if isinstance(data, dict) else [("data", data)]
    lines = []
    for name, value in parts:
        text = as_text(value).rstrip("\n")
        lines.append(f"  {name}:" + (f"\n{text}".replace("\n", "\n    ") if "\n" in text else f" {text}"))
    return "".join(f"{line}\n" for line in lines)


def ask(request: Request) -> Answer | None:
    """None, which pauses the run, if the person puts it off or there is nobody there."""
    out = sys.__stderr__
    assert out is not None
    with _one_at_a_time:
        out.write(printable(f"\n[{request.effect}] {request.message}\n{details(plain(request.data))}"))
        while True:
            out.write("Approve? y [value] / n [reason] / p to pause: ")
            out.flush()
            if not (line := sys.stdin.readline() if sys.stdin else ""):
                out.write("\n")
                return None
            word, _, rest = line.strip().partition(" ")
            if word.lower() in ("y", "yes"):
                return Answer(True, read_value(rest) if rest else None)
            if word.lower() in ("n", "no"):
                return Answer(False, message=rest)
            if word.lower() in ("p", "pause"):
                return None


def read_value(text: str) -> Any:
    """What a person typed: JSON if it is that, or else the text itself."""
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text
