"""Rollouts as the reflector reads them: what was asked, what the agent did and what the metric said."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from optimizer.core.values import Outcome, Step
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.search.proposers.reflection.media import with_stand_ins

LABEL = 60
"""Expected answers up to this long are tallied as labels."""
SHORTEST_ROLLOUT = 700
"""Characters below which a rollout says too little, so that fewer are shown instead."""
ROOMY_STEP = 300
"""With this many characters for each step, what the model said between its calls is shown too."""
LONGEST_ERROR = 500


def clip(value: Any, limit: int) -> str:
    text = (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).strip()
    text = with_stand_ins(text)
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    return f"{text[:head]} … {text[len(text) - max(limit - head - 3, 0) :]}"


def one_line(value: Any, limit: int) -> str:
    return " ".join(clip(value, limit).split())


def runs(
    records: Sequence[RolledOut], room: int, actions_only: bool, contrasts: Sequence[RolledOut] = ()
) -> str:
    return numbered(fitting(records, room, actions_only, contrasts))


def fitting(
    records: Sequence[RolledOut], room: int, actions_only: bool, contrasts: Sequence[RolledOut] = ()
) -> dict[str, RolledOut]:
    """As many of the rollouts as fit in `room` characters, and always the first, each under its text."""
    passed = {record.task: record for record in contrasts}
    pairs = [(record, passed.get(record.task) if record.outcome.score < 1 else None) for record in records]
    count = len(records) + sum(contrast is not None for _, contrast in pairs)
    share = min(max(room // max(count, 1), SHORTEST_ROLLOUT), room)
    shown: dict[str, RolledOut] = {}
    for record, contrast in pairs:
        text = _run(record, share, actions_only)
        if contrast:
            text += f"\n{_contrast(contrast, share, actions_only)}"
        if sum(map(len, shown)) + len(text) > room and shown:
            break
        shown.setdefault(text, record)
    return shown


def numbered(shown: Iterable[str]) -> str:
    return "\n\n".join(f"Run {number}\n{text}" for number, text in enumerate(shown, 1))


def crash(records: Sequence[RolledOut], parents: Sequence[RolledOut]) -> str | None:
    """The commonest exception of a candidate's rollouts that its parent's did not have."""
    known = {record.outcome.cause for record in parents}
    crashed = [
        record.outcome
        for record in records
        if record.outcome.fault == "program" and record.outcome.cause not in known
    ]
    if not crashed:
        return None
    causes = Counter(outcome.cause for outcome in crashed)
    commonest = max(crashed, key=lambda outcome: causes[outcome.cause])
    return f"crashed the program ({one_line(commonest.feedback, LONGEST_ERROR)})"


def confusions(records: Sequence[RolledOut]) -> str:
    """The mistakes that recur, where the expected answers are short labels."""
    tally = Counter(
        (record.expected, one_line(record.outcome.output, LABEL))
        for record in records
        if record.outcome.score < 1 and isinstance(record.expected, str) and len(record.expected) <= LABEL
    )
    return "\n".join(
        f"- {times} times: answered {answer} where {expected} was right"
        for (expected, answer), times in tally.most_common(5)
        if times > 1
    )


def _run(record: RolledOut, room: int, actions_only: bool) -> str:
    outcome = record.outcome
    lines = [f"Input: {clip(record.input, room // 3)}"] if record.input not in ("", None) else []
    error = f"Error: {clip(outcome.feedback, max(room // 2, LONGEST_ERROR))}" if outcome.fault else ""
    if actions_only and outcome.tools:
        # A small model that sees the files' contents writes about this one case instead of how to work.
        lines.append(f"Actions: {_actions(outcome, room)}, then it stopped.")
        lines.append(error or f"Result: {one_line(outcome.feedback.strip().partition(chr(10))[0], 160)}")
        return "\n".join(lines)
    lines += _work(outcome, room, actions_only)
    if record.expected is not None and clip(record.expected, room) not in outcome.feedback:
        lines.append(f"Expected: {clip(record.expected, room // 5)}")
    lines.append(f"Score: {outcome.score:.2f}")
    if outcome.feedback:
        lines.append(error or f"Feedback: {clip(outcome.feedback, room // 3)}")
    if outcome.mishap in ("refused", "cut_off") and not outcome.fault:
        lines.append(f"Note: {clip(outcome.cause, room // 5)}")
    return "\n".join(lines)


def _contrast(record: RolledOut, room: int, actions_only: bool) -> str:
    outcome = record.outcome
    if actions_only and outcome.tools:
        return f"What worked: {_actions(outcome, room)}"
    return "\n".join(["What worked, for a larger model:", *_work(outcome, room, actions_only)])


def _actions(outcome: Outcome, room: int) -> str:
    actions = ", ".join(_call(step, 30, True) for step in outcome.steps if step.kind == "tool")
    return clip(actions, room // 2) or "none"


def _work(outcome: Outcome, room: int, actions_only: bool) -> list[str]:
    """The steps that led to the output, and the output."""
    calls = [step for step in outcome.steps if step.kind == "model"]
    steps = [step for step in outcome.steps if step.kind == "tool"]
    if not steps and len(calls) > 1:
        steps = calls
    elif not actions_only:
        # A reply that the program parsed, or failed to, often shows why the output is wrong.
        said = [step for step in calls if _said(step) not in ("", str(outcome.output).strip())]
        if room // 3 >= ROOMY_STEP * len([*steps, *said]) or not steps:
            steps = sorted([*said, *steps], key=lambda step: step.started)
    lines = []
    if steps:
        width = max(room // (3 * len(steps)), 60)
        done = "\n".join(f"  {_call(step, width, actions_only)} -> {_result(step, width)}" for step in steps)
        lines.append(f"Steps:\n  {clip(done, room // 2)}")
    return [*lines, f"Output: {clip(outcome.output, room // 5)}"]


def _said(step: Step) -> str:
    content = step.output.get("content") if isinstance(step.output, dict) else None
    return content.strip() if isinstance(content, str) else ""


def _call(step: Step, width: int, actions_only: bool) -> str:
    if step.kind == "model":
        return "model call"
    arguments = step.input.values() if isinstance(step.input, dict) else [step.input]
    shown = [one_line(each, width) for each in arguments if not actions_only or len(str(each)) <= width]
    return f"{step.name}({', '.join(shown)})"


def _result(step: Step, width: int) -> str:
    output = step.output
    if step.kind == "model" and isinstance(output, dict):
        output = output.get("content") or output.get("tool_calls")
    return one_line(step.error or output, width)
