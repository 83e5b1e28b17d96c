"""A model's final text as the value that the program asked for."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from optimizer.harness.protocols import replies
from optimizer.harness.schemas import JsonType, Mismatch

CUT_OFF = (
    "Your reply was cut off by the length limit (max_tokens) before its answer was complete. Write less."
)
EMPTY = "Your reply was empty. Please answer."
_BLOCK = re.compile(r"^[ \t]*(`{3,})[^\n`]*\n(.*?)(?:^[ \t]*\1[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Code:
    """As `returns=`, asks for a block of code and gives its text. A grammar, if the model takes one, ends the
    reply with the block, and holds it to `start` and `max_lines`."""

    start: str = ""
    max_lines: int | None = None
    lead: str = ""
    """How one line of words before the block begins. A model that has said what to change copies less."""


def form_of(returns: object) -> Code | JsonType:
    if returns is Code:
        return Code()
    return returns if isinstance(returns, Code) else JsonType(returns, "returns=")


def read(form: Code | JsonType, text: str, cut_off: bool) -> Any:
    return _code(text, cut_off, form) if isinstance(form, Code) else _value(text, cut_off, form)


def _code(text: str, cut_off: bool, form: Code) -> str:
    """Of several blocks, the last that has `form.start`: a model tends to quote the old code first."""
    found = list(_BLOCK.finditer(text))
    if cut_off:
        found = [block for block in found if block[0].rstrip().endswith(f"\n{block[1]}")]
        if not found:
            raise Mismatch(CUT_OFF)
    blocks = [block[2] for block in found] or [text]
    fitting = [block for block in blocks if form.start and form.start in block]
    code = fitting[-1] if fitting else blocks[0]
    if not code.strip():
        raise Mismatch(EMPTY)
    return code


def _value(text: str, cut_off: bool, returns: JsonType) -> Any:
    if cut_off:
        # Only a number can be cut short and still be JSON.
        if not text[-1:].isdigit():
            with suppress(ValueError):
                return returns.load(replies.DECODER.decode(text.strip()))
        raise Mismatch(CUT_OFF)
    readings = list(replies.json_values(text))
    problems = []
    for data in (*readings, text.strip()):
        try:
            return returns.load(data)
        except Mismatch as error:
            problems.append(str(error))
    problem = problems[0] if readings else f"it is not valid JSON ({problems[0]})"
    raise Mismatch(f"That does not fit the schema: {problem}. Answer again, with the JSON alone.")
