"""The forms for an agent with tools: a way of working, and a tool's description."""

import re
from collections.abc import Sequence
from typing import Any

from optimizer.engine.journal.events import RolledOut
from optimizer.engine.program.targets import used
from optimizer.engine.search.proposers.reflection.evidence import clip, runs
from optimizer.engine.search.proposers.reflection.forms.parts import (
    escape,
    extended,
    is_named,
    object_schema,
    sentence,
    string_schema,
)
from optimizer.engine.search.proposers.reflection.prompts import (
    ReflectionInput,
    ReflectionPrompt,
    in_its_language,
    paragraphs,
    tool_list,
)

LONGEST_REPLACED = 300
"""A starting text longer than this says more than a form can, so the way of working is added to it."""
_ANSWER = (
    'Answer in JSON. "goal": the goal, as an order. "steps": 3 to 5 short orders of the form "Use TOOL '
    'to ...", which lead to the goal with the files that exist. They give a way of working, not the '
    'solution. "stop": one sentence that says when to stop, starting with "Stop when".'
)
_ANSWER_IN_ANY_LANGUAGE = (
    'Answer in JSON. "goal": the goal, as an order. "steps": 3 to 5 short orders, each of which names a '
    'tool. They give a way of working, not the solution. "stop": one sentence that says when to stop.'
)


def way_of_working(given: ReflectionInput, room: int) -> ReflectionPrompt:
    def render(answer: dict[str, Any]) -> str:
        orders = dict.fromkeys(map(sentence, answer["steps"]))
        steps = [f"{number}. {order}" for number, order in enumerate(orders, 1)]
        text = "\n".join([sentence(answer["goal"]), *steps, sentence(answer["stop"])])
        target = given.target
        if target.placeholders or target.keep or given.outline or len(target.value) > LONGEST_REPLACED:
            text = extended(target, target.value, text)
        else:
            text = escape(target, text)
        return _for_any_task(given, shown, text)

    shown, foreign = given.failures[:2], in_its_language(given)
    called = {step.name for each in shown for step in each.outcome.steps if step.kind == "tool"}
    prompt = paragraphs(
        "An agent missed its goal. Write better instructions for it.",
        f"Its tools:\n{tool_list(given, 100)}",
        f"Its instructions were: {clip(given.current, 500)}",
        runs(shown, room, actions_only=True, contrasts=given.contrasts),
        ("It never used: ", ", ".join(name for name in given.tools if name not in called)),
        ("Do not repeat this: ", "".join(given.setbacks[-1:])),
        # Last, because a small model otherwise leaves it out of the instructions.
        ("Its goal: ", given.goal),
        _ANSWER_IN_ANY_LANGUAGE if foreign else _ANSWER,
        foreign,
    )
    pattern = rf'^Use ({"|".join(given.tools)}) to [^"\\\n]{{5,110}}$'
    step = string_schema(130) if foreign else {"type": "string", "pattern": pattern}
    steps = {"type": "array", "items": step, "minItems": 2, "maxItems": 5}
    return ReflectionPrompt(
        [prompt], 260, object_schema(goal=string_schema(180), steps=steps, stop=string_schema(140)), render
    )


def _for_any_task(given: ReflectionInput, shown: Sequence[RolledOut], text: str) -> str:
    """A small model names the file or function of the task that it was shown, and so misleads the others."""
    if len({str(each.input) for each in (*given.rollouts, *given.earlier)}) < 2:
        return text
    common = " ".join([given.goal, given.target.value, tool_list(given, 100)])
    for rollout in shown:
        if not isinstance(rollout.input, str) or len(rollout.input.split()) != 1:
            continue
        name = rf"(?<![^\W_]){re.escape(rollout.input)}(?!\w)"
        if re.search(name, common):
            continue
        if placeholder := _filled_with_input(given, rollout):
            text = placeholder.join(re.split(name, text))
        else:
            stand_in = "the given file" if "." in rollout.input else "the given input"
            text = re.sub(rf"(?:\bthe )?\w*{name}", stand_in, text)
    return text


def _filled_with_input(given: ReflectionInput, rollout: RolledOut) -> str | None:
    """The placeholder that took this rollout's input, if one did."""
    for placeholder in filter(is_named, given.target.placeholders):
        filled = given.current.replace(placeholder, rollout.input)
        if used(given.target, filled, rollout.outcome.steps):
            return placeholder
    return None


def tool_description(given: ReflectionInput, room: int) -> ReflectionPrompt:
    def render(answer: dict[str, Any]) -> str:
        description = escape(given.target, sentence(answer["description"]))
        return " ".join([description, *given.target.keep, *given.target.placeholders])

    prompt = paragraphs(
        "An agent missed its goal. Perhaps it misunderstood one of its tools.",
        ("Goal: ", given.goal),
        ("Its tools:\n", tool_list(given, 100)),
        runs(given.failures[:3], room, actions_only=True),
        f"One tool's description is: {clip(given.current, 500)}",
        'Answer in JSON. "description": a better one, which says what the tool does and when to use it.',
        in_its_language(given),
    )
    return ReflectionPrompt([prompt], 120, object_schema(description=string_schema(240)), render)
