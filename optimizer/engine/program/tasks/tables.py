"""Turns the rows under a header into tasks, for delimited text and for workbooks alike."""

from collections.abc import Iterable, Iterator
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.program.tasks.columns import OTHER_FIELDS, Columns, Record
from optimizer.engine.program.tasks.paths import as_data, named, plain

Row = tuple[str, list[str]]
"""A row's place, such as "tasks.csv, line 4", and its cells."""

HEADER_ROWS = 50
"""How far down a header is looked for."""
LONGEST_NAME = 100


def read_rows(rows: Iterable[Row], columns: Columns) -> Iterator[Record]:
    """The first of `rows` is the header."""
    rows = iter(rows)
    place, header = next(rows)
    names = [name.strip() for name in header]
    while not names[-1]:
        names.pop()
    shape = columns.match(place, tuple(filter(None, names)))
    if twice := next((name for at, name in enumerate(names) if name and name in names[:at]), None):
        raise UsageError(f'{place}: two columns are named "{twice}". Rename one.')
    inputs = _found((column[0] for column in shape.inputs), names)
    needed = inputs + _found(["files", *(shape.expected or ())[:1]], names)
    last = max(map(names.index, needed))
    # An empty cell is an absent value, but for metadata and for a part of the input, which stay text.
    optional = {*needed, *_found(OTHER_FIELDS, names)} - set(inputs if inputs[1:] else ())
    header_key = _key(names)
    previous, gap, lone = 0, False, None
    for place, raw in rows:
        # Padding around one line of text is invisible in a spreadsheet. A block of text keeps its layout.
        cells = [cell if "\n" in cell.strip() else cell.strip() for cell in raw]
        if not any(cells):
            gap = True
            continue
        if len(names) > 1 and _key(cells) == header_key:  # Files that were joined repeat their header.
            continue
        if any(cells[len(names) :]):
            count = max(at for at, cell in enumerate(cells, 1) if cell)
            raise UsageError(
                f"{place}: this row has {count} cells and the header names {len(names)}. "
                "Put quotes around text that holds the delimiter, or name the extra column."
            )
        if len(cells) <= last:
            raise UsageError(
                f'{place}: this row ends before the "{names[last]}" column. Complete it, put quotes around '
                "text that has several lines, or remove the row if it is a note."
            )
        filled = sum(map(bool, cells))
        lone = (lone or (place if gap and previous > 1 else None)) if filled == 1 else None
        previous, gap = filled, False
        yield place, _record(names, cells, optional)
    if lone:
        raise UsageError(
            f"{lone}: this looks like a note under the table. Remove it, or fill in its other cells."
        )


def _found(wanted: Iterable[str], names: list[str]) -> list[str]:
    return [name for each in wanted if (name := named(each, names))]


def _key(cells: list[str]) -> list[str]:
    return [plain(cell[:LONGEST_NAME]) for cell in cells if cell]


def _record(names: list[str], cells: list[str], optional: set[str]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for at, name in enumerate(names):
        cell = cells[at] if at < len(cells) else ""
        if name or cell:
            record[name or f"column {at + 1}"] = cell or (None if name in optional else "")
    if (column := named("metadata", record)) and (record[column] or "").startswith("{"):
        record[column] = as_data(record[column])
    return record
