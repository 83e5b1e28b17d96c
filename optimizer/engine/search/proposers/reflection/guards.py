"""Guards on a reflector's proposal, applied before any rollout is spent on it.

A refusal is one sentence addressed to the reflector, which is shown it and tries again.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from optimizer.core.values import Target, Task
from optimizer.engine.program.targets import jinja, passages, placeholders
from optimizer.engine.search.proposers.labels import by_label
from optimizer.engine.search.proposers.reflection import language
from optimizer.engine.search.proposers.reflection.evidence import one_line
from optimizer.engine.search.proposers.reflection.leaks import leak, words

FEWEST_LISTED = 4
LISTED_SHARE = 0.75
"""A text that names this many of a classification's labels, and this share of them, is a list of them."""


@dataclass(frozen=True)
class Checked:
    """The value to try, or the reason why not."""

    value: str | None
    refusal: str | None


def check_text(
    target: Target, current: str, text: str, *, max_length: int, answers: Sequence[Task] = ()
) -> Checked:
    """Accept a text, with its literal braces escaped where the target is a template, or refuse it."""
    if not text.strip():
        return Checked(
            None, "The new text is empty: write the whole text that should replace the current one."
        )
    if re.search("[\ud800-\udfff]", text):
        return Checked(None, "The new text holds half of a Unicode character: write it again in plain text.")
    # A program may join this text to another, so the space around it is not the reflector's to change.
    if body := current.strip():
        before, _, after = current.partition(body)
        text = before + text.strip() + after
    else:
        text = text.strip()
    text, fields = placeholders.protect(target, _restored(target, current, text))
    for passage in target.keep:
        text = text.replace(placeholders.protect(target, passage)[0], passage)
    faults = chain(
        _fixed_part_faults(target, current, text),
        _placeholder_faults(target, current, fields),
        _template_faults(target, current, text),
        _content_faults(current, text, max(max_length, len(current)), answers),
    )
    refusal = next(faults, None)
    return Checked(None, refusal) if refusal else Checked(text, None)


def _restored(target: Target, current: str, text: str) -> str:
    """The text with its front matter, parameters and kept sections put back, where their place is plain."""
    if (parameters := passages.parameters(current)) in target.keep:
        text = text.replace(parameters, "")
        text = f"{text.removesuffix(passages.parameters(text)).rstrip()}\n\n{parameters}"
    if front := passages.front_matter(current):
        gap = current[len(front) :].removesuffix(current[len(front) :].lstrip()) or "\n"
        text = front + gap + text.removeprefix(passages.front_matter(text)).lstrip()
    for passage in target.keep:
        heading = passage.partition("\n")[0]
        if [current[start:end] for start, end in passages.sections(current, heading)] != [passage]:
            continue
        if len(places := passages.sections(text, heading)) != 1:
            continue
        start, end = places[0]
        # What was appended to the text is meant for all of it, and goes before a kept last section.
        added = text[start + len(passage) : end].strip() if text.startswith(passage, start) else ""
        text = text[:start] + (f"{added}\n\n" if added else "") + passage + text[end:]
    return text


def _fixed_part_faults(target: Target, current: str, text: str) -> Iterator[str]:
    for passage in target.keep:
        if passage not in text:
            yield f'The new text changes "{one_line(passage, 120)}", which must stay: copy it to the letter.'
    roles = passages.ROLE.findall(current)
    if passages.ROLE.findall(text) != roles and any(map(passages.ROLE.search, target.keep)):
        shown = one_line(" ".join(roles), 400)
        yield f"The messages must stay: write exactly {shown}, in that order, as they are."


def _placeholder_faults(target: Target, current: str, fields: list[str]) -> Iterator[str]:
    kept = target.placeholders
    if lost := [field for field in dict.fromkeys(kept) if field not in fields]:
        yield f"The new text lost {', '.join(lost)}, which the program fills in: keep it, spelled exactly so."
    allowed = {*kept, *placeholders.protect(target, current)[1]}
    if invented := [field for field in dict.fromkeys(fields) if field not in allowed]:
        mend = f"use only {', '.join(dict.fromkeys(kept))}" if kept else "write it without placeholders"
        yield f"The new text has {', '.join(invented[:5])}, which the program does not fill in: {mend}."
    ordered = list(filter(placeholders.is_positional, kept))
    if list(filter(placeholders.is_positional, fields)) != ordered:
        yield f"The program fills placeholders by position: write exactly {' '.join(ordered)}, in that order."


def _template_faults(target: Target, current: str, text: str) -> Iterator[str]:
    if target.jinja:
        yield from _tag_faults(current, text)
    # An f-string that is then given to `str.format` has placeholders with doubled braces.
    if target.template and any(field.startswith("{{") for field in target.placeholders):
        known = "|".join(map(re.escape, target.placeholders))
        old, new = (set(re.findall(r"[{}]+", re.sub(known, "", version))) for version in (current, text))
        if not new <= old:
            yield "The program fills this text twice, so it can hold no new braces: write it without them."


def _tag_faults(current: str, text: str) -> Iterator[str]:
    """A variable may exist only inside its loop or condition, so no tag may move to another."""
    if (error := jinja.syntax_error(text)) and not jinja.syntax_error(current):
        yield f"The new text is not a valid template ({error}): write no {{{{, {{% or {{# of your own."
    old, new = jinja.tags(current), jinja.tags(text)
    blocks = list(filter(jinja.is_block, old))
    if list(filter(jinja.is_block, new)) != blocks:
        shown = one_line(" ".join(blocks), 400)
        yield f"The template's logic must stay: write exactly {shown}, in that order."
    before, after = jinja.scopes(old), jinja.scopes(new)
    for tag, scopes in before.items():
        now = after.get(tag, set())
        if not scopes <= now or (jinja.TOP not in scopes and scopes != now):
            yield f"The new text moves {tag} to another branch or loop of the template: leave it where it is."


def _content_faults(current: str, text: str, limit: int, answers: Sequence[Task]) -> Iterator[str]:
    if text.strip() == current.strip():
        yield "The new text is the same as the current one: change something that the feedback points to."
    if len(text) > limit:
        yield f"The new text has {len(text)} characters and the limit is {limit}: make it shorter."
    if copied := leak(current, text, answers):
        yield copied
    # A model that is given a list of labels seldom answers with one that the list lacks.
    labels = list(by_label(answers))
    missing = _left_out(text, labels)
    if not set(missing) <= set(_left_out(current, labels)):
        yield f"The new text lists the labels but leaves out {', '.join(missing)}: cover every one."
    if language.departs(current, text):
        name = language.foreign(current) or "English"
        yield f"The new text changes language: write in {name}, and put words of another language in quotes."


def _left_out(text: str, labels: Sequence[str]) -> list[str]:
    """The labels that a text lacks, if it is a list of them."""

    def spaced(name: str) -> str:
        return f" {' '.join(words(name.replace('_', ' ')))} "

    said = spaced(text) if labels else ""
    missing = [label for label in labels if spaced(label) not in said]
    is_list = len(labels) - len(missing) >= max(FEWEST_LISTED, LISTED_SHARE * len(labels))
    return missing if is_list else []
