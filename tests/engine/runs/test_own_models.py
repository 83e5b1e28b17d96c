"""An application with models of its own: each is served, moved and priced by itself."""

import json
import threading

import pytest

from optimizer import UsageError, api
from optimizer.testing import Reply
from tests import quiz
from tests.prefix_cache import PrefixCache

PROGRAM = """\
from optimizer import llm, optimize

system = optimize("Answer well.")
tasks = "tasks.jsonl"


def main(task):
    llm(task.input, model="guard")
    return llm(task.input, system=system, model="large")


def metric(task, rollout):
    return rollout.output == task.expected
"""


def reply(text, tokens=100, cached=0):
    usage = {
        "prompt_tokens": tokens,
        "completion_tokens": 1,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    return Reply(raw={"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage})


@pytest.fixture
def server(monkeypatch):
    with quiz.serving(monkeypatch, lambda body: reply("yes")) as server:
        yield server


def test_no_saving_is_claimed_where_one_model_stands_in_for_several(server, tmp_path):
    program = quiz.write(tmp_path, 24, PROGRAM)
    options = {"price": "large=9,9;small=1,1", "margin": 0.3, "max_rollouts": 50}
    result = api.run(program, model="openai/large", move_to="openai/small", **options)
    assert (result.verdict, result.saving) == ("no_gain", None)
    assert any(
        "stands in for several of the program's models (guard, large)" in note for note in result.notes
    )


def test_a_name_that_the_program_never_asks_for_stops_the_comparison(server, tmp_path):
    with pytest.raises(
        UsageError, match=r"--against-model larg=openai/small got no call.*asks for guard, large"
    ):
        api.compare(quiz.write(tmp_path, 5, PROGRAM), provider="openai", against_model="larg=small")


def test_a_side_that_goes_round_the_gateway_is_stopped_early_and_gets_no_verdict(server, tmp_path):
    program = quiz.write(tmp_path, 17, PROGRAM.replace("llm(task.input", "dict(text=task.input"))
    with pytest.raises(UsageError, match=r"openai/small got no call in 16 rollouts.*base_url") as stop:
        api.compare(program, against_model="openai/small")
    with pytest.raises(UsageError, match="got no call in 17 rollouts"):
        api.resume(stop.value.run_id)


def test_a_comparison_shows_no_total_for_a_side_with_an_unpriced_model(server, tmp_path):
    program = quiz.write(tmp_path, 5, PROGRAM)
    done = quiz.cli(
        "compare", program, "--provider", "openai", "--against-model", "large=small", "--json",
        "--price", "guard=100,100;small=100,100",
    )  # fmt: skip
    a, b = (json.loads(done.stdout)[side]["usage"] for side in "ab")
    assert (a["cost"], a["priced_cost"], b["cost"]) == (None, pytest.approx(0.0505), pytest.approx(0.101))
    assert "at least $0.0505" in done.stderr


@pytest.mark.parametrize(("workers", "manual"), [(1, 0), (8, 1500)])
def test_identical_programs_cost_the_same_under_a_prefix_cache(server, tmp_path, workers, manual):
    cache, lock, cached = PrefixCache(), threading.Lock(), []

    def script(body):
        with lock:
            tokens, found = cache.read(body)
            cached.append(found)
        return reply("yes", tokens, found)

    server.script = script
    main = f'return llm(task.input * 400, system="Rule. " * {manual} + system, model="gpt-4.1")'
    body = PROGRAM[PROGRAM.index("llm(task") : PROGRAM.index("\n\n\ndef metric")]
    program = quiz.write(tmp_path, 5, PROGRAM.replace(body, main))
    found = api.compare(program, program, provider="openai", workers=workers)
    assert sum(tokens > 1500 + manual for tokens in cached) == 5, "The second of each pair is billed less."
    assert found.b.usage.cost == pytest.approx(found.a.usage.cost)
    # GPT-4.1 costs $2 for a million tokens, and $0.50 from the cache, which holds the manual alone.
    warm = 5 * (manual * 6 // 4 // 128 * 128)
    assert found.a.usage.cost == pytest.approx((found.a.usage.input_tokens * 2 - warm * 1.5) / 1e6, rel=0.01)


def test_litellm_and_groqs_sdk_are_told_where_the_gateway_is(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "gsk-the-users-own")
    program = "import os\ndef main(task): return dict(os.environ)\ndef metric(task, rollout): return 1\n"
    [task] = api.evaluate(quiz.write(tmp_path, 1, program)).tasks
    found = task.output
    root = found["OPENAI_BASE_URL"].removesuffix("/v1")
    addresses = [found[name] for name in ("GEMINI_API_BASE", "AZURE_API_BASE", "GROQ_BASE_URL")]
    assert addresses == [f"{root}/v1beta", root, f"{root}/groq"]
    assert found["GROQ_API_KEY"] == found["OPENAI_API_KEY"] and "MISTRAL_API_KEY" not in found
