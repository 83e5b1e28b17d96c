"""Labels as a table, for someone with a spreadsheet. A row is known by its `item`, whatever else changes."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.engine.labels.items import Answer, readable
from optimizer.engine.labels.store import Item, Label
from optimizer.engine.options import Options
from optimizer.engine.program.tasks.columns import Columns
from optimizer.engine.program.tasks.loading import read_file
from optimizer.engine.program.tasks.paths import named
from optimizer.engine.program.tasks.text import Decoder
from optimizer.worker.agent.terminal import printable

COLUMNS = ("item", "input", "output", "good", "why")
LONGEST_CELL = 32_000
"""Excel spills what is beyond 32,767 characters into rows of its own."""
_GOOD = dict.fromkeys(("yes", "y", "good", "true", "1", "1.0"), True)
_GOOD |= dict.fromkeys(("no", "n", "bad", "not good", "false", "0", "0.0"), False)
_FORMULA = re.compile(r"['=+\-@\uff1d\uff0b\uff0d\uff20]")
_FIGURES = re.compile(r"[\d.(][\d\s.,:/%eE()+-]*")
_PLAIN_NUMBER = re.compile(r"(0|[1-9]\d{0,8})(\.\d?[1-9])?")


def write(items: Iterable[Item], labels: Mapping[str, Label]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(COLUMNS)
    for item in items:
        label = labels.get(item.id)
        answer = ("yes" if label.good else "no", _cell(label.why)) if label else ("", "")
        writer.writerow([item.id, _cell(readable(item.input)), _cell(readable(item.output)), *answer])
    # Without the byte-order mark, Excel takes UTF-8 for the system's code page.
    return table.getvalue().encode("ascii" if table.getvalue().isascii() else "utf-8-sig")


def read(path: Path, encoding: str | None = None) -> list[Answer]:
    """The rows that someone has answered."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Name one that --export wrote.")
    answers = []
    for place, row in read_file(path, _Columns(), Decoder(encoding)):
        item, good, why = (_value(place, row, name) for name in ("item", "good", "why"))
        word = good.casefold().rstrip(".!")
        if good and word not in _GOOD:
            raise UsageError(f'{place}: "good" is {good[:40]!r}. Write yes or no, or leave it empty to skip.')
        if good:
            is_guarded = why.startswith("'") and _needs_guard(why[1:])
            answers.append(Answer(item.casefold(), _GOOD[word], why[1:] if is_guarded else why, place))
    return answers


class _Columns(Columns):
    """Finds the header by `item`."""

    def __init__(self) -> None:
        super().__init__(Options(input_column="item"), guess=False)

    def missing(self, place: str, part: str, names: Iterable[str], wanted: str | None = None) -> UsageError:
        return _no_column(place, "item")


def _value(place: str, row: object, name: str) -> str:
    cells = row if isinstance(row, dict) else {}
    if column := named(name, cells):
        return "" if cells[column] is None else str(cells[column]).strip()
    if name == "why":
        return ""
    raise _no_column(place, name)


def _no_column(place: str, name: str) -> UsageError:
    return UsageError(
        f'{place}: no "{name}" column. Keep the header that --export wrote: {", ".join(COLUMNS)}.'
    )


def _cell(text: str) -> str:
    text = printable(text)
    if len(text) > LONGEST_CELL:
        half = LONGEST_CELL // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters do not fit in a cell]\n{text[-half:]}"
    return f"'{text}" if _needs_guard(text) else text


def _needs_guard(text: str) -> bool:
    """Whether a spreadsheet would run it as a formula, or change it, as it does 007 and 1/2."""
    return bool(_FORMULA.match(text) or (_FIGURES.fullmatch(text) and not _PLAIN_NUMBER.fullmatch(text)))
