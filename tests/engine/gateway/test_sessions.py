import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from optimizer.core.errors import LostRollout, Outage, Stopped, UsageError
from optimizer.testing import Reply
from optimizer.worker.data import unpack_steps

ASK = {"messages": [{"role": "user", "content": "Hello?"}]}


def test_a_call_is_served_recorded_and_priced(rig):
    r = rig(lambda body: "Hello there.", price="1000000,2000000")
    reply = r.ask(extra_headers={"X-Optimize-Path": "0/1"})
    [step] = r.session.steps
    assert (step.kind, step.name, step.path) == ("model", "openai/scripted", "0/1")
    assert step.input["messages"] == ASK["messages"]
    assert step.output["content"] == reply.choices[0].message.content == "Hello there."
    assert step.usage == r.session.usage
    assert reply.usage.cost == step.usage.cost == r.gateway.meter.spent == 1 + 2 * 3


@pytest.mark.parametrize("options", [{}, {"stream_options": {"include_usage": True}}])
def test_a_stream_is_counted_whether_or_not_the_program_asks_for_usage(rig, options):
    r = rig(lambda body: "A reply in several pieces.")
    parts = list(r.ask(stream=True, **options))
    assert (
        "".join(p.choices[0].delta.content or "" for p in parts if p.choices) == "A reply in several pieces."
    )
    assert sum(not part.choices for part in parts) == len(options)
    assert r.session.steps[0].output["content"] == "A reply in several pieces."
    assert r.session.usage.output_tokens == 6


def test_async_calls_run_side_by_side(rig):
    together = threading.Barrier(8, timeout=60)
    r = rig(lambda body: f"{together.wait()}")

    async def main():
        async with openai.AsyncOpenAI(
            base_url=r.session.credentials.url, api_key=r.session.credentials.token
        ) as client:

            async def one():
                stream = await client.chat.completions.create(model="m", stream=True, **ASK)
                return "".join([part.choices[0].delta.content or "" async for part in stream])

            return await asyncio.gather(*(one() for _ in range(8)))

    assert sorted(asyncio.run(main())) == list("01234567")
    assert r.session.usage.model_calls == 8


@pytest.mark.parametrize("options", [{}, {"model_type": "chat"}])
def test_dspy_works_unchanged(rig, monkeypatch, options):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")
    import dspy

    r = rig(lambda body: "<answer>Paris</answer>")
    credentials = r.session.credentials
    with dspy.context(
        lm=dspy.LM("openai/m", api_base=credentials.url, api_key=credentials.token, cache=False, **options)
    ):
        assert dspy.Predict("question -> answer")(question="The capital of France?").answer == "Paris"
    assert "The capital of France?" in r.session.steps[0].input["messages"][-1]["content"]


def test_seeds_follow_the_session_and_not_the_order_of_calls(rig):
    r = rig(lambda body: str(body["seed"]))

    def seeds(seed, prompts):
        with r.gateway.session(seed) as session:
            return [r.ask(prompt, through=session).choices[0].message.content for prompt in prompts]

    a, again, b = seeds(1, "aab")
    assert seeds(1, "baa") == [b, a, again]
    assert len({a, again, b, *seeds(2, "a")}) == 4
    assert r.ask(seed=7).choices[0].message.content == "7"


def test_a_replaced_name_is_told_once(rig):
    r = rig()
    r.ask(), r.ask()
    assert r.notices == ['The program asks for "gpt-4o-mini"; openai/scripted serves it.']


def test_calls_after_finish_are_the_judges(rig):
    r = rig(judge_model="openai/judge")
    r.ask()
    finished = r.client.post("/finish", cast_to=object)
    assert r.client.get("/describe?model=default", cast_to=object)["name"] == "openai/judge"
    r.ask()
    assert [body["model"] for body in r.server.requests] == ["scripted", "judge"]
    assert len(finished["steps"]) == finished["usage"]["model_calls"] == len(r.session.steps) == 1
    assert r.session.usage.model_calls == 2


def test_a_token_dies_with_its_session(rig):
    r = rig()
    with r.gateway.session(1) as session:
        r.ask(through=session)
    with pytest.raises(openai.AuthenticationError):
        r.ask(through=session)
    assert len(r.server.requests) == 1 and not r.session.steps


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (Reply("Too long for the context window.", status=400), type(None)),
        (Reply("The key test-key was revoked.", status=401), UsageError),
        (Reply(status=503), Outage),
    ],
)
def test_only_the_programs_own_fault_leaves_a_rollout_fit_to_score(rig, reply, failure):
    r = rig(lambda body: reply, patience=0)
    with pytest.raises(openai.APIStatusError) as caught:
        r.ask()
    assert type(r.session.failure) is failure
    assert len(r.server.requests) == 1
    assert r.session.steps[0].error and "test-key" not in f"{r.session.steps} {caught.value}"


def test_faults_that_pass_leave_no_mark_but_the_wait(rig):
    replies = iter([Reply(status=429, headers={"Retry-After": "0.3"}), Reply(status=500), "Hi."])
    r = rig(lambda body: next(replies))
    r.ask()
    assert (r.session.failure, len(r.session.steps), r.session.usage.model_calls) == (None, 1, 1)
    assert r.session.waiting() == r.session.waiting() >= 0.3
    assert r.server.requests[0] == r.server.requests[2]


def test_a_program_that_times_out_during_an_outage_is_not_scored(rig):
    back = threading.Event()
    r = rig(lambda body: "Hi." if back.is_set() else Reply(status=503))
    with pytest.raises(openai.APITimeoutError):
        r.client.with_options(max_retries=0, timeout=0.5).chat.completions.create(model="m", **ASK)
    while len(r.server.requests) < 2:
        time.sleep(0.05)
    assert isinstance(r.session.failure, LostRollout)
    back.set()
    while not r.session.steps:
        time.sleep(0.05)
    assert isinstance(r.session.failure, LostRollout)


def test_a_stream_that_breaks_is_paid_for_and_not_scored(rig):
    r = rig(lambda body: Reply("A long answer that is cut.", hang_up=True), price="1,1")
    with pytest.raises(openai.APIError, match="broke off"):
        list(r.ask(stream=True))
    assert isinstance(r.session.failure, LostRollout)
    assert r.gateway.meter.spent > 0


def test_cancel_ends_calls_that_the_endpoint_has_not_answered(rig):
    arrived, release = threading.Barrier(3, timeout=60), threading.Event()
    r = rig(lambda body: f"{arrived.wait()} {release.wait(120)}")
    with ThreadPoolExecutor() as pool:
        agent, reflector = pool.submit(r.ask), pool.submit(r.gateway.complete, "openai/scripted", ASK)
        arrived.wait()
        r.gateway.cancel()
        assert "stopped" in str(agent.exception(60))
        assert isinstance(reflector.exception(60), Stopped)
    release.set()
    with r.gateway.session(1) as later, pytest.raises(openai.APIStatusError):
        r.ask(through=later)
    assert isinstance(r.session.failure, Stopped) and isinstance(later.failure, Stopped)
    assert len(r.server.requests) == 2


@pytest.mark.parametrize(
    ("path", "content", "says"),
    [
        ("/chat/completions", b"{", "malformed"),
        ("/chat/completions", b"[]", "not a JSON object"),
        ("/chat/completions", b'{"messages": "Hi"}', '"messages" must be'),
        ("/chat/completions", b'{"messages": [{}], "max_tokens": -1}', '"max_tokens" must be'),
        ("/responses", b'{"input": [{"content": "Hi"}]}', "'role' is missing"),
        ("/embeddings", b"{}", "'model' is missing"),
        ("/audio/speech", b"{}", "Access"),
    ],
)
def test_a_bad_request_is_explained_and_harms_nothing(rig, path, content, says):
    r = rig()
    with pytest.raises(openai.APIStatusError) as caught:
        r.client.post(path, cast_to=object, content=content)
    assert says in caught.value.body["message"]
    assert r.ask().choices and r.session.failure is None


def test_a_session_can_have_a_model_of_its_own(rig):
    r = rig()
    with r.gateway.session(1, model="openai/cheap") as session:
        r.ask(through=session)
    r.ask()
    assert [body["model"] for body in r.server.requests] == ["cheap", "scripted"]


def test_a_session_tells_of_refusals_and_cut_off_replies_but_not_of_a_mended_overflow(rig):
    overflow, refused = Reply("Past the context length.", status=400), Reply("Bad role.", status=400)
    replies = iter([overflow, "Hi.", refused, Reply("Cut sh", finish_reason="length")])
    r = rig(lambda body: next(replies))
    with pytest.raises(openai.BadRequestError):
        r.ask()
    assert "context length" in r.session.refusal
    r.ask()
    assert (r.session.refusal, r.session.cut_off) == (None, False)
    with pytest.raises(openai.BadRequestError):
        r.ask()
    list(r.ask(stream=True))
    finished = r.session.finish()
    assert "Bad role" in finished["refusal"] and finished["cut_off"]


@pytest.mark.parametrize("window", [100, 3])
def test_the_steps_of_an_agent_hold_each_message_once(rig, window):
    r = rig()
    history = [{"role": "user", "content": f"Turn {turn}."} for turn in range(8)]
    sent = [history[:end][-window:] for end in range(1, 9)]
    for messages in sent:
        r.client.chat.completions.create(model="m", messages=messages)
        r.client.responses.create(model="m", input=messages)
    recorded = [step.input["messages"] for step in r.session.steps]
    assert recorded[::2] == recorded[1::2] == sent
    kept = recorded + [conversation.messages[:-1] for conversation in r.session.conversations.values()]
    assert len({id(message) for messages in kept for message in messages}) == len(history)


def test_a_call_is_not_tried_again_once_its_rollout_has_ended(rig):
    def end_and_fail(body):
        r.session.end()
        return Reply(status=429, headers={"Retry-After": "500"})

    r = rig(end_and_fail)
    with pytest.raises(openai.APIStatusError, match="stopped"):
        r.ask()
    assert len(r.server.requests) == 1


def test_a_rollout_is_sent_each_message_once_and_reads_every_request_whole(rig):
    r = rig()
    agent, helper = ([{"role": "user", "content": f"{who} {turn}."} for turn in range(4)] for who in "AH")
    shortened = agent[2:]
    sent = [*(history[:end] for end in range(1, 5) for history in (agent, helper)), agent, shortened]
    for messages in sent:
        r.client.chat.completions.create(model="m", messages=messages)
    wire = json.dumps(r.session.finish()["steps"])
    assert wire.count("A 0.") == wire.count("H 1.") == 1
    assert [step.input["messages"] for step in unpack_steps(json.loads(wire))] == sent
