"""What a judge is shown of a rollout, as plain data: in a run, in its examples and when it is aligned."""

import json
from collections.abc import Iterable
from typing import Any

from optimizer.core.values import Step

Work = dict[str, Any]
"""The "output", and any of the "task", its "reference" and the "actions", which are a line for each call."""
IDENTICAL, SWAYED = "identical", "swayed"
"""The parts of `prefer`: the output equals the reference; the judge chose one position in both orders."""


def work_of(task: Any, reference: Any, steps: Iterable[Step], output: Any) -> Work:
    actions = [
        f"{step.name}({_brief(step.input, 300)}) -> {_brief(step.error or step.output, 200)}"
        for step in steps
        if step.kind == "tool"
    ]
    given = {"task": task, "reference": reference, "actions": actions or None}
    return {name: value for name, value in given.items() if value is not None} | {"output": output}


def clipped(text: str, limit: int) -> str:
    """Cut in the middle: a reply tends to give its answer first or last."""
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


def _brief(value: Any, limit: int) -> str:
    is_text = value is None or isinstance(value, str)
    return clipped((value or "") if is_text else json.dumps(value, ensure_ascii=False, default=str), limit)
