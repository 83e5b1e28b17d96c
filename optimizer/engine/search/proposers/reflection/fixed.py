"""The parts of a text that no rewrite may change: its front matter, kept passages, roles and Jinja tags."""

from optimizer.core.values import Target
from optimizer.engine.program.targets import jinja, passages
from optimizer.engine.search.proposers.reflection.evidence import one_line


def restored(target: Target, current: str, text: str) -> str:
    """The text with the front matter and the kept sections as they were, where their place is plain."""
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


def kept_fault(target: Target, text: str) -> str | None:
    for passage in target.keep:
        if passage not in text:
            return f'The new text changes "{one_line(passage, 120)}", which must stay: copy it to the letter.'
    return None


def role_fault(target: Target, current: str, text: str) -> str | None:
    old, new = passages.ROLE.findall(current), passages.ROLE.findall(text)
    if new == old or not any(map(passages.ROLE.search, target.keep)):
        return None
    return (
        f"The messages must stay: write exactly {one_line(' '.join(old), 400)}, in that order, as they are."
    )


def tag_fault(target: Target, current: str, text: str) -> str | None:
    """A variable may exist only inside its loop or condition, so no tag may move to another."""
    if not target.jinja:
        return None
    if (error := jinja.syntax_error(text)) and not jinja.syntax_error(current):
        return f"The new text is not a valid template ({error}): write no {{{{, {{% or {{# of your own."
    old, new = jinja.tags(current), jinja.tags(text)
    blocks = list(filter(jinja.is_block, old))
    if list(filter(jinja.is_block, new)) != blocks:
        return (
            f"The template's logic must stay: write exactly {one_line(' '.join(blocks), 400)}, in that order."
        )
    before, after = jinja.scopes(old), jinja.scopes(new)
    for tag, scopes in before.items():
        now = after.get(tag, set())
        if not scopes <= now or (jinja.TOP not in scopes and scopes != now):
            return (
                f"The new text moves {tag} to another branch or loop of the template: leave it where it is."
            )
    return None
