"""The block of examples in a text that is marked with `examples=`.

Such a text is two targets, its wording and its examples, which are only joined when they are written. So a
rewrite never sees the block, and neither the wording's length limit nor its guards apply to the block.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from optimizer.core.values import Target, Values
from optimizer.engine.program.targets import jinja, passages, placeholders
from optimizer.harness.calls.plain import as_text
from optimizer.harness.examples import Example

_OPENING, _CLOSING = "<examples>", "</examples>"
_INPUT, _OUTPUT = "Input: ", "\nOutput: "
_BLOCK = re.compile(
    rf"^(?P<margin>[ \t]*){_OPENING}\n(?P<body>(?P=margin){_INPUT}.*?)\n(?P=margin){_CLOSING}",
    re.MULTILINE | re.DOTALL,
)
_PARAGRAPH_END = re.compile(r"(?<=[^\n])(?=\n\n)")


def split(text: str) -> tuple[str, str]:
    """A text's wording, and what stands in its block. A block in a form of the author's own is wording."""
    found = _BLOCK.search(text)
    if not found or not _parsed(body := textwrap.dedent(found["body"])):
        return text, ""
    before, after = text[: found.start()], text[found.end() :]
    if before.endswith("\n\n"):
        return before.removesuffix("\n\n") + after, body
    return before + after.removeprefix("\n").removeprefix("\n"), body


def target_in(text: Target, block: str, most: int) -> Target:
    """The examples of a text. They keep its syntax, which decides how they are spelled."""
    for sign in placeholders.doubled_signs(text):
        block = block.replace(sign * 2, sign)
    name = f"{text.name}.examples"
    return replace(
        text, name=name, kind="examples", value=_parsed(block), high=most, inside=text.name, keep=()
    )


def whole(target: Target, targets: Sequence[Target], values: Values) -> Any:
    """A target's value as it is written: a text with its examples in it."""
    value = values.get(target.name, target.value)
    for other in targets:
        if other.inside == target.name:
            return joined(target, value, values.get(other.name, other.value))
    return value


def joined(target: Target, wording: str, examples: Sequence[Mapping[str, Any]]) -> str:
    """The wording with a block of those examples that it can hold."""
    fitting = [shown for example in examples if (shown := fitted(target, example))]
    if not fitting:
        return wording
    block = f"{_OPENING}\n{_body(fitting)}\n{_CLOSING}"
    for sign in placeholders.doubled_signs(target):
        block = block.replace(sign, sign * 2)
    block = textwrap.indent(block, _margin(wording))
    at = _place(target, wording)
    before, after = wording[:at], wording[at:]
    return f"{before}\n\n{block}{after}" if before.strip("\n") else f"{before}{block}\n\n{after}"


def fitted(target: Target, example: Mapping[str, Any]) -> Example | None:
    """The example as the text would show it. None if a part of it would not stay text there."""
    shown = {part: _tidied(as_text(example[part])) for part in ("input", "output")}
    body = _body([shown])
    if not all(shown.values()) or _parsed(body) != [shown] or _CLOSING in body:
        return None
    if passages.ROLE.search(body) or re.search("[\0\ud800-\udfff]", body):
        return None
    if placeholders.doubled_signs(target):
        return shown
    # Templates share no way to escape a tag, and what `.replace` fills has none.
    is_filled = any(field in body for field in target.placeholders) or placeholders.protect(target, body)[1]
    return None if is_filled or (target.jinja and jinja.syntax_error(body)) else shown


def _tidied(text: str) -> str:
    """As any file keeps it: editors trim the ends of lines."""
    return "\n".join(line.rstrip() for line in text.strip().splitlines())


def _body(examples: Sequence[Example]) -> str:
    return "\n\n".join(f"{_INPUT}{example['input']}{_OUTPUT}{example['output']}" for example in examples)


def _parsed(body: str) -> list[Example]:
    entries = [entry.split(_OUTPUT) for entry in f"\n\n{body}".split(f"\n\n{_INPUT}")[1:]]
    if any(len(parts) != 2 for parts in entries):
        return []
    return [{"input": given, "output": answer} for given, answer in entries]


def _margin(text: str) -> str:
    """The indentation that all its lines share, which the program may take off with `dedent`."""
    return min(re.findall(r"^[ \t]*(?=\S)", text, re.MULTILINE), key=len, default="")


def _place(target: Target, wording: str) -> int:
    """After the instructions, and before the paragraph in which the program fills in the question."""
    start = len(passages.front_matter(wording)) or len(wording) - len(wording.lstrip("\n"))
    end = len(wording)
    if roles := passages.roles(wording):
        start = roles[0].end()
        end = roles[1].start() if len(roles) > 1 else end
    elif (parameters := passages.parameters(wording)) and parameters in target.keep:
        end -= len(parameters)
    end = max(len(wording[:end].rstrip()), start)
    last_field = max((wording.rfind(field, start, end) for field in target.placeholders), default=-1)
    if wording[:end].endswith(":"):  # The program appends what this announces.
        last_field = end
    elif last_field < 0 or "system" in target.role:
        return end
    ends = [found.start() for found in _PARAGRAPH_END.finditer(wording, start, last_field)]
    return next((at for at in reversed(ends) if _is_open(target, wording, at)), start)


def _is_open(target: Target, wording: str, at: int) -> bool:
    """Whether the place lies outside every kept passage, fence of code, and branch or loop."""
    before = wording[:at]
    if any(0 <= wording.find(passage) < at < wording.find(passage) + len(passage) for passage in target.keep):
        return False
    depth = sum(map(jinja.nesting, jinja.tags(before))) if target.jinja else 0
    return not depth and before.count("```") % 2 == 0
