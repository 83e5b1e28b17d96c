"""The small-model protocol when it is told to fix a bug."""

import pytest

from optimizer import handle, llm, reject
from optimizer.core.errors import Notice
from optimizer.tools import edit, read, read_function, run_tests, write, write_function
from tests.harness.test_small import DONE, act, allows

pytestmark = pytest.mark.filterwarnings("error::optimizer.core.errors.Notice")

CODE = 'def half(x):\n    """Half of x."""\n    return x * 2\n\n\ndef other():\n    return 1\n'
TEST = "Action: run_tests()"
READ = 'Action: read(path="halves.py")'
FINISH = f"Action: {DONE}"


def blaming(action):
    return f"Thought: The bug is that it doubles.\nAction: {action}"


def rewriting(line):
    function = f"```python\ndef half(x):\n    {line}\n```"
    return blaming(f'write(path="halves.py")\nChange: Mend it.\nNew function:\n{function}')


@pytest.fixture
def play(scripted, tmp_path):
    """Plays replies, each of which must be allowed, and gives the requests."""
    (tmp_path / "halves.py").write_text(CODE)
    (tmp_path / "test_halves.py").write_text("from halves import *\ndef test_it(): assert half(4) == 2\n")

    def play(*replies, last=FINISH, tools=(read, write, run_tests), **settings):
        replies = [*replies, last]
        requests = scripted(*replies)
        locked = [tool.partial(dir=tmp_path).preapprove() for tool in tools]
        assert llm("Fix the bug.", tools=locked, protocol="small", **settings) == "Finished."
        for request, reply in zip(requests, replies, strict=True):
            assert allows(request["grammar"], reply), reply
        return requests

    return play


def test_it_sees_the_failure_writes_one_function_and_cannot_stop_before_the_tests_pass(play, tmp_path):
    requests = play(READ, TEST, rewriting("return x"), TEST, rewriting("return x / 2"), TEST)
    assert (tmp_path / "halves.py").read_text() == CODE.replace("*", "/")
    assert not allows(requests[1]["grammar"], rewriting("return x"))
    assert not any("done(" in request["grammar"] for request in requests[:-1])
    assert requests[4]["temperature"] > requests[2]["temperature"]


def test_code_that_the_file_has_had_is_refused(play, tmp_path):
    requests = play(READ, TEST, rewriting("return (x*2)  # Fixed."), rewriting("return x / 2"), TEST)
    assert "has had that code already" in requests[3]["messages"][-1]["content"]
    assert "Fixed" not in (tmp_path / "halves.py").read_text()


def test_it_may_give_up_after_three_changes_and_the_user_is_warned(play):
    tries = [reply for number in "567" for reply in (rewriting(f"return {number}"), TEST)]
    with pytest.warns(Notice, match="before the tests passed"):
        play(READ, TEST, *tries, last=blaming(DONE))


def test_the_user_is_warned_when_the_steps_run_out_on_an_untested_change(play):
    with pytest.warns(Notice, match="before the tests passed"):
        play(READ, TEST, rewriting("return x"), last=act(DONE), max_steps=3)


def test_it_may_stop_once_its_change_is_rejected(play, tmp_path):
    with handle(lambda request: reject() if request.effect == "write" else None):
        play(READ, rewriting("return x / 2"), tools=[read, write], last=act(DONE))
    assert (tmp_path / "halves.py").read_text() == CODE


@pytest.mark.parametrize(
    ("prompt", "must_change"),
    [
        ("Please fix the failing tests.", True),
        ("Read halves.py. Find and fix the bug.", True),
        ("Steps:\n1. Make all the tests pass", True),
        ("Describe the code.", False),
        ("How would you fix the bug?", False),
        ("Do not fix the bug, only explain it.", False),
        ("Fix the typo in the README.", False),
    ],
)
def test_only_an_order_to_fix_a_bug_demands_a_change(scripted, tmp_path, prompt, must_change):
    requests = scripted(lambda body: act(DONE))
    llm(prompt, tools=[write.partial(dir=tmp_path).preapprove()], protocol="small")
    assert allows(requests[0]["grammar"], act(DONE)) != must_change
    assert (len(requests) > 1) == must_change  # Without a grammar, the reply is sent back.


def test_an_agent_that_cannot_write_is_not_held_to_it(play):
    play(tools=[read, run_tests], last=act(DONE))


def test_a_long_file_is_read_and_changed_by_function(play, tmp_path):
    reading = 'Action: read_function(path="halves.py", name="half")'
    writing = blaming('write_function(path="halves.py", name="half")\n```\ndef half(x):\n  return x / 2\n```')
    requests = play(reading, TEST, writing, TEST, tools=[read_function, edit, write_function, run_tests])
    assert requests[1]["messages"][-1]["content"].endswith(CODE.partition("\n\n")[0] + "\n")
    assert '"""Half of x."""\n  return x / 2\n\n\ndef other' in (tmp_path / "halves.py").read_text()


def test_a_long_file_is_not_read_from_its_top_where_a_function_can_be(play, tmp_path):
    (tmp_path / "halves.py").write_text(CODE + "# More.\n" * 500)
    reading = 'Action: read_function(path="halves.py", name="half")'
    writing = blaming('write_function(path="halves.py", name="half")\n```\ndef half(x):\n  return x / 2\n```')
    requests = play(reading, TEST, writing, TEST, tools=[read, read_function, write_function, run_tests])
    first, later = requests[0]["grammar"], requests[2]["grammar"]
    assert not allows(first, READ) and not allows(first, 'Action: read(path="test_halves.py")')
    assert not allows(later, blaming('read(path="halves.py")'))
    assert allows(later, blaming('read(path="halves.py", first_line=1, last_line=9)'))
    assert allows(later, blaming('read(path="test_halves.py")'))


def test_only_an_agent_that_is_to_fix_a_bug_is_told_how_to_change_a_function(play, scripted, tmp_path):
    fixing = play(READ, TEST, rewriting("return x / 2"), TEST)
    describing = scripted(act(DONE))
    llm("Describe the code.", tools=[tool.partial(dir=tmp_path) for tool in (read, write)], protocol="small")
    assert "New function" in fixing[0]["messages"][0]["content"]
    assert "New function" not in describing[-1]["messages"][0]["content"]
