"""A program on each provider's own SDK is optimized in the sandbox, with no declaration and no key."""

import pytest

from optimizer import OptimizerError, UsageError, api
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.journal.home import Home
from tests import quiz
from tests.engine.models.providers.minds import quizzed
from tests.engine.models.providers.standins import Anthropic, Gemini, OpenAI
from tests.engine.models.providers.wire import KEY

PROGRAM = """\
import os

{opening}

from optimizer import Score, optimize

system = optimize("Answer well.")
tasks = "tasks.jsonl"


def main(task):
    assert not any(value.startswith("sk-standin") for value in os.environ.values())
    return {call}


def metric(task, rollout):
    right = rollout.output == task.expected
    return Score(right, "" if right else f"Needs rule-{{task.metadata['kind']}}.")
"""
SDKS = {
    "anthropic": (
        Anthropic,
        "import anthropic",
        'anthropic.Anthropic().messages.create(model="claude-haiku-4-5", max_tokens=100, system=system, '
        'messages=[{"role": "user", "content": task.input}]).content[0].text',
    ),
    "google.genai": (
        Gemini,
        "from google import genai",
        '(client := genai.Client()).models.generate_content(model="gemini-3.5-flash", contents=task.input, '
        'config={"system_instruction": system}).text',
    ),
    "openai": (
        OpenAI,
        "import openai",
        'openai.OpenAI().responses.create(model="gpt-5.6-luna", instructions=system, input=task.input)'
        ".output_text",
    ),
}
DOLLARS = {Anthropic: (1, 5, 0.0004), Gemini: (1.5, 9, 0.002), OpenAI: (0.2, 1.2, 0.0003)}
"""For a million tokens in and out, and a cap that pays for a few calls."""


@pytest.fixture
def program(sdk, start, tmp_path, monkeypatch):
    pytest.importorskip(sdk)
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    kind, opening, call = SDKS[sdk]
    return start(kind, quizzed), quiz.write(tmp_path, 21, PROGRAM.format(opening=opening, call=call), kinds=1)


@pytest.mark.parametrize("sdk", SDKS)
def test_the_cap_holds_at_list_prices_and_a_higher_one_finishes_the_run(program):
    provider, path = program
    reading, writing, cap = DOLLARS[type(provider)]

    def billed():
        return sum(read * reading + written * writing for read, written in provider.billed) / 1e6

    with pytest.raises(OptimizerError, match="--max-cost") as stop:
        api.run(path, model=provider.name, max_cost=cap, max_rollouts=50)
    assert 0 < billed() <= cap

    result = api.resume(stop.value.run_id, max_cost=1)
    assert (result.verdict, result.winner.score) == ("improved", 1)
    assert result.usage.cost == pytest.approx(billed())
    with Home().open(result.run_id) as journal:
        [step] = next(journal.all(RolledOut)).outcome.steps
    assert step.input["messages"][0] == {"role": "system", "content": "Answer well."}
    assert not any(KEY.encode() in file.read_bytes() for file in Home().path.rglob("*") if file.is_file())


@pytest.mark.parametrize("sdk", ["anthropic", "google.genai"])
def test_without_a_model_the_flag_is_named_and_nothing_is_spent(program, monkeypatch):
    monkeypatch.setenv("OPTIMIZE_ALLOWED_MODELS", "none")  # Should the check fail, `local` is not downloaded.
    provider, path = program
    with pytest.raises(UsageError, match=f"--model {provider.prefix}/"):
        api.run(path)
    assert not provider.requests
