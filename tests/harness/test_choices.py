import pytest

from optimizer import BadReply, UsageError, llm, tool
from optimizer.core.profile import Profile
from optimizer.testing import Reply, call
from tests.harness.test_small import allows

LABELS = ["card", "card_arrival", 'Say "no"', "7"]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("card", "card"),
        ('{"answer": "card_arrival"}', "card_arrival"),
        ("**Card**.", "card"),
        ('Say "no"', 'Say "no"'),
        ("7", "7"),
        (Reply("card_arrival", finish_reason="length"), "card_arrival"),
    ],
)
def test_the_answer_is_the_choice_as_the_program_wrote_it(scripted, reply, answer):
    scripted(reply)
    assert llm("Which?", choices=LABELS) == answer


def test_any_other_reply_is_sent_back_and_never_returned(scripted):
    requests = scripted("Not card.", Reply("card", finish_reason="length"), "cards")
    with pytest.raises(BadReply, match="none of the allowed answers"):
        llm("Which?", choices=LABELS)
    assert len(requests) == 3


def test_a_provider_gets_a_strict_schema_and_room_for_it(scripted):
    requests = scripted("b")
    llm("Which?", choices=["b", "a", "b"], max_tokens=1)
    (sent,) = requests
    wanted = sent["response_format"]["json_schema"]
    assert wanted["strict"] and wanted["schema"]["properties"]["answer"]["enum"] == ["b", "a"]
    assert sent["messages"][0]["content"].endswith(":\nb\na") and "grammar" not in sent
    assert sent.get("max_tokens", sent.get("max_completion_tokens")) >= 8


def test_a_model_that_takes_a_grammar_can_write_only_a_bare_choice(scripted, monkeypatch):
    requests = scripted("card")
    monkeypatch.setattr("optimizer.harness.endpoint.describe", lambda name: Profile(name, True, 4096, True))
    llm("Which?", choices=set(LABELS))
    (sent,) = requests
    assert all(allows(sent["grammar"], label) for label in LABELS) and "response_format" not in sent
    assert not any(allows(sent["grammar"], reply) for reply in ('"card"', "card_", "card\n"))


def look() -> str:
    """Look."""
    return "A card."


@pytest.mark.parametrize(
    ("protocol", "replies"),
    [
        ("native", [call("look"), "card"]),
        ("json", ['{"tool": "look", "arguments": {}}', '{"answer": "card"}']),
        ("small", ["Thought: See.\nAction: look()", 'Thought: So.\nAction: done(answer="card")']),
    ],
)
def test_it_holds_after_tools(scripted, protocol, replies):
    requests = scripted(*replies)
    assert llm("Which?", tools=[tool(look).preapprove()], choices=LABELS, protocol=protocol) == "card"
    assert "card_arrival" in requests[0]["messages"][0]["content"]


def test_no_choices_set_no_limit(scripted):
    scripted("Anything.")
    assert llm("Which?", choices=[]) == "Anything."


@pytest.mark.parametrize(
    "bad", [{"choices": "ab"}, {"choices": [1, 2]}, {"choices": [" "]}, {"returns": int}]
)
def test_bad_choices_are_refused_before_any_call(scripted, bad):
    requests = scripted("a")
    with pytest.raises(UsageError, match="choices="):
        llm("Which?", **{"choices": ["a"]} | bad)
    assert not requests
