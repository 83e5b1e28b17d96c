"""Reads CSV and TSV. The delimiter is whichever one splits a line into the columns that are looked for."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.engine.program.tasks.checks import MAX_BYTES
from optimizer.engine.program.tasks.columns import Columns, Record
from optimizer.engine.program.tasks.tables import HEADER_ROWS, Row, read_rows

_DELIMITERS = ",;\t|"
_NONE = "\0"  # The delimiter of a file with one column. No text that gets here holds it.


def read_delimited(path: Path, text: str, columns: Columns) -> Iterator[Record]:
    if not text.strip():
        return iter(())
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    start, delimiter = _header(path, list(islice(_lines(text), HEADER_ROWS)), columns)
    try:
        rows = list(_rows(path, text, start, delimiter, quoted=True))
    except UsageError:
        # Many programs write TSV and plain lists with no quoting at all, where a quote is just a character.
        if delimiter not in ("\t", _NONE):
            raise
        rows = list(_rows(path, text, start, delimiter, quoted=False))
        filled = [cells for _, cells in rows if any(cells)]
        if any(len(cells) != len(filled[0]) or "".join(cells).count('"') % 2 for cells in filled):
            raise
    return read_rows(rows, columns)


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str]:
    """The header's line, counted from 0, and its delimiter."""
    splits = [
        (at, delimiter, next(csv.reader(lines[at : at + 3], delimiter=delimiter, skipinitialspace=True), []))
        for at in range(len(lines))
        for delimiter in _DELIMITERS
    ]
    at, delimiter, cells = max(splits, key=lambda each: (columns.rank(each[2]), -each[0], len(each[2])))
    if columns.rank(cells):
        return at, delimiter if len(cells) > 1 else _NONE
    # No row has the column. Show the first one that is as wide as most are, which passes over a title.
    widths = [(delimiter, sum(bool(cell.strip()) for cell in cells)) for _, delimiter, cells in splits]
    usual = max(widths, key=lambda each: (each[1] > 1, widths.count(each), each[1]))
    at, _, cells = splits[widths.index(usual)]
    raise columns.missing(f"{path}, line {at + 1}", "input", cells)


def _rows(path: Path, text: str, start: int, delimiter: str, *, quoted: bool) -> Iterator[Row]:
    reader = csv.reader(
        islice(_lines(text), start, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = start + 1
    try:
        for cells in reader:
            yield f"{path}, line {line}", cells
            line = start + reader.line_num + 1
    except csv.Error:
        raise UsageError(
            f"{path}, line {line}: a quoted cell in this row is not closed properly. "
            'Put quotes around the whole cell, and double each quote inside it ("").'
        ) from None
