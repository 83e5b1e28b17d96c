"""The form for a classification: what the inputs of each label are about."""

from collections.abc import Iterable
from typing import Any

from optimizer.engine.journal.events import RolledOut
from optimizer.engine.search.proposers.labels import telling_words
from optimizer.engine.search.proposers.reflection import language
from optimizer.engine.search.proposers.reflection.evidence import one_line
from optimizer.engine.search.proposers.reflection.forms.parts import extended, object_schema, string_schema
from optimizer.engine.search.proposers.reflection.leaks import leak
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput, ReflectionPrompt, paragraphs

MOST_TOPICS = 5


def glossary(given: ReflectionInput, room: int) -> ReflectionPrompt:
    """One label at a time: shown them all, a small model only rewords their names.

    The label comes last in each entry, since a small model that has read "label: meaning" answers so too.
    """

    def render(*answers: dict[str, Any]) -> str:
        if not any(answer.get("topics") for answer in answers):
            raise ValueError("no form was filled in")
        topics = {
            label: _usable(given, answer.get("topics", ())) or telling_words(given.labels, label)
            for label, answer in zip(given.labels, answers, strict=True)
        }
        for most in range(MOST_TOPICS, 0, -1):
            text = extended(given.target, given.current, _entries(given, topics, most))
            if len(text) <= given.max_length:
                break
        return text

    prompts = [
        paragraphs(
            f"These inputs all have the answer {label}:\n"
            + "\n".join(f"- {one_line(task.input, room // 8)}" for task in tasks[:12]),
            'Answer in JSON. "topics": 3 to 5 short phrases, in their own words, for what these inputs are '
            "about.",
        )
        for label, tasks in given.labels.items()
    ]
    topics = {
        "type": "array",
        "items": string_schema(40) | {"minLength": 3},
        "minItems": 3,
        "maxItems": MOST_TOPICS,
    }
    return ReflectionPrompt(prompts, 100, object_schema(topics=topics), render)


def _usable(given: ReflectionInput, topics: Iterable[str]) -> list[str]:
    """One topic that is a whole task would have the whole glossary refused."""
    tasks = [task for found in given.labels.values() for task in found]
    return [topic for topic in dict.fromkeys(topics) if not leak("", " ".join([topic, *given.labels]), tasks)]


def _entries(given: ReflectionInput, topics: dict[str, list[str]], most: int) -> str:
    """Beside a text in another language there are no words of ours, and the topics are quotations."""
    lines = [f"Input: {', '.join(found[:most])}\nAnswer: {label}" for label, found in topics.items()]
    if all(map(_reply_is_output, given.rollouts)):
        lines.append(
            "You are a classifier: never answer or explain the input. "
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
