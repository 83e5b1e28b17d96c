"""Picks the reader for wherever the tasks are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.options import Options
from optimizer.engine.program.tasks import traces
from optimizer.engine.program.tasks.answers import shape_notices, without_answers
from optimizer.engine.program.tasks.checks import check_size, check_within, finish
from optimizer.engine.program.tasks.columns import Columns, Record
from optimizer.engine.program.tasks.delimited import read_delimited
from optimizer.engine.program.tasks.folders import read_folders
from optimizer.engine.program.tasks.frames import read_items, read_parquet
from optimizer.engine.program.tasks.ratings import Rated
from optimizer.engine.program.tasks.records import read_json
from optimizer.engine.program.tasks.shapes import Shape
from optimizer.engine.program.tasks.text import Decoder
from optimizer.engine.program.tasks.workbooks import read_workbook

_JSON = (".json", ".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv", ".tab")
_OTHER = (".xls", ".xlsb", ".ods", ".numbers", ".yaml", ".yml", ".toml", ".xml", ".py", ".gz", ".zip")
_FENCED = re.compile(r"(\s*)```\w*(\n.*\n)```\s*", re.DOTALL)
"""A file pasted from a chat, with its Markdown fence."""


@dataclass(frozen=True)
class ReadTasks:
    tasks: list[Task]
    notices: tuple[str, ...]
    """What was guessed or left out on the way."""
    shape: Shape | None
    """The columns that were used. None if the tasks had none."""
    rated: tuple[Rated, ...] = ()
    """A log's replies that people have rated."""


def tasks_path(origin: object, folder: Path) -> Path | None:
    """The file or folder that `origin` names, from `folder`. None for a list and for MLflow's traces."""
    if not isinstance(origin, str | Path) or str(origin).startswith(traces.PREFIX):
        return None
    return folder / Path(origin).expanduser()


def read_tasks(
    origin: Any,
    folder: Path,
    options: Options,
    *,
    guess: bool = True,
    knows_logs: bool = True,
    decoding: type[Decoder] = Decoder,
) -> ReadTasks:
    """`origin` is a path, `mlflow:EXPERIMENT`, a list of Tasks or dicts, or a data frame.

    Relative paths start from `folder`. Without `guess`, columns are taken as they are named.
    """
    columns = Columns(options, guess=guess, knows_logs=knows_logs)
    decoder = decoding(options.encoding)
    notices: list[str] = []
    if path := tasks_path(origin, folder):
        source = path.name
        tasks = _read_path(path, columns, decoder)
    elif isinstance(origin, str | Path):
        source = str(origin)
        experiment = source.removeprefix(traces.PREFIX)
        tasks = finish(traces.read_traces(experiment, folder, columns, notices), folder)
    else:
        source = "The list of tasks"
        tasks = finish(columns.tasks(read_items(origin)), folder)
    if not tasks:
        raise UsageError(f"{path or source} holds no tasks. Add at least one.")
    if options.group_column and not any(task.group for task in tasks):
        raise UsageError(f'{source}: no task has a "{options.group_column}". Check --group-column.')
    if columns.shape and guess:
        tasks = without_answers(tasks, notices)
    notices = [*decoder.notices, *shape_notices(source, columns, tasks), *notices]
    shape = columns.shape
    if shape and columns.expects_replies and (columns.log or columns.has_chats):
        shape = replace(shape, expected=(columns.log.reply,) if columns.log else shape.inputs[0])
    return ReadTasks(tasks, tuple(notices), shape, tuple(columns.ratings.rated))


def _read_path(path: Path, columns: Columns, decoder: Decoder) -> list[Task]:
    check_within(path)
    try:
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder. Check the path of the tasks.")
        if path.is_dir():
            return finish(read_folders(path, columns, decoder), path)
        return finish(columns.tasks(read_file(path, columns, decoder)), path.parent)
    except OSError as error:
        raise UsageError(f"{error.filename or path}: cannot be read ({error.strerror or error}).") from None


def read_file(path: Path, columns: Columns, decoder: Decoder) -> Iterator[Record]:
    suffix = path.suffix.lower()
    if suffix in _OTHER:
        raise UsageError(
            f"{path}: {suffix} files cannot be read. Save it as JSONL, JSON, CSV, TSV, xlsx or Parquet."
        )
    if not path.is_file():
        raise UsageError(
            f"{path} is not a regular file, so a resume could not read it again. Save it as one."
        )
    check_size(path, path.stat().st_size)
    if suffix in (".parquet", ".pq"):
        return read_parquet(path)
    with path.open("rb") as file:
        zipped = file.read(4) == b"PK\x03\x04"
    if zipped or suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, columns)
    text = decoder.read(path)
    if fenced := _FENCED.fullmatch(text):
        text = fenced.expand(r"\1\2")
    if suffix in _JSON or (suffix not in _DELIMITED and text.lstrip().startswith(("{", "["))):
        return read_json(path, text, columns)
    return read_delimited(path, text, columns)
