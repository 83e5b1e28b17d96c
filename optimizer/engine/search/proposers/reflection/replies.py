"""Takes the new text out of a reflector's reply."""

import re
from collections.abc import Sequence

from optimizer.engine.scoring.evaluator import Reply

_TAG = re.compile(r"<(/?)(new_value|edit|think|thinking|reasoning)\s*>", re.IGNORECASE)
_EDIT = re.compile(r"\s*<old>(.*?)</old>\s*<new>(.*)</new>\s*", re.DOTALL | re.IGNORECASE)


class Unreadable(Exception):
    """Its message is addressed to the reflector."""


def finished(replies: Sequence[Reply]) -> list[str]:
    """Their texts, with "" for one that was cut off: what looks complete in it may be a draft."""
    are_cut = [reply.finish_reason in ("length", "content_filter") for reply in replies]
    if all(are_cut):
        raise Unreadable("The reply was cut off before it was complete: think less and write a shorter one.")
    return ["" if is_cut else reply.text for reply, is_cut in zip(replies, are_cut, strict=True)]


def proposed_text(current: str, reply: str) -> str:
    """From a `<new_value>` block, or any number of `<edit><old>..</old><new>..</new></edit>`."""
    blocks, unclosed = _blocks(reply)
    # A reply may also mention the tags, as in "between <new_value> and </new_value>".
    values = [body for tag, body in blocks if tag == "new_value" and body.strip(" `.…") != "and"]
    edits = [body for tag, body in blocks if tag == "edit"]
    if values:
        return values[-1]
    if unclosed in ("new_value", "edit"):
        raise Unreadable(f"The reply opens <{unclosed}> and never closes it: end with </{unclosed}>.")
    if not edits:
        raise Unreadable("The reply holds no new text: write it between <new_value> and </new_value>.")
    for body in edits:
        current = _edited(current, body)
    return current


def _blocks(reply: str) -> tuple[list[tuple[str, str]], str | None]:
    """The answer's tagged blocks, without drafts inside reasoning, and the tag left open at the end."""
    blocks: list[tuple[str, str]] = []
    inside, start = None, 0
    for match in _TAG.finditer(reply):
        closes, tag = bool(match[1]), match[2].lower()
        if inside == tag and closes:
            if tag in ("new_value", "edit"):
                blocks.append((tag, reply[start : match.start()]))
            inside = None
        elif not closes and inside in (None, tag):
            inside, start = tag, match.end()
        elif inside is None and tag not in ("new_value", "edit"):
            blocks.clear()  # Some chat templates open the reasoning themselves, so only its end shows.
    return blocks, inside


def _edited(text: str, body: str) -> str:
    if not (edit := _EDIT.fullmatch(body)):
        raise Unreadable(
            "An edit is malformed: write <edit><old>exact passage</old><new>its replacement</new></edit>."
        )
    old, new = edit.groups()
    if not old.strip():
        return text.rstrip() + "\n" + new.strip()
    if text.count(old) == 1:
        return text.replace(old, new)
    found = list(re.finditer(r"\s+".join(map(re.escape, old.split())), text))
    shown = " ".join(old.split())[:60]
    if not found:
        raise Unreadable(f'The passage "{shown}" is not in the current text: copy it exactly into <old>.')
    if len(found) > 1:
        raise Unreadable(
            f'The passage "{shown}" occurs {len(found)} times: put more of its context into <old>.'
        )
    return text[: found[0].start()] + new.strip() + text[found[0].end() :]
