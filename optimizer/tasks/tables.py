"""Turns the rows under a header into tasks, for delimited text and for workbooks alike."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.tasks.checks import Placed
from optimizer.tasks.columns import Columns, plain

Row = tuple[str, list[str]]
"""A row's place, such as "tasks.csv, line 4", and its cells."""

HEADER_ROWS = 50
"""How far down a header is looked for."""


def read_rows(rows: Iterable[Row], columns: Columns) -> Iterator[Placed]:
    """The first of `rows` is the header."""
    rows = iter(rows)
    place, header = next(rows)
    names = [name.strip() for name in header]
    while not names[-1]:
        names.pop()
    matched = columns.match(place, tuple(filter(None, names)))
    if twice := next((name for at, name in enumerate(names) if name and name in names[:at]), None):
        raise UsageError(f'{place}: two columns are named "{twice}". Rename one.')
    start = names.index(matched.get("input") or matched["files"])
    last = max(
        names.index(name) for field, name in matched.items() if field in ("input", "expected", "files")
    )
    previous, gap, lone = 0, False, None
    for place, raw in rows:
        # Padding around one line of text is invisible in a spreadsheet. A block of text keeps its layout.
        cells = [cell if "\n" in cell.strip() else cell.strip() for cell in raw]
        if not any(cells):
            gap = True
            continue
        if len(cells) > start and columns.field(cells[start]) and _is_header(cells, names):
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
        yield place, columns.task(place, _record(names, cells, matched))
    if lone:
        raise UsageError(
            f"{lone}: this looks like a note under the table. Remove it, or fill in its other cells."
        )


def _is_header(cells: list[str], names: list[str]) -> bool:
    """Files that were joined together repeat their header."""
    return len(names) > 1 and [plain(cell) for cell in cells if cell] == [
        plain(name) for name in names if name
    ]


def _record(names: list[str], cells: list[str], matched: dict[str, str]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for at, name in enumerate(names):
        cell = cells[at] if at < len(cells) else ""
        if name or cell:
            record[name or f"column {at + 1}"] = cell or (None if name in matched.values() else "")
    if (name := matched.get("metadata", "")) and (record[name] or "").startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            record[name] = json.loads(record[name])
    return record
