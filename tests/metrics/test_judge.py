import json

import pytest

from optimizer import OptimizerError, Rollout, Score, Step, Task, UsageError
from optimizer.testing import ScriptedServer
from optimizer_metrics import judge

TASK, ROLLOUT = Task("Greet me."), Rollout("Go away.", goal="Be polite.")


@pytest.fixture
def replies():
    return []


@pytest.fixture
def server(replies, monkeypatch):
    with ScriptedServer(lambda body: replies.pop(0)) as server:
        monkeypatch.setenv("OPTIMIZE_GATEWAY_URL", server.url)
        monkeypatch.setenv("OPTIMIZE_GATEWAY_TOKEN", "test-key")
        monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")  # Or DSPy downloads a price list.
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
    judge("Cite a source.")(Task("q", "the reference"), Rollout("y" * 100_000, steps=steps))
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
