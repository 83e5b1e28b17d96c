"""What went wrong in a rollout, in a form that can be counted."""

import json
import re
from collections.abc import Sequence
from typing import Any

from optimizer.core.values import Mishap, Step
from optimizer.worker.messages import Failed

CUT_OFF = "A model's reply was cut off at its limit on length."
_LONGEST_CAUSE = 300
_QUOTED_SOURCE = re.compile(r" \(`.*?`\)(?=: )")
_QUOTED = re.compile(r"""(?<!\w)(['"])(.+?)\1(?!\w)""")
_VARYING = re.compile(r"\b(?:[A-Za-z_-]*\d){5,}[\w-]*|(?:(?<=line )|(?<=column )|(?<=char ))\d+")
"""Ids, counts of tokens, and places in a text that was being parsed."""


def classify(
    failure: Failed | None, calls: dict[str, Any], task_input: Any, steps: Sequence[Step]
) -> tuple[Mishap | None, str]:
    """The mishap and its cause. What a model's endpoint did comes before the crash that it led to."""
    if failure and failure.timed_out:
        return "timed_out", failure.feedback.rpartition(": ")[2]  # Each is stuck at a line of its own.
    if calls["refusal"]:
        return "refused", _common(calls["refusal"], [task_input])
    if failure is None:
        return ("cut_off", CUT_OFF) if calls["cut_off"] else (None, "")
    replies = [step.output for step in steps if step.kind == "model"]
    cause = _common(failure.feedback, [task_input, replies])
    if calls["cut_off"] and failure.fault == "program":
        return "cut_off", f"{CUT_OFF} Then {cause}"
    return "crashed", cause


def _common(message: str, particular: list[Any]) -> str:
    """The first line, without what it quotes of this one task and this one reply."""
    own = json.dumps(particular, ensure_ascii=False, default=str)

    def blanked(quoted: re.Match[str]) -> str:
        is_own = quoted[2] in own or quoted[2].replace('"', '\\"') in own
        return f"{quoted[1]}…{quoted[1]}" if is_own else quoted[0]

    line = _QUOTED_SOURCE.sub("", message.partition("\n")[0], count=1)
    return _VARYING.sub("…", _QUOTED.sub(blanked, line))[:_LONGEST_CAUSE]
