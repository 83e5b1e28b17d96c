import asyncio
import json

import pytest

from optimizer import Score, Unfinished, UsageError, allm, api, best_of, llm
from optimizer.sandbox import run_pytest
from optimizer.testing import call
from optimizer.tools import write
from tests import quiz
from tests.harness.test_small import act

WRITES = {
    "native": lambda text: call("write", path="a.py", content=text),
    "json": lambda text: json.dumps({"tool": "write", "arguments": {"path": "a.py", "content": text}}),
    "small": lambda text: act(f'write(path="a.py")\n```\n{text}```'),
}
ANSWERS = {"native": "Fixed.", "json": '{"answer": "Fixed."}', "small": act('done(answer="Fixed.")')}


@pytest.mark.parametrize("protocol", WRITES)
def test_no_answer_is_taken_until_the_check_passes_and_the_model_sees_why(scripted, tmp_path, protocol):
    (tmp_path / "test_a.py").write_text("from a import x\ndef test_x(): assert x == 2\n")
    writing, answer = WRITES[protocol], ANSWERS[protocol]
    requests = scripted(writing("x = 1\n"), answer, writing("x = 1 + 1\n"), answer)
    tools = [write.partial(dir=tmp_path).preapprove()]
    assert llm("Go", tools=tools, protocol=protocol, until=lambda: run_pytest(tmp_path)) == "Fixed."
    assert len(requests) == 4 and "assert 1 == 2" in requests[2]["messages"][-1]["content"]


def test_a_check_may_take_the_answer_and_be_async(scripted):
    async def is_odd(number):
        return Score(number % 2, "It is even.")

    requests = scripted("2", "4", "6", "8", "9", "2", "3")
    assert llm("Pick", returns=int, until=is_odd) == 9
    assert asyncio.run(allm("Pick", returns=int, until=is_odd)) == 3
    assert [message["content"][-11:] for message in requests[-1]["messages"][-2:]] == ["2", "It is even."]


@pytest.mark.parametrize("tools", [[], [write]])
def test_the_caller_can_tell_that_the_steps_ran_out(scripted, tools):
    requests = scripted(lambda body: "Fixed.")
    with pytest.raises(Unfinished, match="steps ran out") as raised:
        llm("Go", tools=tools, max_steps=3, until=lambda: Score(0.9, "Not quite."))
    assert (raised.value.answer, raised.value.feedback, len(requests)) == ("Fixed.", "Not quite.", 3)


def test_the_answer_after_the_last_step_is_checked_too(scripted, tmp_path):
    scripted(WRITES["native"]("x = 1\n"), "Fixed.")
    with pytest.raises(Unfinished):
        llm("Go", tools=[write.partial(dir=tmp_path).preapprove()], max_steps=1, until=lambda: False)


def test_an_unfinished_attempt_costs_only_itself(scripted):
    scripted("no", "yes")
    assert best_of(2, lambda: llm("Go", max_steps=1, until=lambda said: said == "yes"), bool) == "yes"


def test_a_check_that_is_no_function_or_gives_no_score_is_explained(scripted):
    scripted("Fixed.")
    with pytest.raises(UsageError, match="until= must be a function"):
        llm("Go", until=False)
    with pytest.raises(UsageError, match="the check returned 'failed'"):
        llm("Go", until=lambda: "failed")


PAUSING = """
from optimizer import interrupt, llm

def main(task):
    note = task.dir / "note"
    first = llm("Go", until=lambda said: said == "second" or note.exists())
    note.touch()
    interrupt("pay", "Pay?")
    return first
"""


def test_a_resume_does_not_check_again(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    (tmp_path / "agent.py").write_text(PAUSING)
    replies = ["first", "second"]
    with quiz.serving(monkeypatch, lambda body: replies.pop(0)):
        run = api.execute(tmp_path / "agent.py")
        answers = {run.interrupts[0].id: api.Answer(approve=True)}
        assert api.answer(run.run_id, answers).output == "second"
