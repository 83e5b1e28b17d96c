"""How one candidate's values differ from another's."""

import difflib
import json
import re
from typing import Any

from optimizer.core.values import Values
from optimizer.engine.reports.numbers import counted
from optimizer.harness.examples import is_example

LONGEST_LIST = 64
SAMPLED = 5
"""Of a longer list of examples, how many are shown."""


def shown(value: Any, *, whole: bool = False) -> str:
    """A text as it is, examples line by line, and any other value as JSON."""
    if _are_examples(value) and value:
        return "\n".join(_lines(value)) if whole or len(value) <= LONGEST_LIST else _sampled(value, [])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def changed(before: Values, after: Values) -> list[tuple[str, str, str]]:
    """The name, old text and new text of each target that differs."""
    pairs = ((name, *_both(before.get(name, ""), value)) for name, value in after.items())
    return [(name, old, new) for name, old, new in pairs if old != new]


def _both(old: Any, new: Any) -> tuple[str, str]:
    if _are_examples(old) and _are_examples(new) and max(len(old), len(new)) > LONGEST_LIST:
        return _sampled(old, new), _sampled(new, old)
    return shown(old), shown(new)


def _sampled(examples: list[Any], others: list[Any]) -> str:
    """Their number, and a few of those that the others lack."""
    known = set(_lines(others))
    own = [line for line in _lines(examples) if line not in known]
    more = [f"and {len(own) - SAMPLED:,} more"] if len(own) > SAMPLED else []
    return "\n".join([counted(len(examples), "example"), *own[:SAMPLED], *more])


def _are_examples(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_example, value))


def _lines(examples: list[Any]) -> list[str]:
    return [json.dumps(example, ensure_ascii=False) for example in examples]


def unified(before: Values, after: Values) -> str:
    """A diff of the values themselves, with each target in the place of a file."""
    return "".join(
        line + "\n"
        for name, old, new in changed(before, after)
        for line in difflib.unified_diff(old.split("\n"), new.split("\n"), name, name, lineterm="")
    )


def by_words(old: str, new: str) -> list[tuple[str, str]]:
    """Runs of text marked "same", "del" or "ins". A wholesale rewrite is not cut up around chance matches."""
    left, right = (re.findall(r"\s+|\S+\s*", text) for text in (old, new))
    if len(left) * len(right) > 4_000_000:
        left, right = old.splitlines(keepends=True), new.splitlines(keepends=True)
    matcher = difflib.SequenceMatcher(None, [w.rstrip() for w in left], [w.rstrip() for w in right], False)
    kept = sum(block.size for block in matcher.get_matching_blocks())
    if kept < 0.6 * len(left) or old.split() == new.split():
        return [(mark, text) for mark, text in (("del", old), ("ins", new)) if text]
    runs = []
    for verb, i, j, k, m in matcher.get_opcodes():
        removed, added = "".join(left[i:j]), "".join(right[k:m])
        runs += [("same", added)] if verb == "equal" else [("del", removed), ("ins", added)]
    return [(mark, text) for mark, text in runs if text]
