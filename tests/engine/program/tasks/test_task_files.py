import csv
import datetime
import io
import json
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizer import UsageError
from optimizer.engine.program.tasks import checks
from tests.engine.program.tasks.reading import load_tasks

INPUTS = Path(__file__).parent / "inputs"
FIVE = [
    (each["input"], each["expected"])
    for each in map(json.loads, (INPUTS / "tasks.jsonl").read_bytes().splitlines())
]


def pairs(tasks):
    return [(task.input, task.expected) for task in tasks]


@pytest.fixture
def load(tmp_path):
    def load(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_tasks(tmp_path / name, **options)

    return load


def workbook(rows, change=lambda book: None):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(data)
    return data.getvalue()


@pytest.mark.parametrize("path", sorted(INPUTS.glob("tasks*")), ids=lambda path: path.name)
def test_a_spreadsheets_files_give_the_same_tasks(path):
    tasks = load_tasks(path)
    assert pairs(tasks) == FIVE
    assert tasks == load_tasks(INPUTS / "tasks.jsonl")


@given(
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    top=st.sampled_from(["", "sep=;\n", "Input\n\n", 'March, "final"; v2\n']),
    margin=st.sampled_from([[], [""]]),
    gap=st.sampled_from([[], [[]], [["", ""]], [["input", "expected"]]]),
)
def test_any_way_of_saving_a_table_gives_the_same_tasks(
    tmp_path_factory, delimiter, encoding, newline, quoting, top, margin, gap
):
    out = io.StringIO()
    rows = [[" Input", "EXPECTED "], *FIVE[:2], *gap, *FIVE[2:], *gap]
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([*margin, *row, *margin] for row in rows)
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes((top + out.getvalue()).replace("\n", newline).encode(encoding))
    assert pairs(load_tasks(path)) == FIVE


def test_columns_are_chosen_by_name_and_the_rest_is_metadata(load):
    table = 'ID,User Question,Gold,Split,input,metadata\n7,a,b, Validation ,c,"{""k"": 1}"\n,d,,,,\n'
    first, second = load("t.csv", table, input_column="user_question", expected_column="gold")
    assert (first.id, first.input, first.expected, first.split) == ("7", "a", "b", "val")
    assert first.metadata == {"input": "c", "k": 1}
    assert (second.id, second.expected, second.split) == ("task-2", None, None)


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        (
            "t.csv",
            'input\nHello, you; there\n"two\nlines"\n',
            [("Hello, you; there", None), ("two\nlines", None)],
        ),
        ("t.csv", 'input, expected\na, "b, c"\n', [("a", "b, c")]),
        ("t.csv", 'input,expected\n"  if a:\n    b",5" nail\n', [("  if a:\n    b", '5" nail')]),
        ("t.csv", "input\n" + "a" * 200_000, [("a" * 200_000, None)]),
        ("t.tsv", 'input\texpected\n"Hi" she said\tx\n', [('"Hi" she said', "x")]),
        ("t.csv", "```csv\ninput,expected\na,b\n```\n", [("a", "b")]),
        ("t.jsonl", '```json\n{"input": "```a```"}\n```', [("```a```", None)]),
        ("t.TXT", "input\texpected\na\tb\n", [("a", "b")]),
        ("t.json", '[{"Input": {"a": [1]}, "expected": 0}, "b"]', [({"a": [1]}, 0), ("b", None)]),
        ("t.json", '{"version": 1, "tasks": [{"input": "a"}]}', [("a", None)]),
        ("t.json", '{"input": "a"}\n{"input": "b"}', [("a", None), ("b", None)]),
        ("t.json", '{"input": [{"role": "user"}], "expected": "a"}', [([{"role": "user"}], "a")]),
        (
            "t.jsonl",
            '\ufeff{"input": " a\u2028b"}\r\n\r\n\ufeff{\n"input": "007"}',
            [(" a\u2028b", None), ("007", None)],
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_other_ordinary_files(load, name, content, wanted):
    assert pairs(load(name, content)) == wanted


def test_json_may_group_tasks_by_split(load):
    tasks = load("t.json", '{"train": [{"input": "a"}], "test": [{"input": "b"}]}')
    assert [task.split for task in tasks] == ["train", "test"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            "March\nquestion,remark\na,b\n",
            r"line 2: no .input. column \(found: question, remark\). Pass --input-column question",
        ),
        ("t.csv", "input,Input \na,b\n", "line 1: both"),
        ("t.csv", "input,a,a\na,b,c\n", "line 1: two columns"),
        ("t.csv", 'input,expected\n"a\nb",c\nd, e,f\n', "line 4: this row has 3 cells"),
        ("t.csv", "input,expected\na\n", 'line 2: this row ends before the "expected"'),
        ("t.csv", "input,expected\n,b\n", "line 2: this task has no input"),
        ("t.csv", 'input,expected\na,b\n"c,d\ne,f\n', "line 3: a quoted cell"),
        ("t.tsv", 'input\texpected\n"a\tb\nc\td\n', "line 2: a quoted cell"),
        ("t.csv", "input,expected\na,b\n,\nExported today,\n", "line 4: this looks like a note"),
        ("t.csv", "input,id\na,1\nb,1\n", r'line 3: the id "1" is already used \(.*line 2\)'),
        ("t.csv", "input,split\na,holdout\n", 'line 2: the split "holdout"'),
        ("t.csv", "input,files\na,absent\n", "line 2: files names .* not a folder"),
        ("t.csv", "input\n", "no tasks"),
        ("t.jsonl", "", "no tasks"),
        ("t.jsonl", '{"input": "a"}\n{"input": "b"\n{"input": "c"}', "begins on line 2"),
        ("t.jsonl", '{"input": "a"}\n{"expected": "b"}', "line 2: this task has no input"),
        ("t.jsonl", '{"input": "a", "input": "b"}', 'line 1: the key "input" appears twice'),
        ("t.jsonl", '{"input": "a", "expected": NaN}', "line 1: expected holds nan"),
        ("t.jsonl", '{"input": "\\ud83d"}', "line 1: .*surrogate"),
        ("t.jsonl", '{"input": ' + "[" * 70 + "]" * 70 + "}", "line 1: .*64 deep"),
        ("t.json", "[" * 100_000, "line 1: .*64 deep"),
        ("t.json", '[\n{"input": "a"},\n3]', "line 3: 3 is not a task"),
        ("t.json", '[{"input": "a"}', "line 1: not valid JSON"),
        ("t.json", '{"input": {"0": "a", "1": "b"}, "expected": {"0": 1, "1": 2}}', "by column"),
        ("t.json", '{"a": [{"input": 1}], "b": [{"input": 2}]}', "any of a, b"),
        ("t.xls", "x", "Save it as JSONL"),
        ("t.xlsx", "x", "cannot be opened as a workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_ambiguous_or_broken_files_are_refused_with_the_line(load, name, content, message):
    with pytest.raises(UsageError, match=f"{name}.*{message}"):
        load(name, content)


def test_a_named_column_must_exist_and_so_must_the_file(load, tmp_path):
    with pytest.raises(UsageError, match=r'no "gold" column .* --expected-column label'):
        load("t.csv", "input,label\na,b", expected_column="gold")
    with pytest.raises(UsageError, match="no such file"):
        load_tasks(tmp_path / "absent.csv")


def test_limits_are_enforced(load, tmp_path, monkeypatch):
    with (tmp_path / "big.jsonl").open("wb") as file:
        file.truncate(checks.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="limit is 256 MB"):
        load_tasks(tmp_path / "big.jsonl")
    monkeypatch.setattr(checks, "MAX_TASKS", 2)
    with pytest.raises(UsageError, match="line 4: there are more than 2 tasks"):
        load("t.csv", "input\na\nb\nc")
    monkeypatch.setattr(checks, "MAX_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2**21)
    with pytest.raises(UsageError, match="holds 2 MB"):
        load_tasks(tmp_path / "packed.xlsx")


def test_a_workbook_gives_the_same_tasks(load):
    rows = [["Support messages"], [], [None, "Input", "Expected"], *([None, *row] for row in FIVE)]
    assert (
        pairs(load("t.xlsx", workbook(rows, lambda book: book.create_sheet("Notes", 0).append(["Hi"]))))
        == FIVE
    )


def test_workbook_cells_become_the_text_that_they_show(load):
    values = [7, 0.5, 0.1 + 0.2, 12.0, True, datetime.date(2024, 2, 1), "merged", None]

    def style(book):
        book.active["B2"].number_format, book.active["B3"].number_format = "000", "0%"
        book.active.merge_cells("B8:B9")

    tasks = load("t.xlsx", workbook([["input", "expected"], *(["a", each] for each in values)], style))
    assert [task.expected for task in tasks] == [
        "007",
        "50%",
        "0.3",
        "12",
        "TRUE",
        "2024-02-01",
        "merged",
        "merged",
    ]


@pytest.mark.parametrize(
    ("cell", "change", "message"),
    [
        ("=1+1", lambda book: None, "cell B2: this formula"),
        ("#N/A", lambda book: None, "cell B2: it holds the error"),
        ("b", lambda book: book.copy_worksheet(book.active), "all hold tasks"),
    ],
)
def test_doubtful_workbooks_are_refused(load, cell, change, message):
    with pytest.raises(UsageError, match=message):
        load("t.xlsx", workbook([["input", "expected"], ["a", cell]], change))
