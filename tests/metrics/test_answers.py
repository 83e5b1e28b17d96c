import json
import random
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from scipy.optimize import linear_sum_assignment

import optimizer_metrics
from optimizer import Rollout, Score, Task, UsageError
from optimizer.core.errors import Notice
from optimizer_metrics import contains, exact, json_fields, numeric, regex, token_f1
from optimizer_metrics.pairing import best_pairing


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
        (exact, ["Oslo"], "Oslo", 1),
        (exact, '["Oslo"]', "oslo", 1),
        (exact, [42], "42", 1),
        (exact, ["Oslo"], "Bergen", 0),
        (exact, [1, 2], "1", 0),
        (exact, ["a", "b"], '["a"]', 0),
        (exact, [], "", 0),
        (regex, ["Oslo", "Christiania"], "Bergen is lovely", 0),
        (regex, ["Oslo", "Christiania"], "It was Christiania.", 1),
        (token_f1, '["New York", "NYC"]', "nyc", 1),
        (contains, "valid", "It is invalid.", 0),
        (contains, "valid", "Not invalid: _valid_.", 1),
        (contains, "card", "card_arrival", 0),
        (contains, "Oslo", "Oslo's harbour", 1),
        (contains, "Oslo", {"reply": "It is\nOslo"}, 1),
        (contains, "A", "The answer is B", 0),
        (contains, "A", "B is a metal. A gas would leak.", 0),
        (contains, ["D", "E", "I"], "I'd say B, e.g. as I read it.", 0),
        (contains, "A", "The answer is (a).", 1),
        (contains, "A", "A is right.", 1),
        (contains, "A", "I choose A because it floats.", 1),
        (contains, "A", "答案是A。", 1),
        (contains, "C", "C++", 0),
        (contains, "C++", "Use C++17.", 1),
        (contains, "5 kg", "2.5 kg", 0),
        (contains, "東京", "首都は東京です", 1),
        (contains, "서울", "수도는 서울입니다", 1),
        (contains, "कम", "कमी", 0),
        (contains, "да", "когда", 0),
        (contains("<think>"), None, "<think>Hm.</think>Yes", 1),
        (regex("<think>.+</think>"), None, "<think>Hm.</think>Yes", 1),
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
        (token_f1, "-5", "5", 0),
        (token_f1, "C++", "C#", 0),
        (token_f1, "C++", "c++.", 1),
        (token_f1, "3.5", "5.3", 0),
        (token_f1, "A+", "A-", 0),
        (token_f1, "x < 5", "x > 5", pytest.approx(2 / 3)),
        (token_f1, "1,200 men", "1200 men.", 1),
        (token_f1, "1914-1918", "1914 – 1918", 1),
        (contains, "5", "It is 15, -5 or 5.2", 0),
        (contains, "5", "Pages 3-5.", 1),
        (contains, 5, "It costs $5.00.", 1),
        (exact, {"city": "Oslo", "n": 2}, '{"n":2,"city":"Oslo"}', 1),
        (exact, '{"n": [1, 2]}', '{"n":[1,2]}', 1),
        (exact, {"n": 2}, '{"n": 2, "more": 3}', 0),
        (exact, [{"people": 2, "day": "a"}], [Booking(people=2, day="a")], 1),
        (json_fields, '[{"sku": "A"}, {"sku": "B"}]', '[{"sku": "WRONG"}, {"sku": "B"}]', 0.5),
        (json_fields, {"items": [{"sku": "A"}]}, '{"items": [{"sku": "A", "note": "x"}]}', 1),
        (json_fields, [{"a": 1}], 'See [{"a": 1}], as in [2].', 1),
        (json_fields, [{"a": 1, "b": 2}], [{"a": 1, "b": 2}, {"a": 3}], 0.5),
        (json_fields, [{"a": 1}, {"a": 2}], [{"a": 1}], 0.5),
        (json_fields, [{"a": 1}, {"a": 2}], [{"a": 2}, {"a": 1}], 0),
        (json_fields, {"a": 2}, '[{"a": 1}, {"a": 2}]', 0),
        (json_fields, {"a": 2}, '{"cut": {"a": 2}, "off', 0),
        (json_fields, [], "[]", 1),
        (json_fields, [], '[{"a": 1}]', 0),
        (json_fields, {"tags": ["a", "b"], "n": 1}, {"tags": ["b", "a"], "n": 1}, 0.5),
        (json_fields("items.a"), {"items": [{"a": 1, "b": 1}, {"a": 2}]}, {"items": [{"a": 1}, {}]}, 0.5),
        (json_fields("a"), {"a": {"b": 1, "c": 2}}, {"a": {"b": 1}}, 0),
        (json_fields(strict=True), {"a": 1}, '{"a": 1, "b": 2}', 0.5),
        (json_fields(strict=True), {"a": 1}, {"a": 1, "b": None}, 1),
        (json_fields(strict=True), {"a": [{"b": 1}], "c": 2}, {"a": [{"b": 1, "x": 1, "y": 1}], "c": 2}, 0.5),
        (json_fields("a", strict=True), {"a": 1, "b": 2}, {"a": 1, "b": 3, "c": 4}, 0.5),
        (json_fields("a", strict=True), {"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, 0),
        (json_fields(ordered=False), [{"a": 1}, {"a": 2}], [{"a": 2}, {"a": 1}], 1),
        (json_fields(ordered=False), {"tags": ["a", "b"]}, {"tags": ["B", "a"]}, 1),
        (json_fields(ordered=False), ["a", "a", "b", "c"], ["c", "b", "b", "a"], 0.75),
        (json_fields(ordered=False), [{"a": 1}, {"a": 1, "b": 2}], [{"a": 1, "b": 2}, {"a": 1}], 1),
    ],
)
def test_outputs_get_the_score_that_a_person_would_give(metric, expected, output, value):
    assert grade(metric, expected, output).value == value


def test_the_cases_on_file_get_their_scores():
    lines = Path(__file__).with_name("answers.jsonl").read_text(encoding="utf-8").splitlines()
    for case in map(json.loads, lines):
        metric = getattr(optimizer_metrics, case["metric"])
        assert grade(metric, case["expected"], case["output"]).value == case["score"], case


@pytest.mark.parametrize(
    ("output", "whole", "fragment"),
    [
        (r"So the rent is \boxed{7{,}400}.", "7400", "400"),
        (r"She earns \boxed{18} dollars over 2 days.", "18", "2"),
        ("The answer is **18** dollars over 2 days.", "18", "2"),
        ("The answer is 5? No, it is 6.", "6", "5"),
        ("Answer: 3 + 4 = 7", "7", "3"),
        ("<answer>18</answer> from step 2", "18", "2"),
        ("The area is 36 m^2.", "36", "2"),
        (r"$36\,\text{m}^{2}$", "36", "2"),
        ("36 m²", "36", "2"),
        ("18 g of H2O", "18", "2"),
        ("USD25", "25", "5"),
        ("18 eggs by 3:45 on 2024-01-05, with v1.2.3", "18", "45"),
        ("1/4", "0.25", "3/4"),
        ("0.75", "3/4", "4"),
        (r"\boxed{-\dfrac{3}{4}}", "-0.75", "4"),
        (r"1\frac{1}{2}", "1.5", "1/2"),
        ("1½ cups", "3/2", "11/2"),
        ("7,5", "7.5", "2,5"),
        ("0,125", "0.125", "125"),
        ("1.200,50 €", "1200.5", "50"),
        ("1.200.000", "1200000", "0"),
        ("7 400 kr", "7400", "400"),
        ("₹1,23,456", "123456", "456"),
        ("气温是-8度", "-8", "8"),
        ("气温是零下８度", "-8", "8"),
        ("It is –8.", "-8", "8"),
        ("2^10", "1024", "10"),
        (r"1.2 \times 10^{-3}", "0.0012", "3"),
        ("6×10²³", "6e23", "23"),
        (r"30^\circ", "30", "0"),
        ("1.5 million people", "1,500,000", "1.5"),
        ("3万人", "30000", "3"),
        ("50%", "0.5", "0.5%"),
        ("0.5", "50%", "5%"),
        ("12345678905", "12345678905", "12345678901"),
        ("12345678.91", "12345678.91", "12345678.90"),
        (10**20 + 1, str(10**20 + 1), str(10**20)),
        (Fraction(1, 4), "0.25", "4"),
    ],
)
def test_numeric_reads_a_number_whole(output, whole, fragment):
    assert [grade(numeric, answer, output).value for answer in (whole, fragment)] == [1, 0]


@pytest.mark.parametrize("formula", [r"\sqrt{2}", "√2", r"2\pi", r"\frac{\sqrt{3}}{2}", "3:2", "2/0", "1:02"])
def test_a_number_inside_a_formula_is_neither_an_answer_nor_one_to_expect(formula):
    assert grade(numeric, 2, formula).value == 0
    with pytest.raises(UsageError, match="needs a number"):
        grade(numeric, formula, "2")


@given(st.integers(), st.integers(0, 99))
def test_an_amount_reads_the_same_in_every_convention(units, cents):
    english = f"{units:,}.{cents:02}"
    for marks in (",.", ".,", " ,", "'."):
        written = english.translate(str.maketrans(",.", marks))
        assert grade(numeric, f"{units}.{cents:02}", f"That makes {written}.").value == 1


@pytest.mark.filterwarnings("error")
def test_a_worked_solution_gets_a_notice_unless_it_marks_its_answer():
    assert grade(numeric, "Half of 48 is 24.\n#### 24", "24").value == 1
    with pytest.warns(Notice, match="several numbers"):
        assert grade(numeric, "Half of 48 is 24.", "24").value == 1


@pytest.mark.parametrize(
    ("metric", "expected", "output", "feedback"),
    [
        (exact, "billing", "returns", 'Expected "billing", but got "returns".'),
        (exact, "billing", "It is billing.", "the answer alone"),
        (contains, ["red", "blue"], "red", 'lacks "blue"'),
        (regex(r"^\d+$"), None, "ten", r'must match /^\d+$/, but was "ten"'),
        (numeric, 12, "15", "Expected 12, but the output's last number is 15: too high."),
        (json_fields, {"a": 1, "b": 2}, {"a": 3}, "a should be 1, but is 3. b should be 2, but is missing."),
        (json_fields(strict=True), {"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, "a.c should not be there."),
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
        (numeric, "3 or 4", "needs a number"),
        (numeric, "5-10", "needs a number"),
        (numeric, [3, 4], "needs a number"),
        (json_fields, '[{"a": 1}, {"a": 2}', "needs an object"),
        (json_fields, '{"a": 1}\n{"a": 2}', "needs an object"),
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


@pytest.mark.parametrize(
    "form", ["<think>{}</think>\n\n{}", "{}\n</think>\n{}", " <thinking>{}</thinking>{}"]
)
@pytest.mark.parametrize(
    ("metric", "right", "wrong"),
    [
        (exact, "Oslo", "Bergen"),
        (contains, "Oslo", "Bergen"),
        (regex, "Oslo", "Bergen"),
        (token_f1, "Oslo", "Bergen"),
        (numeric, "42", "none"),
        (json_fields, '{"a": 1}', "none"),
    ],
)
def test_thinking_is_no_part_of_the_answer(metric, right, wrong, form):
    assert grade(metric, right, form.format(wrong, right)).value == 1
    assert grade(metric, right, form.format(right, wrong)).value == 0
    assert grade(metric, right, f"<think>{right}").value == 0


def test_one_of_several_accepted_answers_is_right_and_the_user_is_told():
    with pytest.warns(Notice, match="json_fields"):
        assert grade(exact, ["Oslo", "Christiania"], "christiania").value == 1


def test_lists_are_paired_as_scipy_pairs_them():
    draw = random.Random(0).randint
    for _ in range(500):
        rows, most = draw(1, 7), draw(1, 5)
        width = rows + draw(0, 3)
        gains = [[draw(0, most) for _ in range(width)] for _ in range(rows)]
        assert best_pairing(gains) == list(linear_sum_assignment(gains, maximize=True)[1])
