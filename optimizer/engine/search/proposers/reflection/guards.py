"""Guards on a reflector's proposal, applied before any rollout is spent on it.

A refusal is one sentence addressed to the reflector, which is shown it and tries again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from optimizer.core.values import Target, Task
from optimizer.engine.program.targets import placeholders
from optimizer.engine.search.proposers.labels import by_label
from optimizer.engine.search.proposers.reflection import fixed, language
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
    text, fields = placeholders.protect(target, fixed.restored(target, current, text))
    for passage in target.keep:
        text = text.replace(placeholders.protect(target, passage)[0], passage)
    refusal = (
        fixed.kept_fault(target, text)
        or fixed.role_fault(target, current, text)
        or _placeholder_fault(target, current, fields)
        or fixed.tag_fault(target, current, text)
        or _second_filling_fault(target, current, text)
        or _unchanged(current, text)
        or _too_long(text, max(max_length, len(current)))
        or leak(current, text, answers)
        or _label_fault(current, text, list(by_label(answers)))
        or _language_fault(current, text)
    )
    return Checked(None, refusal) if refusal else Checked(text, None)


def _unchanged(current: str, text: str) -> str | None:
    if text.strip() != current.strip():
        return None
    return "The new text is the same as the current one: change something that the feedback points to."


def _too_long(text: str, limit: int) -> str | None:
    if len(text) <= limit:
        return None
    return f"The new text has {len(text)} characters and the limit is {limit}: make it shorter."


def _language_fault(current: str, text: str) -> str | None:
    if not language.departs(current, text):
        return None
    name = language.foreign(current) or "English"
    return f"The new text changes language: write in {name}, and put words of another language in quotes."


def _label_fault(current: str, text: str, labels: Sequence[str]) -> str | None:
    """A model that is given a list of labels seldom answers with one that the list lacks."""
    missing = _left_out(text, labels)
    if set(missing) <= set(_left_out(current, labels)):
        return None
    return f"The new text lists the labels but leaves out {', '.join(missing)}: cover every one."


def _left_out(text: str, labels: Sequence[str]) -> list[str]:
    """The labels that a text lacks, if it is a list of them."""

    def spaced(name: str) -> str:
        return f" {' '.join(words(name.replace('_', ' ')))} "

    said = spaced(text) if labels else ""
    missing = [label for label in labels if spaced(label) not in said]
    is_list = len(labels) - len(missing) >= max(FEWEST_LISTED, LISTED_SHARE * len(labels))
    return missing if is_list else []


def _placeholder_fault(target: Target, current: str, fields: list[str]) -> str | None:
    kept = target.placeholders
    if lost := [each for each in dict.fromkeys(kept) if each not in fields]:
        return (
            f"The new text lost {', '.join(lost)}, which the program fills in: keep it, spelled exactly so."
        )
    allowed = {*kept, *placeholders.protect(target, current)[1]}
    if invented := [each for each in dict.fromkeys(fields) if each not in allowed]:
        mend = f"use only {', '.join(dict.fromkeys(kept))}" if kept else "write it without placeholders"
        return f"The new text has {', '.join(invented[:5])}, which the program does not fill in: {mend}."
    ordered = [each for each in kept if placeholders.is_positional(each)]
    if [each for each in fields if placeholders.is_positional(each)] != ordered:
        return (
            f"The program fills placeholders by position: write exactly {' '.join(ordered)}, in that order."
        )
    return None


def _second_filling_fault(target: Target, current: str, text: str) -> str | None:
    """An f-string that is then given to `str.format` has placeholders with doubled braces."""
    if not target.template or not any(each.startswith("{{") for each in target.placeholders):
        return None
    known = "|".join(map(re.escape, target.placeholders))
    old, new = (set(re.findall(r"[{}]+", re.sub(known, "", each))) for each in (current, text))
    if new <= old:
        return None
    return "The program fills this text twice, so it can hold no new braces: write it without them."
