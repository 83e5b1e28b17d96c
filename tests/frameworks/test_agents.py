"""Real agents of other frameworks, in the real sandbox. Only the model is scripted."""

import json
import runpy
import shutil
from importlib.util import find_spec

import pytest

from optimizer import api
from optimizer.testing import call
from tests.frameworks import shop
from tests.paths import ROOT

COMMAND_AGENT = ROOT / "programs/command_agent"
PRINTING_IMPORTS = """\
import sys
loaded = set(sys.modules)
{}
def metric(task, rollout, given=metric):
    print(sorted(sys.modules.keys() - loaded))
    return given(task, rollout)
"""
REACT = """\
import dspy
from optimizer_metrics import never_called

def stock(item: str) -> int:
    return len(item)

def main(task):
    return dspy.ReAct("question -> answer", tools=[stock])(question=task.input).answer

metric = never_called("stock")
"""


def tool_calls(outcome):
    return [(step.name, step.input, str(step.output)) for step in outcome.steps if step.kind == "tool"]


@pytest.mark.parametrize(
    ("name", "library"),
    [("pydantic_ai", "pydantic_ai"), ("langgraph", "langchain_openai"), ("openai_agents", "agents")],
)
def test_an_agent_runs_the_candidate_and_its_tools_are_steps(model, tmp_path, name, library):
    if not find_spec(library):
        pytest.skip(f"{library} is in the integration extra")
    model.script = shop.script
    assistant = (shop.ASSISTANTS / f"on_{name}.py").read_text()
    (tmp_path / "assistant.py").write_text(PRINTING_IMPORTS.format(assistant))
    with shop.rollouts(tmp_path / "assistant.py") as roll_out:
        baseline, candidate = roll_out({}), roll_out({"system": shop.DILIGENT})
    assert (baseline.score, baseline.output) == (0, "Perhaps."), baseline.feedback
    assert (candidate.score, candidate.output) == (1, "We have 5.")
    assert [step.kind for step in candidate.steps] == ["model", "tool", "model"]
    assert tool_calls(candidate) == [("stock", {"item": "pears"}, "5")]
    assert "How many of an item" in candidate.tools["stock"]
    assert (candidate.notices, len(model.requests)) == ((), 3)
    assert candidate.printed == "[]\n", "the fork server should have loaded these, once"


def test_a_tool_that_dspy_calls_in_plain_text_is_a_step(model, tmp_path):
    def turn(name, **args):
        calls = json.dumps({"tool_calls": [{"name": name, "args": args}]})
        return f"<next_thought>Next.</next_thought><tool_calls>{calls}</tool_calls>"

    replies = [turn("stock", item="pears"), turn("submit", answer="Five.")]
    model.script = lambda body: replies.pop(0)
    (tmp_path / "react.py").write_text(REACT)
    with shop.rollouts(tmp_path / "react.py") as roll_out:
        outcome = roll_out({})
    assert (outcome.output, outcome.score) == ("Five.", 0), outcome.feedback
    assert "must not call stock" in outcome.feedback
    assert tool_calls(outcome) == [("stock", {"item": "pears"}, "5")]


def test_the_agents_file_of_a_command_line_agent_is_optimized(model, tmp_path):
    folder = shutil.copytree(COMMAND_AGENT, tmp_path / "example")
    rule = "Begin each entry with its kind and a colon."
    kinds = runpy.run_path(folder / "changelog.py")["CHANGES"]

    def script(body):
        first, last = (body["messages"][at]["content"] for at in (0, -1))
        if "<new_value>" in last:
            return f"<new_value>{rule}</new_value>"
        if last not in kinds:
            return "Recorded."
        return call("append", file="CHANGELOG.md", line=f"- {kinds[last]}: {last}" if rule in first else last)

    model.script = script
    result = api.run(folder / "changelog.py", max_rollouts=72)
    assert result.verdict == "improved"
    assert api.apply(result.run_id) == [folder / "repo/AGENTS.md"]
    assert rule in (folder / "repo/AGENTS.md").read_text()
    assert (folder / "repo/CHANGELOG.md").read_text() == "# Changelog\n\n"
