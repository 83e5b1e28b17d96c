import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from optimizer import Rollout, Score, Task, UsageError
from optimizer_metrics import contains, exact, json_fields, numeric, regex, token_f1


def grade(metric, expected, output):
    return metric(Task("question", expected, id="t1"), Rollout(output))


class Booking(BaseModel):
    people: int
    day: str


@pytest.mark.parametrize(
    ("metric", "expected", "output", "value"),
    [
        (exact, "Paris", " paris\n", 1),
        (exact(ignore_case=False), "Paris", "paris", 0),
        (exact, "caf\u00e9", "cafe\u0301", 1),
        (exact, "007", "7", 0),
        (exact, 7, "7.0", 1),
        (exact, 0, "", 0),
        (exact, 1, True, 0),
        (exact, "true", True, 1),
        (exact, "a", None, 0),
        (exact, 10**20 + 1, str(10**20), 0),
        (exact, {"day": "Monday", "people": 2}, Booking(people=2, day="monday"), 1),
        (exact, [1, 2], [2, 1], 0),
        (contains, "red", "It is RED.", 1),
        (contains, ["red", "blue"], "red and green", 0.5),
        (contains("sorry", ignore_case=False), None, "Sorry", 0),
        (regex(r"^\d{4}$"), None, "2024", 1),
        (regex, r"colou?r", "no hue", 0),
        (numeric, "#### 1,200", "3 boxes of 400 make $1,200.", 1),
        (numeric, -5, "It fell to −5", 1),
        (numeric, -5, "a balance of -$5", 1),
        (numeric, 10, "pages 5-10", 1),
        (numeric, 0.5, "about .5", 1),
        (numeric, 1e-7, 1e-7, 1),
        (numeric, 0.3, 0.1 + 0.2, 1),
        (numeric, 3, "1,2,3", 1),
        (numeric, 3, "3 or 4", 0),
        (numeric, 3, "three", 0),
        (numeric, 3, "1e999", 0),
        (numeric(tolerance=0.1), 1, "1.1", 1),
        (numeric(tolerance=0.1), 1, "1.11", 0),
        (numeric(relative=0.05), 200, "209", 1),
        (json_fields, {"a": 1, "b": "x"}, 'Sure:\n```json\n{"a": "1", "b": "y", "c": 0}\n```', 0.5),
        (json_fields, '{"a": {"b": 1, "c": 2}}', {"a": {"b": 1}}, 0.5),
        (json_fields, {"a": 2}, 'Not {"a": 1} but {"a": 2, "b": {"a": 3}}', 1),
        (json_fields, {"a": None}, "{}", 0),
        (json_fields, {"a": 1}, '{"a": 1', 0),
        (json_fields("a.b"), {"a": {"b": 1}, "c": 2}, {"a": {"b": 1}}, 1),
        (json_fields, {"people": 2}, Booking(people=2, day="Monday"), 1),
        (token_f1, "the Eiffel Tower", "Eiffel tower!", 1),
        (token_f1, "red apple", "green apple", 0.5),
        (token_f1, ["New York", "NYC"], "nyc", 1),
        (token_f1, "東京", "京都", 0.5),
        (token_f1, "A", "", 0),
        (token_f1, "+", "-", 0),
    ],
)
def test_outputs_get_the_score_that_a_person_would_give(metric, expected, output, value):
    assert grade(metric, expected, output).value == value


@pytest.mark.parametrize(
    ("metric", "expected", "output", "feedback"),
    [
        (exact, "billing", "returns", 'Expected "billing", but got "returns".'),
        (exact, "billing", "It is billing.", "the answer alone"),
        (contains, ["red", "blue"], "red", 'lacks "blue"'),
        (regex(r"^\d+$"), None, "ten", r'must match /^\d+$/, but was "ten"'),
        (numeric, 12, "15", "Expected 12, but the output's last number is 15: too high."),
        (json_fields, {"a": 1, "b": 2}, {"a": 3}, "a should be 1, but is 3. b should be 2, but is missing."),
        (token_f1, "red apple", "green apple", "Missing words: red. Extra words: green."),
    ],
)
def test_feedback_says_what_to_change(metric, expected, output, feedback):
    assert feedback in grade(metric, expected, output).feedback


@pytest.mark.parametrize(
    ("metric", "expected", "cause"),
    [
        (exact, None, "--expected-column"),
        (contains, "", "empty text"),
        (regex, "(", "not a regular expression"),
        (numeric, "many", "needs a number"),
        (json_fields, "plain", "needs an object"),
        (json_fields("b"), {"a": 1}, "no field b"),
    ],
)
def test_a_task_that_cannot_be_graded_is_named_and_not_scored(metric, expected, cause):
    with pytest.raises(UsageError, match=f'"t1".*{cause}'):
        grade(metric, expected, "anything")


def test_a_misspelt_setting_is_refused_where_it_is_written():
    with pytest.raises(UsageError, match="tolerance, relative"):
        numeric(tol=1)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2000),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(JSON)
def test_any_output_gets_a_score_and_short_feedback(output):
    cases = [
        (exact, 1),
        (contains, "x"),
        (regex, "x"),
        (numeric, 1),
        (json_fields, {"a": 1}),
        (token_f1, "x"),
    ]
    for metric, expected in cases:
        score = grade(metric, expected, output)
        assert isinstance(score, Score) and 0 <= score.value <= 1 and score.feedback


def test_only_the_judge_loads_dspy_and_no_module_hides_a_metric():
    code = (
        "import sys, optimizer_metrics as m, optimizer_metrics.pass_rate, optimizer_metrics.command\n"
        "assert all(callable(getattr(m, name)) for name in m.__all__ if name != 'judge')\n"
        "assert 'dspy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
