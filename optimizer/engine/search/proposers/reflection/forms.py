"""A small reflector rambles when it may write freely, so it fills in a short form under a JSON schema."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from optimizer.core.values import Target
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.program.targets import judges, passages, used
from optimizer.engine.search.proposers.labels import telling_words
from optimizer.engine.search.proposers.reflection import language
from optimizer.engine.search.proposers.reflection.evidence import clip, one_line, runs
from optimizer.engine.search.proposers.reflection.leaks import leak
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput, ReflectionPrompt, paragraphs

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
MOST_TOPICS = 5
MOST_DESCRIBED = 30
"""Each label takes a call. Where there are more, the model describes only those that were just missed."""
SHORTEST_ENTRY = 26
"""Characters of a glossary's entry with one topic, besides its label."""
FEWEST_CHARACTERS_PER_TOKEN = 1.5
TOKENS_OF_JSON = 30


def form(given: ReflectionInput, room: int) -> ReflectionPrompt:
    """The form that suits the target. `room` is how many characters of rollouts it may show."""
    if given.minimize:
        return (
            _shorter_text(given) if given.max_length < len(given.current) else _shorter_replies(given, room)
        )
    if "description" in given.target.role:
        return _tool_description(given, room)
    if given.tools:
        return _way_of_working(given, room)
    glossary = sum(2 * len(label) + SHORTEST_ENTRY for label in given.labels)
    has_topics = given.labels and given.target.role != judges.ROLE  # Good and bad are no topics.
    if has_topics and len(given.current) + glossary <= given.max_length:
        return _glossary(given, room)
    return _new_rules(given, room)


def read_form(asked: ReflectionPrompt, replies: Sequence[str]) -> str | None:
    """The text that the filled-in forms stand for, or None if a reply is no such form."""
    if asked.render is None:
        return None
    try:
        return asked.render(*map(_filled_in, replies))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _filled_in(reply: str) -> Any:
    """A server that cannot bind a reply to a schema leaves it among reasoning and code fences."""
    answer = reply.rpartition("</think>")[2]
    try:
        return json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))[0]
    except ValueError:
        return {}


def _way_of_working(given: ReflectionInput, room: int) -> ReflectionPrompt:
    def render(answer: dict[str, Any]) -> str:
        orders = dict.fromkeys(map(_sentence, answer["steps"]))
        steps = [f"{number}. {order}" for number, order in enumerate(orders, 1)]
        text = "\n".join([_sentence(answer["goal"]), *steps, _sentence(answer["stop"])])
        target = given.target
        if target.placeholders or target.keep or given.outline or len(target.value) > LONGEST_REPLACED:
            text = extended(target, target.value, text)
        else:
            text = _escape(target, text)
        return _for_any_task(given, shown, text)

    shown, foreign = given.failures[:2], _in_its_language(given)
    called = {step.name for run in shown for step in run.outcome.steps if step.kind == "tool"}
    prompt = paragraphs(
        "An agent missed its goal. Write better instructions for it.",
        f"Its tools:\n{given.tool_list(100)}",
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
    step = _string_schema(130) if foreign else {"type": "string", "pattern": pattern}
    steps = {"type": "array", "items": step, "minItems": 2, "maxItems": 5}
    return ReflectionPrompt(
        [prompt], 260, _object_schema(goal=_string_schema(180), steps=steps, stop=_string_schema(140)), render
    )


def _for_any_task(given: ReflectionInput, shown: Sequence[RolledOut], text: str) -> str:
    """A small model names the file or function of the task that it was shown, and so misleads the others."""
    if len({str(run.input) for run in (*given.rollouts, *given.earlier)}) < 2:
        return text
    common = " ".join([given.goal, given.target.value, given.tool_list(100)])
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
    for placeholder in filter(_is_named, given.target.placeholders):
        filled = given.current.replace(placeholder, rollout.input)
        if used(given.target, filled, rollout.outcome.steps):
            return placeholder
    return None


def _tool_description(given: ReflectionInput, room: int) -> ReflectionPrompt:
    def render(answer: dict[str, Any]) -> str:
        description = _escape(given.target, _sentence(answer["description"]))
        return " ".join([description, *given.target.keep, *given.target.placeholders])

    prompt = paragraphs(
        "An agent missed its goal. Perhaps it misunderstood one of its tools.",
        ("Goal: ", given.goal),
        ("Its tools:\n", given.tool_list(100)),
        runs(given.failures[:3], room, actions_only=True),
        f"One tool's description is: {clip(given.current, 500)}",
        'Answer in JSON. "description": a better one, which says what the tool does and when to use it.',
        _in_its_language(given),
    )
    return ReflectionPrompt([prompt], 120, _object_schema(description=_string_schema(240)), render)


def _glossary(given: ReflectionInput, room: int) -> ReflectionPrompt:
    """For a classification, one label at a time: shown them all, a small model only rewords their names.

    The label comes last in each entry, since a small model that has read "label: meaning" answers so too.
    """

    def render(*answers: dict[str, Any]) -> str:
        if not any(answer.get("topics") for answer in answers):
            raise ValueError("no form was filled in")
        topics = telling_words(given.labels)
        for label, answer in zip(described, answers, strict=True):
            topics[label] = _usable(given, answer.get("topics", ())) or topics[label]
        for most in range(MOST_TOPICS, 0, -1):
            text = extended(given.target, given.current, _entries(given, topics, most))
            if len(text) <= given.max_length:
                break
        return text

    described = list(given.labels)
    if len(described) > MOST_DESCRIBED:
        described = list(dict.fromkeys(failure.expected for failure in given.failures))
    prompts = [
        paragraphs(
            f"These inputs all have the answer {label}:\n"
            + "\n".join(f"- {one_line(task.input, room // 8)}" for task in given.labels[label][:12]),
            'Answer in JSON. "topics": 3 to 5 short phrases, in their own words, for what these inputs are '
            "about.",
        )
        for label in described
    ]
    topics = {
        "type": "array",
        "items": _string_schema(40) | {"minLength": 3},
        "minItems": 3,
        "maxItems": MOST_TOPICS,
    }
    return ReflectionPrompt(prompts, 100, _object_schema(topics=topics), render)


def _usable(given: ReflectionInput, topics: Iterable[str]) -> list[str]:
    """One topic that is a whole task would have the whole glossary refused."""
    tasks = [task for found in given.labels.values() for task in found]
    return [topic for topic in dict.fromkeys(topics) if not leak("", " ".join([topic, *given.labels]), tasks)]


def _entries(given: ReflectionInput, topics: dict[str, list[str]], most: int) -> str:
    """Beside a text in another language there are no words of ours, and the topics are quotations."""
    lines = [f"Input: {', '.join(found[:most])}\nAnswer: {label}" for label, found in topics.items()]
    if all(map(_reply_is_output, given.rollouts)):
        lines.append(
            "\nYou are a classifier: never answer or explain the input. "
            f"Output only its label, one of: {', '.join(given.labels)}."
        )
    entries = "\n".join(lines)
    if not language.departs(given.current, entries):
        return entries
    return "\n".join(f'"{", ".join(found[:most])}" -> "{label}"' for label, found in topics.items())


def _reply_is_output(rollout: RolledOut) -> bool:
    """False if the program picks its output from a larger reply, which a bare label would break."""
    replies = [step.output for step in rollout.outcome.steps if step.kind == "model"]
    reply = replies[-1].get("content") if replies and isinstance(replies[-1], dict) else None
    return str(reply).strip().casefold().startswith(str(rollout.outcome.output).strip().casefold())


def _new_rules(given: ReflectionInput, room: int) -> ReflectionPrompt:
    """For a prompt without tools: a few rules to add to it."""

    def render(answer: dict[str, Any]) -> str:
        rules = [rule for rule in dict.fromkeys(map(_sentence, answer["rules"])) if rule not in given.current]
        return extended(given.target, given.current, "\n".join(rules)) if rules else given.current

    prompt = paragraphs(
        "A model follows these instructions, and gave wrong answers.",
        f"Instructions:\n{clip(given.current, 1200)}",
        ("Goal: ", given.goal),
        runs(given.failures[:4], room, actions_only=True, contrasts=given.contrasts),
        ("Other inputs, and their right answers:\n", "\n".join(given.samples)),
        ("Mistakes that recur:\n", given.mistakes),
        given.agent,
        ("Do not repeat this: ", "".join(given.setbacks[-1:])),
        'Answer in JSON. "mistake": one sentence on how the outputs differ from the expected answers. '
        '"rules": 1 to 3 short new instructions that would have led to the expected answers. Each must '
        "hold for other inputs too, so do not quote an input.",
        _in_its_language(given),
    )
    rules = {"type": "array", "items": _string_schema(180), "minItems": 1, "maxItems": 3}
    return ReflectionPrompt([prompt], 260, _object_schema(mistake=_string_schema(200), rules=rules), render)


def _shorter_text(given: ReflectionInput) -> ReflectionPrompt:
    fixed = [*given.target.placeholders, *(f'"{one_line(passage, 80)}"' for passage in given.target.keep)]
    prompt = paragraphs(
        "These instructions work, but they are too long.",
        f"Instructions:\n{given.current}",
        ("Keep these exactly: ", " ".join(fixed)),
        ("Do not repeat this: ", "".join(given.setbacks[-1:])),
        f'Answer in JSON. "text": the same instructions, shorter: at most {given.max_length} characters. '
        "Keep every rule, and the format of the answer.",
        _in_its_language(given),
    )
    # A schema's limit cuts a text off in mid-word, so it is set where the guard would refuse the text anyway.
    schema = _object_schema(text=_string_schema(len(given.current) + TOKENS_OF_JSON))
    tokens = int(len(given.current) / FEWEST_CHARACTERS_PER_TOKEN) + TOKENS_OF_JSON
    return ReflectionPrompt([prompt], tokens, schema, lambda answer: answer["text"].strip())


def _shorter_replies(given: ReflectionInput, room: int) -> ReflectionPrompt:
    def render(answer: dict[str, Any]) -> str:
        return extended(given.target, given.current, _sentence(answer["rule"]))

    prompt = paragraphs(
        "A model does its work well, but it says or does more than it needs to.",
        runs(given.rollouts[:2], room, actions_only=True),
        'Answer in JSON. "rule": one short order that makes its replies shorter or its steps fewer, and '
        "leaves the format of the answer as it is.",
        _in_its_language(given),
    )
    return ReflectionPrompt([prompt], 80, _object_schema(rule=_string_schema(140)), render)


def _in_its_language(given: ReflectionInput) -> str:
    name = language.foreign(given.current)
    return f"Write in {name}." if name else ""


def _string_schema(length: int) -> dict[str, Any]:
    return {"type": "string", "minLength": 8, "maxLength": length}


def _object_schema(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _sentence(text: str) -> str:
    text = re.sub(r"^\s*(?:step\s*)?\d+[.):]\s+", "", " ".join(text.split()), flags=re.IGNORECASE)
    return text[:1].upper() + text[1:] if " " in text and "_" not in text.split()[0] else text


def _escape(target: Target, text: str) -> str:
    """A named placeholder that the model repeats stays one."""
    if not target.template:
        return text
    text = text.replace("{", "{{").replace("}", "}}")
    for slot in filter(_is_named, target.placeholders):
        text = text.replace(f"{{{slot}}}", slot)
    return text


def _is_named(placeholder: str) -> bool:
    """Only such a one can be filled in twice."""
    return bool(re.search(r"[{($][^\W\d]", placeholder))


def extended(target: Target, current: str, addition: str) -> str:
    """A template usually ends with the input, so what is added goes before the section that holds it."""
    current, addition = current.strip(), _escape(target, addition)
    headings = passages.headings(current)
    last = headings[-1].start if len(headings) > 1 else 0
    if not any(placeholder in current[last:] for placeholder in target.placeholders):
        return f"{current}\n{addition}".strip()
    if not last:
        return f"{addition}\n{current}".strip()
    return f"{current[:last].rstrip()}\n{addition}\n\n{current[last:]}"
