"""`optimize tasks`: how a program's tasks were read."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from optimizer.engine.cli.flags import Json, Program, with_options
from optimizer.engine.cli.terminal import brief, say
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import encode
from optimizer.engine.options import Options
from optimizer.engine.reports.numbers import counted

if TYPE_CHECKING:
    from optimizer.core.values import Task
    from optimizer.engine.program.tasks import ReadTasks
    from optimizer.engine.verdict.groups import Grouping

MOST_LABELS = 20
WIDTH = 100


@with_options("tasks")
def tasks_command(
    program: Program,
    rows: Annotated[int, typer.Option(min=0, help="How many tasks to show.")] = 3,
    json: Json = False,
    **flags: Any,
) -> None:
    """Show how a program's tasks are read. Calls no model."""
    from optimizer.engine.runs import loading
    from optimizer.engine.verdict.groups import find_groups

    options = Options(**flags)
    source = loading.read(program, options)
    with loading.start_runner(source, options, Home()) as runner:
        loaded = loading.inspect(source, runner, options)
    grouping = find_groups(loaded.tasks, loading.read_columns(source))
    overview = _overview(loaded.read, grouping, rows)
    if json:
        return print(encode(overview))
    for line in _lines(overview):
        say(line)
    for notice in overview["notices"]:
        say(notice, "yellow")


def _overview(read: "ReadTasks", grouping: "Grouping", rows: int) -> dict[str, Any]:
    from optimizer.engine.program.tasks.answers import other_columns

    tasks, shape = read.tasks, read.shape
    answered = sum(task.expected is not None for task in tasks)
    input_columns = shape.inputs if shape else ()
    expected_columns = [shape.expected] if shape and shape.expected and answered else []
    return {
        "count": len(tasks),
        "with_expected": answered,
        "duplicates": len(tasks) - len(grouping.distinct),
        "groups": len(grouping.groups),
        "columns": {
            "input": [".".join(column) for column in input_columns],
            "expected": [".".join(column) for column in expected_columns],
            "metadata": [str(name) for name in other_columns(tasks)],
        },
        "splits": dict(Counter(task.split for task in tasks if task.split)),
        "labels": grouping.labels,
        "tasks": [_row(task) for task in tasks[:rows]],
        "notices": [*read.notices, *grouping.notices],
    }


def _row(task: "Task") -> dict[str, Any]:
    row = {"id": task.id, "input": task.input, "expected": task.expected, "metadata": task.metadata}
    optional = {"group": task.group, "files": _folder(task.files), "hidden": _folder(task.hidden)}
    return row | {name: value for name, value in optional.items() if value is not None}


def _folder(files: object) -> list[str] | str | None:
    """A folder's path, or the names of files that were given as text."""
    if files is None:
        return None
    return list(files) if isinstance(files, Mapping) else str(files)


def _lines(overview: dict[str, Any]) -> Iterator[str]:

    yield (
        f"{counted(overview['count'], 'task')}: {overview['with_expected']:,} with an expected answer, "
        f"{counted(overview['duplicates'], 'duplicate')}."
    )
    for part, columns in overview["columns"].items():
        if columns:
            yield f"task.{part} is from {', '.join(map(brief, columns))}."
    if overview["splits"]:
        yield f"Declared splits: {_counts(overview['splits'])}."
    if overview["labels"]:
        yield f"{counted(len(overview['labels']), 'label')}: {_counts(overview['labels'])}."
    for row in overview["tasks"]:
        yield f"\n{row['id']}"
        for part, value in row.items():
            if part != "id" and value not in (None, {}):
                yield f"  {part:<9}{brief(value, WIDTH)}"


def _counts(counts: dict[str, int]) -> str:

    listed = [f"{brief(name)} {count:,}" for name, count in counts.items()]
    if len(listed) > MOST_LABELS:
        listed[MOST_LABELS:] = [f"and {len(listed) - MOST_LABELS:,} more"]
    return ", ".join(listed)
