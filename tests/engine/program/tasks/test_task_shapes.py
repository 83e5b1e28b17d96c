import datetime
import decimal
import json
import re

import mlflow
import numpy
import pandas
import pytest

from optimizer import Task, UsageError
from optimizer.engine.options import Options
from optimizer.engine.program.tasks import digest, read_tasks

TWO = [("What is the capital of Norway?", "Oslo"), ("What is 6 times 7?", "42")]


def pairs(read):
    return [(task.input, task.expected) for task in read.tasks]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


@pytest.fixture
def read(tmp_path):
    def read(rows, suffix=".jsonl", guess=True, **options):
        path = tmp_path / f"t{suffix}"
        if isinstance(rows, bytes):
            path.write_bytes(rows)
        elif suffix == ".jsonl":
            path.write_text("\n".join(map(json.dumps, rows)))
        else:
            write = {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[suffix]
            getattr(pandas.DataFrame(rows), write)(path, index=False)
        return read_tasks(path.name, tmp_path, Options(**options), guess=guess)

    return read


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize(
    "names", [("question", "answer"), ("Text", "Label"), ("prompt", "completion"), ("question", "expected")]
)
def test_a_usual_pair_needs_no_flags_and_is_named(read, names, suffix):
    found = read([dict(zip(names, pair, strict=True)) for pair in TWO], suffix)
    assert pairs(found) == TWO
    assert [task.metadata for task in found.tasks] == [{}, {}]
    assert found.notices == (
        f't{suffix}: the input is "{names[0]}", and the expected answer is "{names[1]}".',
    )


def test_two_usual_pairs_are_left_to_the_user(read):
    rows = [{"question": "a", "answer": "b", "text": "c", "label": "d"}]
    with pytest.raises(UsageError, match=r'"question" or "text".*Pass --input-column'):
        read(rows)
    assert pairs(read(rows, input_column="text", expected_column="label")) == [("c", "d")]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_an_instruction_and_its_input_are_one_text(read, suffix):
    rows = [
        {"instruction": "Name a fjord.", "output": "Sogn"},
        {"instruction": "Add these.", "input": "6, 7", "output": "13"},
    ]
    found = read(rows, suffix)
    assert pairs(found) == [("Name a fjord.", "Sogn"), ("Add these.\n\n6, 7", "13")]
    assert "Sogn" not in str(found.tasks[0].metadata)


@pytest.mark.parametrize("name", ["ideal", "output"])
def test_an_input_beside_a_likely_answer_loads_as_it_is_with_advice(read, name):
    rows = [{"input": question, name: answer} for question, answer in TWO]
    found = read(rows)
    assert (found.tasks[0].expected, found.tasks[0].metadata) == (None, {name: "Oslo"})
    assert f"--expected-column {name}" in found.notices[0]
    told = read(rows, expected_column=name)
    assert (pairs(told), told.notices, told.tasks[0].metadata) == (TWO, (), {})


CALL = [{"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}]


@pytest.mark.parametrize("options", [{}, {"input_column": "messages"}])
@pytest.mark.parametrize(
    ("log", "turns_asked", "answer"),
    [
        ([user("a"), assistant("b")], 1, "b"),
        ([{"role": "system", "content": "s"}, user("a"), assistant("b"), user("c"), assistant("d")], 4, "d"),
        (
            [user("a"), assistant(None, tool_calls=CALL), {"role": "tool", "content": "b"}, assistant("b")],
            1,
            "b",
        ),
        ([user("a"), assistant([{"type": "text", "text": "b"}])], 1, "b"),
        ([user("a"), assistant(None, tool_calls=CALL)], 1, CALL),
        ([user("a"), {"role": "Model", "parts": [{"text": "b"}]}], 1, "b"),
        ([user("a")], 1, None),
    ],
)
def test_a_chats_last_reply_is_never_input_and_expected_only_if_asked(
    read, log, turns_asked, answer, options
):
    for flags, expected in (({}, None), ({"expected_column": "reply"}, answer)):
        rows = [{"messages": log}, {"messages": [user("x"), assistant("y")]}]
        task, _ = read(rows, **options, **flags).tasks
        assert (task.input, task.expected, task.metadata) == (log[:turns_asked], expected, {})


def test_a_chat_may_end_in_thanks_lie_in_a_cell_or_be_what_is_asked_about(read):
    log = [user("a"), assistant("b")]
    assert pairs(read([{"messages": [*log, user("Thanks")]}])) == [(log[:1], None)]
    assert pairs(read([{"messages": json.dumps(log)}], ".csv")) == [(log[:1], None)]
    assert pairs(read([{"messages": log, "expected": "b"}])) == [(log[:1], "b")]
    assert pairs(read([{"messages": log, "expected": "polite"}])) == [(log, "polite")]
    assert pairs(read([{"messages": [{"input": "a"}]}])) == [("a", None)]
    with pytest.raises(UsageError, match="not a list of messages"):
        read([{"messages": "Hello"}])


SHAREGPT = [
    {"conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]}
    for question, answer in TWO
]


@pytest.mark.parametrize(
    "options",
    [
        {"expected_column": "reply"},
        {"input_column": "conversations", "expected_column": "reply"},
        {"expected_column": "conversations.-1.value"},
        {"input_column": "conversations", "expected_column": "conversations.1.value"},
    ],
)
def test_a_sharegpt_log_keeps_no_answer_in_its_input(read, options):
    found = read(SHAREGPT, **options)
    assert pairs(found) == [([{"from": "human", "value": question}], answer) for question, answer in TWO]
    assert [task.metadata for task in found.tasks] == [{}, {}]


def test_two_dotted_paths_may_lead_into_one_list(read):
    found = read(SHAREGPT, input_column="conversations.0.value", expected_column="conversations.1.value")
    assert (pairs(found), found.tasks[0].metadata) == (TWO, {})


@pytest.mark.parametrize("assertion", ["icontains:ciao", "similar(0.8): Ciao", "is-json", "file://check.py"])
def test_another_tools_assertion_is_not_taken_for_an_answer(read, assertion):
    rows = [{"input": "Name the largest planet", "__expected": "Jupiter"}]
    assert pairs(read(rows, ".csv")) == [("Name the largest planet", "Jupiter")]
    with pytest.raises(UsageError, match=r"line 3: .* is a promptfoo assertion"):
        read([*rows, {"input": "Greet me in Italian", "__expected": assertion}], ".csv")
    assert pairs(read([{"input": "a", "expected": assertion}], ".csv")) == [("a", assertion)]


def test_a_column_that_only_some_rows_fill_is_found(read):
    rows = [
        {"turns": ["Write two lines about rain."], "category": "writing"},
        {"turns": ["What is 6 times 7?"], "category": "math", "reference": ["42"]},
    ]
    for column, answer in (("reference", ["42"]), ("reference.0", "42")):
        found = read(rows, input_column="turns", expected_column=column)
        assert [task.expected for task in found.tasks] == [None, answer]
        assert '1 of 2 tasks, such as "task-1", have no expected answer' in found.notices[0]
    assert "--expected-column reference" in read(rows, input_column="turns").notices[0]
    with pytest.raises(UsageError, match="Pass --expected-column reference"):
        read(rows, input_column="turns", expected_column="truth")
    assert pairs(read([{"question": "a"}, {"question": "b", "answer": "c"}])) == [("a", None), ("b", "c")]


def test_several_columns_make_a_dict(read):
    rows = [{"doc": "d", "Question": "q", "expected": "a"}, {"doc": "", "Question": "r", "expected": "b"}]
    for suffix in (".csv", ".jsonl"):
        assert pairs(read(rows, suffix, input_column="doc, question")) == [
            ({"doc": "d", "question": "q"}, "a"),
            ({"doc": "", "question": "r"}, "b"),
        ]
    with pytest.raises(UsageError, match=r'no "page" column \(found: doc, Question, expected\)'):
        read(rows, input_column="doc,page")
    assert pairs(read([{"a,b.c": "x"}], input_column="a,b.c")) == [("x", None)]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".csv"])
def test_dotted_paths_take_the_answer_out_of_all_that_the_program_sees(read, suffix):
    row = {"request": {"messages": [user("a")], "top": 1}, "reply": {"texts": ["Oslo", "oslo"], "ms": 5}}
    if suffix == ".csv":
        row = {name: json.dumps(value) for name, value in row.items()}
    (task,) = read([row], suffix, input_column="request.messages", expected_column="reply.texts.0").tasks
    assert (task.input, task.expected) == ([user("a")], "Oslo")
    assert task.metadata == {"request": {"top": 1}, "reply": {"ms": 5}}
    assert pairs(read([row], suffix, input_column="reply", expected_column="reply.texts.0")) == [
        ({"ms": 5}, "Oslo")
    ]
    with pytest.raises(UsageError, match=r'no "reply.text" column \(found: .*reply.texts'):
        read([row], suffix, input_column="request", expected_column="reply.text")


def test_a_copy_of_the_answer_leaves_the_metadata(read):
    rows = [{"input": q, "gold": a, "expected": "old", "copy": a.upper(), "topic": "t"} for q, a in TWO]
    found = read(rows, expected_column="gold")
    assert [task.metadata for task in found.tasks] == [{"topic": "t"}] * 2
    assert [re.match('"(.*)"', notice)[1] for notice in found.notices] == ["expected", "copy"]


def test_groups_come_from_the_named_column_only(read):
    rows = [{"input": "a", "group": 7}, {"input": "b", "group": None}]
    plain, grouped = read(rows).tasks, read(rows, group_column="group").tasks
    assert [task.group for task in plain + grouped] == [None, None, "7", None]
    assert digest(plain) != digest(grouped)
    with pytest.raises(UsageError, match=r'no "doc" column.*--group-column'):
        read(rows, group_column="doc")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Proszę o zwrot pieniędzy, gdzie jest moja przesyłka?"),
        ("cp1250", "Chtěl bych vrátit peníze, zásilka ještě nedorazila"),
        ("cp1254", "Siparişim nerede, paramı geri ödeyin lütfen, değişim istiyorum"),
        ("cp1251", "Верните деньги, посылка не пришла"),
        ("shift-jis", "こんにちは、荷物はどこですか"),
    ],
)
def test_a_legacy_encoding_is_detected_and_named(read, encoding, text):
    found = read(f"input;expected\r\n{text};x\r\n".encode(encoding), ".csv")
    assert pairs(found) == [(text, "x")]
    assert "--encoding" in found.notices[0]


def test_the_whole_file_decides_its_encoding_and_the_flag_overrides_it(read):
    late = read(("input\n" + "plain words\n" * 20_000 + "Zoë\n").encode(), ".csv")
    assert (late.tasks[-1].input, late.notices) == ("Zoë", ())
    data = "input\nżółć\n".encode("iso-8859-2")
    told = read(data, ".csv", encoding="iso-8859-2")
    assert (pairs(told), told.notices) == ([("żółć", None)], ())
    with pytest.raises(UsageError, match="line 2: this line is not valid utf-8"):
        read(data, ".csv", encoding="utf-8")
    with pytest.raises(UsageError, match='no encoding is named "polish"'):
        read(data, ".csv", encoding="polish")


def test_an_old_run_finds_its_tasks_as_they_were_read_then(read):
    rows = [{"instruction": "a", "input": "", "output": "b"}]
    (task,) = read(rows, guess=False).tasks
    assert task == Task("", id="task-1", metadata={"instruction": "a", "output": "b"})


def test_lists_and_data_frames(tmp_path):
    def read(rows):
        return read_tasks(rows, tmp_path, Options())

    assert pairs(read([Task("a", "b"), {"input": "d", "expected": 0}])) == [("a", "b"), ("d", 0)]
    assert pairs(read(["c", {"input": "d", "expected": 0}])) == [("c", None), ("d", 0)]
    frame = pandas.DataFrame(
        {
            "id": ["x", "y"],
            "text": ["a", "b"],
            "label": [1.5, numpy.nan],
            "day": [datetime.datetime(2024, 2, 1), pandas.NaT],
            "more": [numpy.array([1, 2]), decimal.Decimal("0.10")],
        }
    ).set_index("id")
    assert read(frame).tasks == [
        Task("a", 1.5, id="x", metadata={"day": "2024-02-01T00:00:00", "more": [1, 2]}),
        Task("b", None, id="y", metadata={"day": None, "more": "0.10"}),
    ]
    for rows, message in [
        ({"input": ["a"]}, "are a dict"),
        ([{"input": object()}], "item 1"),
        ([], "no tasks"),
    ]:
        with pytest.raises(UsageError, match=message):
            read(rows)


def test_a_damaged_parquet_file_is_named(read):
    with pytest.raises(UsageError, match=r"t.parquet cannot be opened as Parquet"):
        read(b"input\na\n", ".parquet")


def test_an_experiments_traces_are_tasks(tmp_path, monkeypatch):
    def read(name="support", **options):
        return read_tasks(f"mlflow:{name}", tmp_path, Options(**options))

    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="Set MLFLOW_TRACKING_URI"):
        read()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/theirs.db")
    experiment = mlflow.create_experiment("support")
    ids = []
    for at, inputs in enumerate([{"question": TWO[0][0]}, {"question": TWO[1][0]}, None]):
        span = mlflow.start_span_no_context(
            "answer", inputs=inputs, experiment_id=experiment, start_time_ns=(at + 1) * 10**18 // 2
        )
        span.end(outputs=f"said {at}")
        ids.append(span.trace_id)
    mlflow.flush_trace_async_logging()
    mlflow.log_expectation(trace_id=ids[0], name="city", value="Oslo")

    found = read()
    assert found.tasks == [Task(*TWO[0], id=ids[0]), Task(TWO[1][0], id=ids[1])]
    assert "1 traces that recorded no request" in found.notices[-1]
    assert [task.expected for task in read(expected_column="response").tasks] == ["said 0", "said 1"]
    with pytest.raises(UsageError, match=r'no experiment "sales" \(found: .*support'):
        read("sales")
    monkeypatch.setenv("OPTIMIZE_WITHIN", str(tmp_path))
    with pytest.raises(UsageError, match="A job cannot read"):
        read()
