import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from optimizer import Rejected, UsageError, approve, handle, interrupt, llm, parallel, reject, step, tool
from optimizer.harness.calls.recorder import Unhandled
from optimizer.harness.calls.recording import collect
from optimizer.testing import call


def pay():
    """Pay the bill."""
    return interrupt("pay", "Pay $5?", {"amount": 5})


def test_a_handler_sees_the_request_and_its_approval_carries_a_value():
    with handle(lambda request: approve((request.effect, request.message, request.data))):
        assert pay() == ("pay", "Pay $5?", {"amount": 5})


@pytest.mark.parametrize("refuser", range(3))
def test_every_handler_is_asked_innermost_first_and_any_rejection_wins(refuser):
    asked = []

    def handler(depth):
        return lambda request: asked.append(depth) or (reject("No.") if depth == refuser else approve())

    with handle(handler(0)), handle(handler(1)), handle(handler(2)), pytest.raises(Rejected, match=r"^No\.$"):
        tool(pay).preapprove()()
    assert asked == [2, 1, 0]


def test_the_outermost_value_is_returned():
    with handle(approve), handle(lambda _: approve("outer")), handle(lambda _: approve("inner")):
        assert pay() == "outer"


def test_a_request_that_all_pass_on_names_itself_the_line_and_the_docs():
    with handle(approve):
        pay()
    with handle(lambda _: None), pytest.raises(Unhandled) as caught:
        pay()
    assert not isinstance(caught.value, Exception)
    assert all(each in str(caught.value) for each in ("Pay $5?", "test_interrupts.py:", "docs/agent.md"))


def test_handlers_follow_calls_into_branches_tasks_and_sub_agents(scripted):
    requests = scripted(call("helper"), call("pay"), "inner", "outer")

    def helper():
        """A sub-agent."""
        return llm("pay", tools=[tool(pay).preapprove()])

    async def task():
        return await asyncio.create_task(asyncio.to_thread(llm, "go", tools=[helper]))

    with handle(lambda _: reject("Too dear.")):
        assert parallel(task) == ["outer"]
    assert requests[2]["messages"][-1]["content"] == "Rejected: Too dear."


def test_a_branch_does_not_see_its_siblings_handlers():
    inside, asked = threading.Event(), threading.Event()

    def refusing():
        with handle(reject):
            inside.set()
            asked.wait()

    def asking():
        inside.wait()
        try:
            return pay()
        finally:
            asked.set()

    with handle(lambda _: approve(1)):
        assert parallel(refusing, asking) == [None, 1]


def test_a_handler_may_be_async_and_may_itself_ask_the_handlers_around_it():
    async def escalate(request):
        return approve(interrupt("escalate", request.message))

    with handle(lambda request: approve("boss") if request.effect == "escalate" else None), handle(escalate):
        assert pay() == "boss"


@pytest.mark.parametrize("returned", [True, False, "yes", approve])
def test_a_handler_that_returns_something_else_is_a_mistake_not_an_approval(returned):
    with handle(lambda _: returned), pytest.raises(UsageError, match=r"Return approve\(\), reject"):
        pay()


def test_a_raw_thread_cannot_slip_past_a_handler():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(tool(pay).preapprove()).result() is None
        with handle(reject), pytest.raises(UsageError, match="raw thread"):
            pool.submit(tool(pay).preapprove()).result()


def test_a_rollout_learns_of_an_unhandled_request_even_if_the_program_swallows_it():
    with collect() as collected:
        with pytest.raises(Unhandled):
            pay()
        with pytest.raises(Unhandled):
            step(print, "must not run")
    assert collected.unhandled.effect == "pay"
    assert "with handle(fn)" in collected.complaint
