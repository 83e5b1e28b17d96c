"""Labels through a file, which goes to a colleague and comes back from their spreadsheet."""

import csv
from pathlib import Path

import openpyxl
import pytest

from optimizer import UsageError, api
from optimizer.core.errors import Notice
from optimizer.engine.labels.store import Labels
from tests.engine.labels.compared import compared

FILE = Path("labels.csv")


def exported(**options):
    api.export_labels("first", FILE, **options)
    with FILE.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def save(rows, encoding="utf-8", **dialect):
    with FILE.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def save_as_workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([{"yes": True, "no": False}.get(cell, cell) for cell in row])
    book.save(FILE)


def stored(home):
    return {id: (label.good, label.why) for id, label in Labels(home).all().items()}


@pytest.fixture
def rows(home):
    """Two are filled in."""
    compared(home)
    rows = exported(count=4)
    rows[1][3:], rows[2][3:] = ["yes", ""], ["no", 'Trop "sec"; à réécrire,\nen entier']
    return rows


@pytest.mark.parametrize(
    "saving",
    [
        save,
        save_as_workbook,
        lambda rows: save(rows, "cp1252", delimiter=";"),
        lambda rows: save(rows, "utf-16", delimiter="\t"),
        lambda rows: save([["For Monday"], [], rows[0], *rows[:0:-1], [""] * 5]),
        lambda rows: save([[why, good.upper(), f" {item.upper()} "] for item, _, _, good, why in rows]),
        lambda rows: save([row if row[3] else row[:3] for row in rows] + rows[1:2]),
    ],
)
def test_a_file_that_was_saved_again_reads_the_same(home, rows, saving):
    saving(rows)
    api.import_labels("first", FILE)
    assert stored(home) == {rows[1][0]: (True, ""), rows[2][0]: (False, rows[2][4])}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: [*rows, ["item-0", "", "", "yes", ""]], "line 7: unknown item 'item-0'"),
        (lambda rows: [*rows, [*rows[1][:3], "no", ""]], "line 7: this contradicts .* line 2"),
        (lambda rows: [*rows, [*rows[3][:3], "maybe", ""]], "line 7: \"good\" is 'maybe'"),
        (lambda rows: [row[1:] for row in rows], 'no "item" column'),
        (lambda rows: [row[:3] for row in rows], 'no "good" column'),
        (lambda rows: [rows[0], *rows[3:]], "holds no labels"),
    ],
)
def test_a_bad_file_is_named_and_none_of_it_is_stored(home, rows, change, said):
    save(change(rows))
    with pytest.raises(UsageError, match=said):
        api.import_labels("first", FILE)
    assert stored(home) == {}


def test_an_export_goes_on_from_the_last_and_never_overwrites_work(home, rows):
    save(rows)
    with pytest.raises(UsageError, match="Import it"):
        exported()
    api.import_labels("first", FILE)
    again = exported(count=4)
    assert (again[:5], len(again)) == (rows, 7)
    again[1][3] = "no"
    save(again)
    with pytest.warns(Notice, match=f"Replaced 1 earlier label .*{rows[1][0]}"):
        api.import_labels("first", FILE)
    assert stored(home)[rows[1][0]] == (False, "")


def test_an_output_stays_text_in_a_spreadsheet(home):
    cells = {text: f"'{text}" for text in ("=1+1", "+1", "-2+3", "@SUM(A1)", "007", "1/2", "1e5", "3.10")}
    cells |= {"\t=A1": "'=A1", "42": "42", "a\0\x1b[2J\ud800": r"a\x00\x1b[2J\ud800", "Grüße": "Grüße"}
    compared(home, [(text, None) for text in [*cells, "long " * 10_000]])
    header, *rows = exported()
    *short, long = sorted((row[2] for row in rows), key=len)
    assert header == ["item", "input", "output", "good", "why"]
    assert sorted(short) == sorted(cells.values())
    assert len(long) < 32_767 and "do not fit" in long
    assert FILE.read_bytes().startswith(b"\xef\xbb\xbf")

    api.label("first", {rows[0][0]: (False, "=wrong")})
    assert exported()[1][4] == "'=wrong"
    api.import_labels("first", FILE)
    assert stored(home) == {rows[0][0]: (False, "=wrong")}
