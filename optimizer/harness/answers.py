"""A model's final text as the value that the program asked for."""

import re
from collections.abc import Collection, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.harness.protocols import replies
from optimizer.harness.schemas import JsonType, Mismatch, Schema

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


@dataclass(frozen=True)
class Choice:
    """One of some texts. It is asked for bare, as examples show a label, and not as JSON."""

    texts: tuple[str, ...]

    @property
    def schema(self) -> Schema:
        return {"type": "string", "enum": list(self.texts)}


Form = Code | Choice | JsonType


def form_of(returns: object, choices: Collection[str] | None) -> Form | None:
    """None for any text. No choices set no limit, since those from a pool are none until it is filled."""
    is_text = returns is None or returns is str
    if choices is not None and len(choices):
        if not is_text:
            raise UsageError("llm(): with choices= the answer is one of those texts. Leave out returns=.")
        # A set's order differs between processes, and a resume must find the same request.
        return Choice(tuple(sorted(choices) if isinstance(choices, Set) else dict.fromkeys(choices)))
    if is_text:
        return None
    if returns is Code:
        return Code()
    return returns if isinstance(returns, Code) else JsonType(returns, "returns=")


def read(form: Form, text: str, cut_off: bool) -> Any:
    if isinstance(form, Choice):
        return _choice(text, cut_off, form)
    return _code(text, cut_off, form) if isinstance(form, Code) else _value(text, cut_off, form)


def _choice(text: str, cut_off: bool, form: Choice) -> str:
    """The reply may wrap it in JSON, quotes or emphasis, but one that only mentions it may be denying it."""
    data = next(replies.json_values(text), None)
    wrapped = list(data.values()) if isinstance(data, dict) and len(data) == 1 else [data]
    said = [text.strip(), *(value for value in wrapped if isinstance(value, str))]
    exact = [choice for choice in form.texts if choice in said]
    loose = [choice for choice in form.texts if _bare(choice) in map(_bare, said)]
    may_go_on = cut_off and sum(_bare(choice).startswith(_bare(text)) for choice in form.texts) > 1
    if len(found := exact or loose) == 1 and not may_go_on:
        return found[0]
    raise Mismatch(CUT_OFF if cut_off else "That is none of the allowed answers. Answer with one, alone.")


def _bare(text: str) -> str:
    return text.strip().strip("\"'`*.").casefold()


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
