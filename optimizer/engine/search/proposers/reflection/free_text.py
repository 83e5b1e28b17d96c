"""The prompt for a large reflector, which writes a new text or edits freely."""

from collections.abc import Iterable

from optimizer.engine.journal.events import RolledOut
from optimizer.engine.search.proposers.reflection import language, media
from optimizer.engine.search.proposers.reflection.evidence import clip, fitting, numbered, one_line
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput, ReflectionPrompt, paragraphs

LONG = 1200
"""Characters from which a text is edited instead of rewritten."""
MOST_IMAGES = 4
_SAVINGS = {"cost": "money", "tokens": "tokens", "time": "time"}


def free_text(given: ReflectionInput, room: int, sees_images: bool = False) -> ReflectionPrompt:
    """`room` is how many characters of prompt the model has space for."""
    target = given.target
    role = f"the {target.role}" if target.role else "a prompt"
    others = "\n".join(f"- {name}: {one_line(value, 400)}" for name, value in given.others.items())
    head = paragraphs(
        f'You are improving "{target.name}", {role} of an AI program, from how its runs went.',
        ("The program's goal: ", clip(given.goal, room // 10)),
        (
            "It is long, so you get one part, and what you write replaces only that part. Its outline:\n",
            clip(given.outline, room // 10),
        ),
        f"<current_value>\n{given.current}\n</current_value>",
        ("The program's other settings, for context:\n", clip(others, room // 10)),
        ("The agent's tools:\n", clip(given.tool_list(300), room // 10)),
        given.agent,
    )
    setbacks = "\n".join(f"- {setback}" for setback in given.setbacks)
    tail = paragraphs(
        ("Other tasks of each kind, and their right answers:\n", clip("\n".join(given.samples), room // 3)),
        ("Mistakes that recur:\n", given.mistakes),
        ("What was tried before:\n", clip(setbacks, room // 5)),
        "\n".join([*_aim(given), *_limits(given, room)]),
        _answer(given),
    )
    shown = fitting(given.rollouts, max(room - len(head) - len(tail), 400), False, given.contrasts)
    images = _images(shown.values()) if sees_images else {}
    return ReflectionPrompt([paragraphs(head, numbered(shown), tail)], images=images)


def _aim(given: ReflectionInput) -> list[str]:
    if given.minimize is None:
        aim = ["Find what the failures have in common, and say what to do about it. Keep what already works."]
    else:
        aim = [
            f"The program must do as well as now on less {_SAVINGS[given.minimize]}. Every call reads this "
            "text, so make it shorter: drop what the model would do anyway and what is said twice, and keep "
            "each rule that decides an answer.",
            "Writing costs more than reading. Where these runs say or do more than they need to, ask for "
            "shorter replies and fewer steps, in the same format.",
        ]
    if given.contrasts:
        aim.append(
            "A smaller model now runs the program. See what the larger one did differently where it worked, "
            "and spell that out in plain steps."
        )
    return aim


def _limits(given: ReflectionInput, room: int) -> list[str]:
    target = given.target
    limits = [
        "The text must serve new tasks: teach a way of working or a general rule, and never copy a task's "
        "input, answer or fix into it.",
        f"The text has {len(given.current)} characters, and the limit is {given.max_length}. Every call pays "
        "for it, so use the room only for what decides an answer.",
        f"Write in {language.foreign(given.current) or 'the same language as the current text'}.",
    ]
    if target.jinja:
        limits.append(
            "It is a template. Keep every {{ }}, {% %} and {# #} tag exactly and in its place, and add none."
        )
    elif target.placeholders:
        limits.append(f"Keep these placeholders exactly, and add no others: {' '.join(target.placeholders)}")
    limits += [f'Keep this passage to the letter: "{one_line(passage, 160)}"' for passage in target.keep]
    if given.label_names:
        names = clip(", ".join(given.label_names), room // 4)
        limits.append(f"If you list or define the labels, cover every one: {names}")
    return limits


def _answer(given: ReflectionInput) -> str:
    whole = "the whole new part" if given.outline else "the whole new text"
    if len(given.current) < LONG or (given.minimize and given.max_length < len(given.current)):
        return f"Reply with {whole} between <new_value> and </new_value>."
    return (
        "The text is long, so prefer a few small edits. Give each as <edit><old>a passage that occurs "
        "once in the text</old><new>its replacement</new></edit>. Only if most of it must change, reply "
        f"with {whole} between <new_value> and </new_value> instead."
    )


def _images(records: Iterable[RolledOut]) -> dict[str, str]:
    """The first of each run, under the number and the stand-in that the prompt has for it."""
    firsts = {number: next(media.images(record), None) for number, record in enumerate(records, 1)}
    found = [(f"Run {number}: {media.with_stand_ins(url)}", url) for number, url in firsts.items() if url]
    return dict(found[:MOST_IMAGES])
