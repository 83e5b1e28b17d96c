"""Reads xlsx. Each cell becomes text, so that a workbook gives the same tasks as its export to CSV."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.program.tasks.checks import MAX_TASKS, check_size
from optimizer.engine.program.tasks.columns import USUAL_RANK, Columns, Record
from optimizer.engine.program.tasks.tables import HEADER_ROWS, Row, read_rows

_MERGED = re.compile(rb"<(?:\w+:)?mergeCell ref=\"([A-Z]+)(\d+):[A-Z]+(\d+)\"")
_UNCALCULATED = re.compile(
    rb"<c r=\"(\w+)\"(?![^>]*t=\"str\")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>"
)


def read_workbook(path: Path, columns: Columns) -> Iterator[Record]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            archive = zipfile.ZipFile(file)
            check_size(path, sum(each.file_size for each in archive.infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet, start = _table(path, book, columns)
            # Read-only sheets do not tell of merged cells or of formulas, so those are taken from the XML.
            rows = list(_rows(path, sheet, start, archive.read(sheet._worksheet_path)))
    except (UsageError, PermissionError):
        raise
    except Exception as error:  # A damaged workbook fails in openpyxl, zipfile, zlib or the XML parser.
        raise UsageError(
            f"{path} cannot be opened as a workbook ({error}). Save it again as xlsx, without a password."
        ) from None
    return read_rows(rows, columns)


def _table(path: Path, book: Any, columns: Columns) -> tuple[Any, int]:
    """The one visible sheet that has tasks, and the number of its header row."""
    found, others = [], []
    for sheet in (each for each in book.worksheets if each.sheet_state == "visible"):
        sheet.reset_dimensions()  # Some programs write wrong ones, and the rows outside would be dropped.
        top = [[str(v or "") for v in row] for row in islice(sheet.iter_rows(values_only=True), HEADER_ROWS)]
        ranks = [columns.rank(row) for row in top]
        if any(ranks):
            found.append((max(ranks), sheet, ranks.index(max(ranks)) + 1))
        others += [
            (f'{path}, sheet "{sheet.title}", row {at}', row) for at, row in enumerate(top, 1) if any(row)
        ]
    if not others:
        raise UsageError(f"{path} holds no tasks. Add at least one.")
    if not found:
        place, row = max(others, key=lambda each: sum(map(bool, each[1])))
        raise columns.missing(place, "input", row)
    found = [table for table in found if table[0] > USUAL_RANK] or found
    if len(found) > 1:
        titles = ", ".join(f'"{sheet.title}"' for _, sheet, _ in found)
        raise UsageError(f"{path}: the sheets {titles} all hold tasks. Join them, or hide all but one.")
    return found[0][1:]


def _rows(path: Path, sheet: Any, start: int, xml: bytes) -> Iterator[Row]:
    from openpyxl.utils import column_index_from_string

    where = f'{path}, sheet "{sheet.title}"'
    if formula := _UNCALCULATED.search(xml):
        raise UsageError(
            f"{where}, cell {formula[1].decode()}: this formula was saved without its result. "
            "Open the file in a spreadsheet and save it, or store the cell as text."
        )
    merged: dict[int, list[tuple[int, int]]] = {}
    for letters, first, last in _MERGED.findall(xml):
        merged.setdefault(int(first), []).append((column_index_from_string(letters.decode()) - 1, int(last)))
    carried: dict[int, tuple[str, int]] = {}
    width = 0
    for number, row in enumerate(islice(sheet.iter_rows(min_row=start), MAX_TASKS + 2**16), start):
        cells = [_shown(where, cell) for cell in row]
        width = width or len(cells)
        cells += [""] * (width - len(cells))
        for column, (text, last) in carried.items():
            if number <= last and column < width:
                cells[column] = text
        if number > start:
            carried |= {at: (cells[at], last) for at, last in merged.get(number, ()) if at < width}
        yield f"{where}, row {number}", cells


def _shown(where: str, cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        raise UsageError(
            f"{where}, cell {cell.coordinate}: it holds the error {value}. Mend it, or store it as text."
        )
    if isinstance(value, str):
        return re.sub(r"(?:\r|_x000D_)\n?", "\n", value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value)
    style = cell.number_format or ""
    if re.fullmatch("00+", style) and value == int(value):
        return f"{int(value):0{len(style)}d}"
    if style.endswith("%"):
        return f"{value * 100:.15g}%"
    return str(value) if isinstance(value, int) else f"{value:.15g}"
