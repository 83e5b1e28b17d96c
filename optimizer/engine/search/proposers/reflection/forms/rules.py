"""The form for a prompt without tools: a few rules to add to it."""

from typing import Any

from optimizer.engine.search.proposers.reflection.evidence import clip, confusions, runs
from optimizer.engine.search.proposers.reflection.forms.parts import (
    extended,
    object_schema,
    sentence,
    string_schema,
)
from optimizer.engine.search.proposers.reflection.prompts import (
    ReflectionInput,
    ReflectionPrompt,
    in_its_language,
    paragraphs,
)


def new_rules(given: ReflectionInput, room: int) -> ReflectionPrompt:
    def render(answer: dict[str, Any]) -> str:
        rules = [rule for rule in dict.fromkeys(map(sentence, answer["rules"])) if rule not in given.current]
        return extended(given.target, given.current, "\n".join(rules)) if rules else given.current

    prompt = paragraphs(
        "A model follows these instructions, and gave wrong answers.",
        f"Instructions:\n{clip(given.current, 1200)}",
        ("Goal: ", given.goal),
        runs(given.failures[:4], room, actions_only=True, contrasts=given.contrasts),
        ("Mistakes that recur:\n", confusions(given.earlier)),
        ("Do not repeat this: ", "".join(given.setbacks[-1:])),
        'Answer in JSON. "mistake": one sentence on how the outputs differ from the expected answers. '
        '"rules": 1 to 3 short new instructions that would have led to the expected answers. Each must '
        "hold for other inputs too, so do not quote an input.",
        in_its_language(given),
    )
    rules = {"type": "array", "items": string_schema(180), "minItems": 1, "maxItems": 3}
    return ReflectionPrompt([prompt], 260, object_schema(mistake=string_schema(200), rules=rules), render)
