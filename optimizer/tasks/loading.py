"""Picks the reader for a task file."""

from collections.abc import Iterator
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.values import Task
from optimizer.tasks.bounds import check_within
from optimizer.tasks.checks import Placed, finish
from optimizer.tasks.columns import Columns
from optimizer.tasks.delimited import read_delimited
from optimizer.tasks.folders import read_folders
from optimizer.tasks.records import read_json
from optimizer.tasks.text import check_size, read_text
from optimizer.tasks.workbooks import read_workbook

_JSON = (".json", ".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv", ".tab")
_OTHER = (
    ".xls",
    ".xlsb",
    ".ods",
    ".numbers",
    ".parquet",
    ".yaml",
    ".yml",
    ".toml",
    ".xml",
    ".py",
    ".gz",
    ".zip",
)


def load_tasks(
    path: Path, *, input_column: str | None = None, expected_column: str | None = None
) -> list[Task]:
    """The tasks of a JSONL, JSON, CSV, TSV or xlsx file, or of a folder of task folders."""
    columns = Columns(input_column, expected_column)
    check_within(path)
    try:
        if not path.exists():
            raise UsageError(f"{path}: no such file or folder. Check the path of the tasks.")
        tasks = finish(_read(path, columns), path if path.is_dir() else path.parent)
    except OSError as error:
        raise UsageError(f"{error.filename or path}: cannot be read ({error.strerror}).") from None
    if not tasks:
        raise UsageError(f"{path} holds no tasks. Add at least one.")
    return tasks


def _read(path: Path, columns: Columns) -> Iterator[Placed]:
    if path.is_dir():
        return read_folders(path, columns)
    suffix = path.suffix.lower()
    if suffix in _OTHER:
        raise UsageError(f"{path}: {suffix} files cannot be read. Save it as JSONL, JSON, CSV, TSV or xlsx.")
    if not path.is_file():
        raise UsageError(
            f"{path} is not a regular file, so a resume could not read it again. Save it as one."
        )
    check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        zipped = file.read(4) == b"PK\x03\x04"
    if zipped or suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, columns)
    text = read_text(path)
    if suffix in _JSON or (suffix not in _DELIMITED and text.lstrip().startswith(("{", "["))):
        return read_json(path, text, columns)
    return read_delimited(path, text, columns)
