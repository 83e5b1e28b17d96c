"""Tells a prompt that memorises its tasks' answers from one that names the labels of a classification.

It compares words, so it misses a paraphrased answer. The final test, on unseen tasks, gives one no credit.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from optimizer.core.values import Task
from optimizer.engine.search.proposers.reflection.media import with_stand_ins

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, so each sign counts alone."""
_MARKS = "\u0300-\u036f\u0900-\u0963\u0970-\u0dff"
"""Accents and the vowel signs of India's scripts, at which `\\w` would end a word."""
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[{_MARKS}])+")
_SIGN = re.compile(f"[{_UNSPACED}]")
SIGNS_PER_WORD = 1.5
_MEND = "describe how to work answers out, because the text must also serve tasks that you have not seen."
LONGEST_LABEL_WORDS = 6
FEWEST_TABLE_ROWS = 3
"""Plain answers that, named together, are a table of answers and not chance."""
TABLE_SHARE_OF_TASKS = 1 / 4
TABLE_SHARE_OF_WORDS = 1 / 5
FEWEST_TASKS_FOR_A_TABLE = 8
SHORTEST_RUN = 5
"""Words in a row that are a copy if they are most of a task's input."""
MOST_OF_IT = 0.7
LONG_RUN = 8
"""Words in a row that are a copy wherever they stand in it."""
BOILERPLATE_SHARE = 1 / 5
FEWEST_SHARING = 3
"""Wording that this share of the tasks has, and this many, belongs to no one of them."""


def leak(current: str, text: str, tasks: Sequence[Task]) -> str | None:
    """Why `text` counts as copying from `tasks`, if it does. What `current` already says never counts."""
    new, old = _words(text), _words(current)
    answers = {
        _words(" ".join(_leaves(task.input))) or task.id: list(dict.fromkeys(_leaves(task.expected)))
        for task in tasks
        if task.expected is not None
    }
    if question := _copied_pair(answers, new, old):
        return f'The new text copies a task ("{_shown(question)}") with its expected answer: {_MEND}'
    if answer := _copied_answer(answers, text, new, old):
        return (
            f'The new text contains "{" ".join(answer.split())[:50]}", the expected answer of a task: {_MEND}'
        )
    inputs = [_words(" ".join(_leaves(task.input))) for task in tasks]
    if run := _copied_run(list(dict.fromkeys(inputs)), new, old):
        return f'The new text copies "{_shown(run)}" from a task: {_MEND}'
    if run := _copied_run([_words(" ".join(parts)) for parts in answers.values()], new, old, answers=True):
        return f'The new text copies "{_shown(run)}" from the expected answer of a task: {_MEND}'
    return None


def words(text: str) -> list[str]:
    return _words(text).split()


def _copied_run(sources: Sequence[str], new: str, old: str, answers: bool = False) -> str | None:
    """Words in a row that the new text takes from one task. An answer that recurs is a rule to teach."""
    fresh = set(_grams(new.split())) - set(_grams(old.split()))
    sharing = 2 if answers else max(FEWEST_SHARING, len(sources) * BOILERPLATE_SHARE)
    holders = Counter(gram for source in sources for gram in fresh.intersection(_grams(source.split())))
    # Where there is one task, the text is for that task alone.
    copied = {gram for gram, count in holders.items() if count < min(sharing, len(sources))}
    for source in sources if copied else ():
        tokens = source.split()
        for is_copied, stretch in groupby(enumerate(_grams(tokens)), key=lambda pair: pair[1] in copied):
            starts = [at for at, _ in stretch]
            run = " ".join(tokens[starts[0] : starts[-1] + SHORTEST_RUN])
            is_most = not answers and _length(run) >= max(SHORTEST_RUN, MOST_OF_IT * _length(source))
            if is_copied and (is_most or _length(run) >= LONG_RUN):
                return run
    return None


def _grams(tokens: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(tokens[shift:] for shift in range(SHORTEST_RUN)), strict=False)


def _length(text: str) -> float:
    """In words, or what a script without spaces has for them."""
    signs = len(_SIGN.findall(text))
    return len(_SIGN.sub(" ", text).split()) + signs / SIGNS_PER_WORD


def _shown(spaced: str) -> str:
    return re.sub(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])", "", spaced.strip())[:50]


def _copied_pair(answers: dict[str, list[str]], new: str, old: str) -> str | None:
    short = []
    for question, parts in answers.items():
        if not question.strip() or (at := new.find(question)) < 0 or question in old:
            continue
        end = at + len(question)
        wanted = [each for each in map(_words, parts) if each]
        if _length(question) >= 4 or len(_shown(question)) > 22:
            if any(each in new[:at] + " " + new[end - 1 :] for each in wanted):
                return question
        elif any(each in new[end - 1 : end + len(each) + 20] for each in wanted):
            short.append(question)
    # One short input beside its answer can be chance. Two are a table.
    return short[0] if len(short) >= 2 else None


def _copied_answer(answers: dict[str, list[str]], text: str, new: str, old: str) -> str | None:
    spelled = {_words(part): part for parts in answers.values() for part in parts}
    counts = Counter(each for parts in answers.values() for each in set(map(_words, parts)))
    shared = sum(all(counts[_words(part)] > 1 for part in parts) for parts in answers.values())
    named = sum(each in old for each in counts if len(each) > 4)
    # A small sample of a classification holds some labels only once.
    labelled = shared * 2 >= len(answers) or named * 2 >= max(len(counts), 3)
    hits = [
        spelled[each]
        for each, count in counts.items()
        if each and count == 1 and each in new and each not in old
    ]
    for answer in hits:
        if _length(answer) > LONGEST_LABEL_WORDS or (not labelled and _is_distinctive(answer, text)):
            return answer
    plain = [each for each in hits if len(each) >= 2 and "_" not in each]
    if labelled or len(answers) < FEWEST_TASKS_FOR_A_TABLE:
        return None
    enough = min(len(answers) * TABLE_SHARE_OF_TASKS, _length(new) * TABLE_SHARE_OF_WORDS)
    return plain[0] if len(plain) >= max(FEWEST_TABLE_ROWS, enough) else None


def _is_distinctive(answer: str, text: str) -> bool:
    """Whether an answer is too particular to be in a prompt by chance, or to be a label."""
    answer = answer.strip()
    if any(char.isdigit() for char in answer):
        return len("".join(_WORD.findall(answer)).rstrip("0")) >= 4
    if _length(answer) >= 3:
        return len(answer.encode(errors="replace")) >= 12
    is_name = answer.istitle() and "_" not in answer and len(answer) >= 4
    return is_name and bool(re.search(rf"[^\s.!?]\s*\b{re.escape(answer)}\b", text))


def _words(text: str) -> str:
    """Lower-case words with a space on each side of each, so that `in` matches whole words only."""
    found = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return f" {' '.join(found)} " if found else ""


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None:
        yield with_stand_ins(str(value))
