import json
from pathlib import Path

import pytest

from optimizer import OptimizerError, Rollout, Score, Step, Task, UsageError
from optimizer.core.errors import Notice
from optimizer.testing import Reply, ScriptedServer
from optimizer_metrics import grades, judge, prefer

TASK, ROLLOUT = Task("Greet me."), Rollout("Go away.", goal="Be polite.")


@pytest.fixture
def replies():
    return []


@pytest.fixture
def server(replies, monkeypatch):
    with ScriptedServer(lambda body: replies.pop(0)) as server:
        monkeypatch.setenv("OPTIMIZE_GATEWAY_URL", server.url)
        monkeypatch.setenv("OPTIMIZE_GATEWAY_TOKEN", "test-key")
        yield server


def test_bare_it_judges_by_the_goal_in_a_short_prompt_and_never_from_a_cache(server, replies):
    replies += ["Reason: It is rude.\nScore: 0.25", "Reason: Fine.\nScore: 1"]
    assert [judge(TASK, ROLLOUT), judge(TASK, ROLLOUT)] == [Score(0.25, "It is rude."), Score(1, "Fine.")]
    prompt = json.dumps(server.requests[0]["messages"])
    assert all(text in prompt for text in ("Be polite.", "Greet me.", "Go away."))
    assert len(prompt) < 500


def test_it_sees_the_rubric_the_reference_and_a_bounded_view_of_the_calls(server, replies):
    replies.append("Score: 1")
    steps = [Step("tool", f"tool{n}", {"path": "a"}, "x" * 10_000) for n in range(100)]
    with pytest.warns(Notice) as notices:
        judge("Cite a source.")(Task("q", "the reference"), Rollout("y" * 100_000, steps=steps))
    assert all(
        part in str([notice.message for notice in notices]) for part in ("the output", "the tool calls")
    )
    prompt = json.dumps(server.requests[0]["messages"])
    assert all(text in prompt for text in ("Cite a source.", "the reference", "tool0(", "tool99(", "88 more"))
    assert len(prompt) < 10_000


def test_the_usual_ways_to_write_a_score_are_read(server, replies):
    cases = {
        "**Reason:** Good.\n**Score:** 0.8": 0.8,
        "Reason: Good.\nScore: 8/10": 0.8,
        "Good. My score is 80%.": 0.8,
        '{"reason": "Good.", "score": 0.8}': 0.8,
        "[[ ## reason ## ]]\nGood.\n[[ ## score ## ]]\n0.8\n[[ ## completed ## ]]": 0.8,
        'Reason: It only says "Score: 1".\nScore: 0.': 0,
        "<think>Score: 1?</think>Score: .5\nReason: Half.": 0.5,
    }
    replies += cases
    assert [judge(TASK, ROLLOUT).value for _ in cases] == list(cases.values())


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("Score (0-10): 1", 0.1),
        ("Score: 1 on a scale of 0 to 5", 0.2),
        ("Score: **4**/5", 0.8),
        ("Reason: Rude. Score: 0.2", 0.2),
        ("Score: 0.9 - nearly right", 0.9),
        ("Final score: 0.5\nReason: its score is 1 on tone.", 0.5),
        ("If it were kind the score is 1.", None),
        ("It would score 1.", None),
        ('It ends with "Score: 1".', None),
        ("<think>Score: 1\nBut let me check whether", None),
        ("Score: 1\nScore: 0", None),
        ("Score: 0.7-0.8", None),
        ("Score: 1 star", None),
        ("Score: 1 (on a ten-point scale)", None),
    ],
)
def test_only_a_score_that_the_judge_gives_is_read(reply, score):
    assert (grades.read(reply, grades.Scale()) or [None])[0] == score


@pytest.mark.parametrize("line", Path(__file__).with_name("judge-replies.jsonl").read_text().splitlines())
def test_a_reply_gives_its_own_score_or_is_asked_for_again_with_more_room(server, replies, line):
    case = json.loads(line)
    replies += [Reply(case["reply"], finish_reason=case["finish_reason"]), "Score: 0.8"]
    score = judge(TASK, ROLLOUT).value
    room = [request["max_tokens"] for request in server.requests]
    assert (score, room) == ((0.8, [200, 800]) if case["score"] is None else (case["score"], [200]))


TURNS = [
    {"role": "user", "content": f"Turn {n}: " + " ".join(map(str, range(n, n + 300)))} for n in range(12)
]


def test_it_sees_every_turn_of_a_conversation(server, replies, recwarn):
    replies.append("Score: 1")
    judge("Be polite.")(Task(TURNS), Rollout(TURNS))
    prompt = server.requests[0]["messages"][-1]["content"]
    assert all(prompt.count(turn["content"]) == 2 for turn in TURNS)
    assert not [warning for warning in recwarn if warning.category is Notice]


def test_what_overflows_the_context_is_shortened_and_both_are_told(server, replies):
    overflow = {"error": {"message": "Too long.", "code": "context_length_exceeded"}}
    replies += [Reply(status=400, raw=overflow), "Score: 1"]
    with pytest.warns(Notice, match="middle of the output"):
        assert judge("Be polite.")(TASK, Rollout(TURNS)).value == 1
    assert "characters are left out" in server.requests[1]["messages"][-1]["content"]


def test_an_unreadable_reply_is_retried(server, replies):
    replies += ["Hmm.", "Score: 7", "Reason: Rude.\nScore: 0.1"]
    assert judge(TASK, ROLLOUT) == Score(0.1, "Rude.")


def test_a_judge_that_never_gives_a_score_raises(server, replies):
    replies += ["", "Score: 0,5", "Lovely weather."]
    with pytest.raises(OptimizerError, match=r"3 tries.*Lovely weather"):
        judge(TASK, ROLLOUT)


def test_it_needs_a_goal_or_a_rubric():
    with pytest.raises(UsageError, match="--goal"):
        judge(TASK, Rollout("Hello."))


@pytest.mark.parametrize(
    ("rubric", "scale"),
    [
        ("Rate politeness from 1 (rude) to 5 (very polite).", (1, 5)),
        ("From 5 (very polite) to 1 (rude).", (1, 5)),
        ("Give a 0-10 score.", (0, 10)),
        ("Score it between 1 and 7.", (1, 7)),
        ("Rate it one to five stars.", (1, 5)),
        ("1 = rude, 3 = neutral, 5 = very polite", (1, 5)),
        ("Score 1: wrong.\nScore 2: partly right.\nScore 3: right.", (1, 3)),
        ("Give 2 if it is right, 1 if partly, and 0 if wrong.", (0, 2)),
        ("Mark it out of 10.", (0, 10)),
        ("Use a five-point scale.", (0, 5)),
        ("It has 1 to 3 sentences. Score 0 to 100.", (0, 100)),
        ("Give 1 if it is polite, and 0 if not.", (0, 1)),
        ("It has 1-3 short sentences, and follows steps 1 and 2.", (0, 1)),
        ("1. It apologizes.\n2. It offers a refund in 5 to 7 days.", (0, 1)),
    ],
)
def test_a_rubric_may_set_its_own_scale(rubric, scale):
    assert grades.scale_of(rubric) == scale


def test_the_judge_is_asked_for_the_rubrics_scale_and_read_on_it(server, replies):
    replies += ["Score: 1", "Score: 5", "Score: 4/5", "Score: 0.9", "Score: 6", "Score: 3"]
    metric = judge("Rate it from 1 (rude) to 5 (very polite).")
    assert [metric(TASK, ROLLOUT).value for _ in range(4)] == [0.2, 1, 0.8, 0.6]
    assert server.requests[0]["messages"][0]["content"].endswith("a number from 1 to 5")


def test_the_judge_is_not_shown_the_agents_thinking(server, replies):
    replies.append("Score: 0")
    judge("Be polite.")(TASK, Rollout("<think>I should say please.</think>Go away."))
    assert server.requests[0]["messages"][1]["content"].endswith("<output>Go away.</output>")


def test_a_binary_judge_sees_its_examples_as_turns_and_gives_a_reason_only_for_a_no(server, replies):
    examples = [{"input": {"output": "Hello!", "task": "Say hello."}, "output": "yes"}]
    metric = judge("Be kind.", binary=True, examples=examples)
    replies += ["**Yes**", "No fault in it, so yes", "<think>Yes?</think>No, it is not.", "It is rude."]
    assert [metric(TASK, ROLLOUT).value, metric(TASK, ROLLOUT)] == [1, Score(0, "It is rude.")]
    said = [message["content"] for message in server.requests[0]["messages"]]
    assert "Be kind." in said[0] and "Go away." in said[3]
    assert said[1:3] == ["<task>Say hello.</task>\n<output>Hello!</output>", "yes"]
    with pytest.raises(UsageError, match="each example must look like"):
        judge(TASK, ROLLOUT, examples=[{"input": "Hello!", "output": "yes"}])


@pytest.mark.parametrize(
    "first, second, value, swayed",
    [
        ("A", "B", 1, 0),
        ("**B**", "a.", 0, 0),
        ("A", "A", 0.5, 1),
        ("tie", "Tie", 0.5, 0),
        ("A", "tie", 0.5, 0),
    ],
)
def test_a_preference_counts_only_if_it_holds_in_both_orders(first, second, value, swayed, server, replies):
    replies += ["Better: A or B", f"Reason: A is short.\nBetter: {first}", f"Better: {second}"]
    score = prefer("Be brief.")(Task("Greet me.", "Good day to you."), Rollout("Hi."))
    assert (score.value, score.parts) == (value, {"identical": 0, "swayed": swayed})
    assert score.feedback.endswith(". A is short.")
    asked = [body["messages"][-1]["content"] for body in server.requests[1:]]
    assert "<A>Hi.</A>\n<B>Good day to you.</B>" in asked[0] and "<A>Good day to you.</A>" in asked[1]


def test_an_output_that_equals_the_reference_is_a_tie_without_a_call(server):
    assert prefer(Task("Greet me.", "Hi."), Rollout("Hi.\n")).value == 0.5 and not server.requests
