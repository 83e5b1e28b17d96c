"""Reads rows that are already data: lists, data frames and Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.engine.program.tasks.checks import MAX_TASKS, check_size
from optimizer.engine.program.tasks.columns import Record
from optimizer.worker.data import as_rows


def read_items(given: Any, place: str = "The tasks") -> Iterator[Record]:
    rows = as_rows(given, place)
    has_tasks = any(isinstance(row, Task) for row in rows)
    for number, row in enumerate(rows, 1):
        where = f"{place}, item {number}"
        if has_tasks and isinstance(row, str):
            raise UsageError(f"{where} is a str among Tasks. Write Task(input, expected).")
        yield where, row


def read_parquet(path: Path) -> Iterator[Record]:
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
    return read_items(table.select(names), str(path))
