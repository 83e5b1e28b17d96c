"""Reads what real models write: thinking before the answer, JSON inside prose, calls as plain text."""

import ast
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from optimizer.core import reasoning
from optimizer.harness.history import END_THINK, THINK, Message, spoken

DECODER = json.JSONDecoder(strict=False)
"""Accepts raw line breaks in strings, which models write in place of \\n."""

_TAGGED = re.compile(
    r"<tool_call>(.*?)(?:</tool_call>|\Z)|\[TOOL_CALLS\](.*)|<\|python_tag\|>(.*)", re.DOTALL
)
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)(?:</function>|\Z)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=(\w+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FENCED = re.compile(r"```[\w-]*\n(.*?)```", re.DOTALL)

RawCall = tuple[str, Any]
"""A name, and arguments in whatever form they came."""


class Unthinking:
    """Passes a stream's text on as it comes, holding back a leading <think> block."""

    def __init__(self) -> None:
        self._held = ""
        self._passing = False

    def feed(self, piece: str) -> str:
        if self._passing:
            return piece
        self._held += piece
        if THINK.startswith(self._held.lstrip()):
            return ""
        text = spoken({"content": self._held})
        self._passing = bool(text)
        return text


def json_values(text: str) -> Iterator[Any]:
    """Readings of `text` as JSON, likeliest first: all of it, a fenced block, a value amid prose."""
    for candidate in (text, *_FENCED.findall(text)):
        try:
            yield DECODER.decode(candidate.strip())
        except ValueError:
            continue
    end = 0
    for opening in re.finditer(r"[\[{]", text):
        if opening.start() >= end:
            try:
                value, end = DECODER.raw_decode(text, opening.start())
            except ValueError:
                return
            yield value


def arguments_of(raw: Any) -> dict[str, Any]:
    """A call's arguments as an object, or ValueError. Broken JSON is never guessed at."""
    if raw is None or (isinstance(raw, str) and not raw.strip()):
        return {}
    for _ in range(2):
        if isinstance(raw, str):
            raw = DECODER.decode(raw.strip())
    if raw is not None and not isinstance(raw, dict):
        raise ValueError("they must be one JSON object")
    return raw or {}


def written_calls(text: str, names: Collection[str]) -> tuple[str, list[RawCall]]:
    """The calls that a model wrote as text instead of making them, and the text that remains."""
    found: list[RawCall] = []
    for match in _FUNCTION.finditer(text):
        found.append(
            (match[1], dict(_PARAMETER.findall(match[2])) if "<parameter=" in match[2] else match[2])
        )
    if found:
        return _TAGGED.sub("", _FUNCTION.sub("", text)).strip(), found
    for match in _TAGGED.finditer(text):
        body = next(group for group in match.groups() if group is not None)
        found += _calls_in(next(json_values(body), None)) or _python_calls(body) or [("", body)]
    if found:
        return _TAGGED.sub("", text).strip(), found
    # With no tag to say that it is a call, it must end the reply and name a tool: an answer may quote one.
    body = text.strip()
    starts = [start.start() for start in re.finditer(r"^(?:```|[\[{])|(?<=: )\{", body, re.MULTILINE)]
    for start in dict.fromkeys([0, *starts[:20]]):
        fenced = _FENCED.fullmatch(body, start)
        tail = fenced[1] if fenced else body[start:]
        try:
            found = _calls_in(DECODER.decode(tail.strip()))
        except ValueError:
            broken = re.match(r'\s*\{\s*"name":\s*"([\w-]+)",\s*"(?:arguments|parameters)":', tail)
            found = [(broken[1], tail)] if broken else _python_calls(tail) if start == 0 else []
        if found and all(name in names for name, _ in found):
            return body[:start].strip(), found
    return text, []


def calls_in_thought(message: Message, names: Collection[str]) -> list[RawCall]:
    """The calls of a model that made them before it closed its reasoning, and then said nothing."""
    thought = reasoning.text(message) or message.get("content") or ""
    return written_calls(str(thought).strip().removeprefix(THINK).removesuffix(END_THINK), names)[1]


def _calls_in(data: Any) -> list[RawCall]:
    if isinstance(data, list):
        return [call for item in data for call in _calls_in(item)]
    if not isinstance(data, dict):
        return []
    for wrapper in ("tool_calls", "tool_call", "function"):
        if isinstance(data.get(wrapper), dict | list):
            return _calls_in(data[wrapper])
    name = data.get("name") or data.get("tool")
    key = next((word for word in ("arguments", "parameters", "args", "input") if word in data), None)
    return [(name, data[key])] if isinstance(name, str) and key else []


def _python_calls(text: str) -> list[RawCall]:
    """`read(path="a.py")`, or a list of such calls."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        found: list[RawCall] = []
        for node in tree.elts if isinstance(tree, ast.List) else [tree]:
            if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)) or node.args:
                return []
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
            found.append((node.func.id, json.dumps(arguments)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return []
    return found
