"""Reads rows that are already data: lists, data frames and Parquet files."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.program.tasks.checks import MAX_TASKS, Placed
from optimizer.engine.program.tasks.columns import Columns
from optimizer.engine.program.tasks.records import record_task
from optimizer.engine.program.tasks.text import check_size


def as_rows(given: Any, place: str = "The tasks") -> list[Any]:
    """The items of a list, or the rows of a pandas, Polars or Arrow table. Each is a Task or JSON data."""
    if hasattr(given, "notna"):
        frame = given.reset_index() if any(given.index.names) else given
        given = frame.astype(object).where(frame.notna(), None).to_dict("records")
    elif hasattr(given, "to_dicts"):
        given = given.to_dicts()
    elif hasattr(given, "to_pylist"):
        given = given.to_pylist()
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise UsageError(
            f"{place} are a {type(given).__name__}. Give a list of Tasks or dicts, a data frame, or a path."
        )
    return [_as_json(f"{place}, item {number}", row) for number, row in enumerate(given, 1)]


def read_items(given: Any, columns: Columns, place: str = "The tasks") -> Iterator[Placed]:
    rows = as_rows(given, place)
    has_tasks = any(isinstance(row, Task) for row in rows)
    for number, row in enumerate(rows, 1):
        where = f"{place}, item {number}"
        if has_tasks and isinstance(row, str):
            raise UsageError(f"{where} is a str among Tasks. Write Task(input, expected).")
        yield where, row if isinstance(row, Task) else record_task(where, row, columns)


def read_parquet(path: Path, columns: Columns) -> Iterator[Placed]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(path, sum(group.total_byte_size for group in groups))
        if file.metadata.num_rows > MAX_TASKS:
            raise UsageError(f"{path}: there are more than {MAX_TASKS:,} tasks. Use a sample of them.")
        table = file.read()
    except pyarrow.ArrowException as error:
        raise UsageError(f"{path} cannot be opened as Parquet ({error}). Save it again.") from None
    # pandas stores an index that has no name as a column of its own.
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    return read_items(table.select(names), columns, str(path))


def _as_json(place: str, row: Any) -> Any:
    if isinstance(row, Task):
        return row
    try:
        return to_jsonable_python(row, inf_nan_mode="null", fallback=_from_array)
    except ValueError as error:
        raise UsageError(
            f"{place} holds a value that cannot be recorded ({error}). Use text, numbers, lists and dicts."
        ) from None


def _from_array(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"a {type(value).__name__}")
    return value.tolist()
