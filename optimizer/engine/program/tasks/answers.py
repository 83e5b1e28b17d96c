"""Keeps expected answers out of the metadata, which the program sees, and says which columns were used."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from optimizer.core.values import Task
from optimizer.engine.program.tasks.columns import Columns
from optimizer.engine.program.tasks.logs import REPLY
from optimizer.engine.program.tasks.paths import plain
from optimizer.engine.program.tasks.shapes import likely


def other_columns(tasks: Sequence[Task]) -> list[str]:
    return list(dict.fromkeys(name for task in tasks for name in task.metadata))


def without_answers(tasks: list[Task], notices: list[str]) -> list[Task]:
    """Drop each key of the metadata that is named `expected`, or that repeats every task's answer."""
    answered = [task for task in tasks if task.expected is not None]
    if not answered:
        return tasks
    # Where all answers are one, a column may equal it by chance.
    answers_differ = any(task.expected != answered[0].expected for task in answered)
    dropped = [
        name
        for name in other_columns(answered)
        if plain(str(name)) == "expected"
        or (answers_differ and all(_same(task.metadata.get(name), task.expected) for task in answered))
    ]
    if not dropped:
        return tasks
    notices += [f'"{name}" holds the answers, so it is left out of task.metadata.' for name in dropped]
    return [
        replace(task, metadata={name: value for name, value in task.metadata.items() if name not in dropped})
        for task in tasks
    ]


def _same(value: Any, expected: Any) -> bool:
    return str(value).strip().casefold() == str(expected).strip().casefold()


def shape_notices(source: str, columns: Columns, tasks: Sequence[Task]) -> list[str]:
    shape = columns.shape
    if shape is None:
        return []
    notices: list[str] = []
    others = [str(name) for name in other_columns(tasks)]
    inputs = " and ".join(f'"{".".join(column)}"' for column in shape.inputs)
    if columns.has_chats or columns.log:
        notices += _log_notices(source, columns, inputs)
    elif shape.kind != "named":
        expected = ".".join(shape.expected or ())
        notices.append(f'{source}: the input is {inputs}, and the expected answer is "{expected}".')
    if shape.kind == "pair" and others:
        notices[-1] += (
            f" Other columns ({', '.join(others[:5])}) are in task.metadata; "
            "--input-column a,b makes several the input."
        )
    notices += columns.ratings.notices
    unanswered = [task.id for task in tasks if task.expected is None]
    if 0 < len(unanswered) < len(tasks):
        notices.append(
            f'{source}: {len(unanswered)} of {len(tasks)} tasks, such as "{unanswered[0]}", have no expected '
            "answer. If the metric needs one, fill it in or remove those tasks."
        )
    if len(unanswered) == len(tasks) and not columns.log and (answer := likely("expected", others)):
        notices.append(
            f'{source} gives no expected answers, and the program can read "{answer}" in task.metadata. '
            f"If that is the answer, pass --expected-column {shlex.quote(answer)}."
        )
    return notices


def _log_notices(source: str, columns: Columns, inputs: str) -> Iterator[str]:
    if columns.log:
        parts = f'the input is from {inputs}, and the reply from "{columns.log.reply}"'
    else:
        parts = "the last assistant turn is the reply, and the messages up to its request are the input"
    if columns.expects_replies:
        yield f"{source}: {parts}. A reply is the expected answer, unless it was rated as not good."
    else:
        yield (
            f"{source} is a log: {parts}. A reply is what was said, not what is right, so no metric sees it. "
            f"If the replies are right answers, pass --expected-column {REPLY}."
        )
    if columns.left_out:
        yield f"Rows left out, as steps inside a trace or for want of an input: {columns.left_out:,}."
