"""A FastAPI service on two models, started by uvicorn in every rollout, has one of them moved."""

import sys

import pytest

from optimizer import UsageError, api
from optimizer.testing import Reply
from tests import quiz

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only there has a rollout its own loopback.")

SERVICE = """\
from fastapi import FastAPI
from openai import OpenAI

GUARD = "Say whether this text is safe to pass on."
SYSTEM = "Answer the customer's question well."
app = FastAPI()


@app.get("/answer")
def answer(question: str) -> str:
    def ask(model, system):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        return client.chat.completions.create(model=model, messages=messages).choices[0].message.content

    with OpenAI() as client:
        ask("gpt-4.1-mini", GUARD)
        reply = ask("gpt-4.1", SYSTEM)
        ask("gpt-4.1-mini", GUARD)
    return reply
"""
PROGRAM = """\
import json
import socket
import threading
from urllib.parse import quote
from urllib.request import urlopen

import uvicorn

from optimizer import File, Score, optimize
from service import app

system = optimize(File("service.py", key="SYSTEM"))
tasks = "tasks.jsonl"


def main(task):
    listening = socket.create_server(("127.0.0.1", 8000))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    threading.Thread(target=server.run, args=[[listening]], daemon=True).start()
    return json.load(urlopen(f"http://127.0.0.1:8000/answer?question={quote(task.input)}"))


def metric(task, rollout):
    right = rollout.output == task.expected
    return Score(right, "" if right else "Needs rule-0.")
"""
DOLLARS = {"gpt-4.1": 2.0, "gpt-4.1-mini": 0.4, "gpt-4.1-nano": 0.1}
"""For a million tokens in, by OpenAI's list. A token out costs four times as much."""


def billed(model, system):
    return DOLLARS[model] * (len(system) + 4) / 1e6


def provider(body):
    """Only the smallest model needs a rule. A token is a character of the first message."""
    text = quiz.model(body) if quiz.is_reflection(body) or body["model"] == "gpt-4.1-nano" else "yes"
    usage = {"prompt_tokens": len(body["messages"][0]["content"]), "completion_tokens": 1}
    return Reply(raw={"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage})


def test_moving_one_of_two_models_reports_the_true_saving(tmp_path, monkeypatch):
    (tmp_path / "service.py").write_text(SERVICE)
    program = quiz.write(tmp_path, 24, PROGRAM, kinds=1)
    with quiz.serving(monkeypatch, provider) as server:
        try:
            result = api.run(
                program,
                provider="openai",
                move_to="gpt-4.1=gpt-4.1-nano",
                margin=0.3,
                max_rollouts=60,
                workers=4,
            )
        except UsageError as error:
            if "cannot give a rollout a loopback" in str(error):
                pytest.skip("This system allows no network namespace.")
            raise
    [before], [after] = result.baseline.values.values(), result.winner.values.values()
    assert (result.verdict, result.winner.score, "rule-0" in after) == ("cheaper", 1, True)
    assert result.winner.model == "gpt-4.1=openai/gpt-4.1-nano"

    guards = 2 * billed("gpt-4.1-mini", "Say whether this text is safe to pass on.")
    true = 1 - (guards + billed("gpt-4.1-nano", after)) / (guards + billed("gpt-4.1", before))
    assert (result.saving.low, result.saving.mean, result.saving.high) == pytest.approx((true, true, true))
    bill = sum(billed(body["model"], body["messages"][0]["content"]) for body in server.requests)
    assert result.usage.cost == pytest.approx(bill)
    assert {body["model"] for body in server.requests if quiz.is_reflection(body)} == {"gpt-4.1"}
