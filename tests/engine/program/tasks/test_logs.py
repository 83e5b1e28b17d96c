import json

import pandas
import pytest

from optimizer import UsageError
from optimizer.engine.options import Options
from optimizer.engine.program.tasks import read_tasks

ASKED = [{"role": "user", "content": "Where is my parcel?"}]
SAID = "It left Oslo today."
MESSAGE = {"role": "assistant", "content": SAID}
HUMAN = {
    "lc": 1,
    "id": ["langchain", "schema", "messages", "HumanMessage"],
    "kwargs": {"content": "Where is my parcel?"},
}
QUESTION = ASKED[0]["content"]

LOGS = {
    "chat": ({"messages": [*ASKED, MESSAGE], "feedback": "thumbs_down"}, ASKED),
    "texts": ({"prompt": QUESTION, "response": SAID, "rating": 2}, QUESTION),
    "rated answers": ({"question": QUESTION, "answer": SAID, "helpful": False}, QUESTION),
    "messages and a response": ({"messages": ASKED, "response": SAID, "thumbs": "👎"}, ASKED),
    "chat completions": (
        {
            "request": {"model": "m", "messages": ASKED},
            "response": {"id": "c", "choices": [{"message": MESSAGE}]},
            "feedback": {"score": 0},
        },
        ASKED,
    ),
    "responses": (
        {
            "request": {"model": "m", "input": QUESTION},
            "response": {
                "object": "response",
                "output": [
                    {"type": "reasoning"},
                    MESSAGE | {"content": [{"type": "output_text", "text": SAID}]},
                ],
            },
            "vote": -1,
        },
        QUESTION,
    ),
    "langfuse table": (
        {
            "id": "a",
            "name": "support",
            "bookmarked": False,
            "input": {"args": [QUESTION], "kwargs": {}},
            "output": SAID,
            "metadata": {"name": "Ada"},
            "user-feedback": ["False"],
        },
        QUESTION,
    ),
    "langfuse api": (
        {
            "projectId": "p",
            "input": ASKED,
            "output": MESSAGE,
            "scores": [{"name": "user_feedback", "value": 0, "source": "API"}, {"name": "tone", "value": 1}],
        },
        ASKED,
    ),
    "langsmith chain": (
        {
            "run_type": "chain",
            "inputs": {"question": QUESTION},
            "outputs": {"output": SAID},
            "events": [{"token": SAID}],
            "feedback_stats": {"user_score": {"n": 1, "avg": 0.0}},
        },
        QUESTION,
    ),
    "langsmith model": (
        {
            "run_type": "llm",
            "parent_run_id": "r",
            "inputs": {"messages": [[HUMAN]]},
            "outputs": {"generations": [[{"text": SAID}]], "llm_output": None},
            "feedback_stats": {"thumbs": {"n": 2, "avg": 0.0}},
        },
        ASKED,
    ),
    "langgraph": (
        {
            "trace_id": "r",
            "inputs": {"messages": [{"type": "human", "content": QUESTION}]},
            "outputs": {
                "messages": [{"type": "human", "content": QUESTION}, {"type": "ai", "content": SAID}]
            },
            "rating": "bad",
        },
        ASKED,
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(rows, suffix=".jsonl", knows_logs=True, **options):
        path = tmp_path / f"log{suffix}"
        if suffix == ".csv":
            cells = [
                {name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in row.items()}
                for row in rows
            ]
            pandas.DataFrame(cells).to_csv(path, index=False)
        else:
            path.write_text("\n".join(map(json.dumps, rows)))
        return read_tasks(path.name, tmp_path, Options(**options), knows_logs=knows_logs)

    return read


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
@pytest.mark.parametrize("kind", LOGS)
def test_a_log_needs_no_flags_and_its_reply_is_a_label_and_no_part_of_the_task(read, kind, suffix):
    row, asked = LOGS[kind]
    found = read([row], suffix)
    (task,) = found.tasks
    assert (task.input, task.expected) == (asked, None)
    assert SAID not in str(task)
    assert found.rated == ((asked, SAID, False, ""),)
    assert "--expected-column reply" in found.notices[0]


@pytest.mark.parametrize("flag", ["reply", "response"])
def test_replies_are_expected_when_the_user_says_so_unless_they_were_rated_bad(read, flag):
    rows = [
        {"request": {"messages": [{"role": "user", "content": vote}]}, "response": MESSAGE, "vote": vote}
        for vote in ("up", "down", "")
    ]
    assert [task.expected for task in read(rows, expected_column=flag).tasks] == [SAID, None, SAID]


def test_a_file_without_replies_is_refused_that_flag(read):
    with pytest.raises(UsageError, match='no "reply" column'):
        read([{"input": "a", "gold": "b"}], expected_column="reply")


@pytest.mark.parametrize(
    ("ratings", "labels"),
    [
        ([5, 4, 3, 2, 1, 0, None], [True, True, None, False, False, None, None]),
        ([10, 7, 5, 4], [True, True, None, False]),
        ([5] * 20 + [9], [True] * 20 + [None]),
        ([1, 0], [True, False]),
        ([1, 0, -1], [True, None, False]),
        ([1, 1], [None, None]),
        ([80, 20], [None, None]),
        (["Yes", "thumbs down", "It was rude."], [True, False, None]),
    ],
)
def test_all_ratings_decide_their_scale(read, ratings, labels):
    found = read(
        [{"prompt": str(at), "response": "r", "rating": rating} for at, rating in enumerate(ratings)]
    )
    good = {rated.input: rated.good for rated in found.rated}
    assert [good.get(task.input) for task in found.tasks] == labels


def test_a_rating_keeps_its_comment_and_contradicting_ones_are_dropped_with_a_word(read):
    votes = [("a", "up"), ("a", "down"), ("b", "down")]
    found = read([{"id": 1, "query": q, "reply": "r", "vote": vote, "comment": "Rude."} for q, vote in votes])
    assert found.rated == (("b", "r", False, "Rude."),)
    assert "rated both ways" in found.notices[-1]


def test_steps_inside_a_trace_and_rows_without_an_input_are_left_out(read):
    root = {"trace_id": "t", "parent_observation_id": "", "input": '"Hello"', "output": '"Hi"'}
    found = read(
        [root, root | {"parent_observation_id": "r", "input": "step"}, root | {"input": "null"}], ".csv"
    )
    assert [task.input for task in found.tasks] == ["Hello"]
    assert found.notices[1].endswith(": 2.")


def test_right_answers_stay_expected(read):
    for row in (
        {"dataset_id": "d", "inputs": {"question": "a"}, "outputs": {"answer": "b"}},
        {"datasetId": "d", "input": "a", "expectedOutput": "b"},
        {"request": "a", "response": "wrong", "expected": "b"},
        {"question": "a", "answer": "b", "timestamp": 1},
        {"text": "a", "label": "b", "rating": 1},
    ):
        assert [(task.input, task.expected) for task in read([row]).tasks] == [("a", "b")]
    (graded,) = read([{"input": "a", "response": "r", "expected": "b"}]).tasks
    assert graded.metadata == {"response": "r"}


def test_an_older_runs_replies_can_be_read_as_they_were_then(read):
    for kind in ("chat", "texts"):
        row, asked = LOGS[kind]
        assert [(task.input, task.expected) for task in read([row], knows_logs=False).tasks] == [
            (asked, SAID)
        ]
