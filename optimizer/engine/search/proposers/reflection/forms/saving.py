"""The forms for a program that is to spend less: a shorter text, or an order to say less."""

from typing import Any

from optimizer.engine.search.proposers.reflection.evidence import one_line, runs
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

FEWEST_CHARACTERS_PER_TOKEN = 1.5
TOKENS_OF_JSON = 30


def shorter_text(given: ReflectionInput) -> ReflectionPrompt:
    fixed = [*given.target.placeholders, *(f'"{one_line(passage, 80)}"' for passage in given.target.keep)]
    prompt = paragraphs(
        "These instructions work, but they are too long.",
        f"Instructions:\n{given.current}",
        ("Keep these exactly: ", " ".join(fixed)),
        ("Do not repeat this: ", "".join(given.setbacks[-1:])),
        f'Answer in JSON. "text": the same instructions, shorter: at most {given.max_length} characters. '
        "Keep every rule, and the format of the answer.",
        in_its_language(given),
    )
    # A schema's limit cuts a text off in mid-word, so it is set where the guard would refuse the text anyway.
    schema = object_schema(text=string_schema(len(given.current) + TOKENS_OF_JSON))
    tokens = int(len(given.current) / FEWEST_CHARACTERS_PER_TOKEN) + TOKENS_OF_JSON
    return ReflectionPrompt([prompt], tokens, schema, lambda answer: answer["text"].strip())


def shorter_replies(given: ReflectionInput, room: int) -> ReflectionPrompt:
    def render(answer: dict[str, Any]) -> str:
        return extended(given.target, given.current, sentence(answer["rule"]))

    prompt = paragraphs(
        "A model does its work well, but it says or does more than it needs to.",
        runs(given.rollouts[:2], room, actions_only=True),
        'Answer in JSON. "rule": one short order that makes its replies shorter or its steps fewer, and '
        "leaves the format of the answer as it is.",
        in_its_language(given),
    )
    return ReflectionPrompt([prompt], 80, object_schema(rule=string_schema(140)), render)
