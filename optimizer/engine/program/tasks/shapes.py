"""Decides from a file's column names, and the user's flags, where the input and the expected answer are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from optimizer.engine.options import Options
from optimizer.engine.program.tasks import chats
from optimizer.engine.program.tasks.paths import Column, named, parse, plain

USUAL_PAIRS = (
    ("question", "answer"),
    ("text", "label"),
    ("prompt", "completion"),
    ("prompt", "response"),
    ("instruction", "response"),
    ("problem", "answer"),
    ("query", "answer"),
    ("sentence", "label"),
    ("text", "category"),
)
"""The first three are the commonest, and are taken before any of the others."""
COMMONEST = 3

LIKELY = {
    "input": ("question", "prompt", "text", "query", "message", "instruction", "problem", "sentence"),
    "expected": (
        "answer", "ideal", "label", "output", "completion", "target", "reference", "response", "solution",
        "gold", "groundtruth", "expectedoutput", "expectedanswer", "expectedresponse", "category",
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Shape:
    inputs: tuple[Column, ...]
    expected: Column | None
    kind: Literal["named", "pair", "instruction", "chat", "log"] = "named"
    """Anything but "named" was guessed."""


def named_shape(names: Sequence[str], options: Options) -> Shape:
    """What the flags say, and else the columns `input` and `expected`, whether or not the file has them."""
    written = options.input_column or "input"
    parts = [written] if named(written, names) else written.split(",")
    inputs = tuple(parse(part.strip(), names) for part in parts)
    expected = parse(options.expected_column or "expected", names)
    if [plain(part) for part in expected] not in ([plain(part) for part in column] for column in inputs):
        return Shape(inputs, expected)
    # A flag takes a column away from the part that it is named for.
    return Shape(inputs, None) if options.input_column else Shape((), expected)


def usual_shapes(names: Sequence[str], options: Options) -> list[Shape]:
    """The readings of a file that its own names suggest. More than one leaves it to the user."""
    have = {plain(name): name for name in names}
    if options.input_column or "files" in have:
        return []
    expected = named_shape(names, options).expected
    has_expected = bool(options.expected_column) or "expected" in have
    if {"instruction", "output"} <= have.keys() and "expected" not in have:
        inputs = ((have["instruction"],), (have.get("input", "input"),))  # An empty one may be left out.
        return [Shape(inputs, expected if has_expected else (have["output"],), "instruction")]
    if "input" in have:
        return []
    logs = [Shape(((have[name],),), expected, "chat") for name in chats.COLUMNS if name in have]
    if "messages" in have:
        return logs[:1]
    if has_expected:
        found = [(have[name],) for name in LIKELY["input"] if name in have]
        return [Shape((column,), expected, "pair") for column in found if column != expected] or logs
    pairs = [pair for pair in USUAL_PAIRS if set(pair) <= have.keys()]
    commonest = [pair for pair in pairs if pair in USUAL_PAIRS[:COMMONEST]]
    return [Shape(((have[first],),), (have[second],), "pair") for first, second in commonest or pairs] or logs


def likely(part: str, names: Sequence[str]) -> str | None:
    """The column that probably holds the "input" or the "expected" answer."""
    return next(filter(None, (named(name, names) for name in LIKELY.get(part, ()))), None)
