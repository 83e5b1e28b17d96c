"""Each example improves through the real search and sandbox. The scripted model does well given HINT."""

import csv
import difflib
import json
import re
import shutil
from contextlib import ExitStack

import pytest

from optimizer import UsageError, api
from optimizer.core.errors import Notice
from optimizer.sandbox import run_pytest
from optimizer.testing import ScriptedServer, call
from tests.paths import ROOT

PROGRAMS = ROOT / "programs"
HINT = "Check your work."
FIXES = {
    "chunks": ("len(items) - 1", "len(items)"),
    "clamp": ("max(low, value)", "min(high, max(low, value))"),
    "largest": ("best = 0", "best = numbers[0]"),
    "leap": ("== 0", "== 0 and (year % 100 != 0 or year % 400 == 0)"),
    "unique": ("sorted(set(items))", "list(dict.fromkeys(items))"),
    "vowels": ("in text)", "in text.lower())"),
}


@pytest.fixture
def serve(monkeypatch):
    def start(agent):
        def script(body):
            text = "\n".join(str(message["content"]) for message in body["messages"])
            if "<new_value>" not in text:
                return agent(body, text)
            current = re.search(r"<current_value>\n(.*?)\n</current_value>", text, re.DOTALL)[1]
            return f"<new_value>{current} {HINT}</new_value>"

        for name, value in stack.enter_context(ScriptedServer(script)).env.items():
            monkeypatch.setenv(name, value)

    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    with ExitStack() as stack:
        yield start


def answers(name):
    with open(PROGRAMS / "data" / name) as file:
        rows = map(json.loads, file) if name.endswith("jsonl") else csv.DictReader(file)
        return {row["input"]: row["expected"] for row in rows}


def fixed(name):
    return (PROGRAMS / "data/bugs" / name / "files" / f"{name}.py").read_text().replace(*FIXES[name])


def test_the_openai_classifier_improves(serve):
    teams = answers("tickets.csv")
    serve(
        lambda body, text: teams[body["messages"][-1]["content"]].title() + "." if HINT in text else "Sales"
    )
    result = api.run(PROGRAMS / "classifier.py", max_rollouts=70)
    assert (result.verdict, result.evidence, result.winner.score) == ("improved", "held_out", 1)


def test_the_dspy_module_improves_once_both_steps_are_rewritten(serve):
    minutes = answers("recipes.csv")
    easy = set(list(minutes)[::2])

    def agent(body, text):
        recipe = next(each for each in minutes if each in text)
        if "<minutes>" in text:
            answer = minutes[recipe] if HINT in text and "vague" not in text else 0
            return f"<minutes>{answer}</minutes>"
        return f"<time>{recipe}{'' if HINT in text or recipe in easy else ' vague'}</time>"

    serve(agent)
    result = api.run(PROGRAMS / "two_step.py", max_rollouts=100)
    assert (result.verdict, result.winner.score) == ("improved", 1)
    assert [HINT in text for text in result.winner.values.values()] == [True, True]


def test_extraction_gains_from_a_lower_temperature_and_examples(serve):
    bookings = answers("bookings.jsonl")
    easy = set(list(bookings)[::2])

    def agent(body, text):
        booking = body["messages"][-1]["content"]
        taught = any(message["role"] == "assistant" for message in body["messages"])
        slips = ({} if taught else {"time": "soon"}) | ({} if body["temperature"] < 0.6 else {"people": 0})
        return json.dumps(bookings[booking] | ({} if booking in easy else slips))

    serve(agent)
    result = api.run(PROGRAMS / "extraction.py", max_rollouts=140)
    assert result.winner.score == 1 > result.baseline.score
    assert result.winner.values["temperature"] < 0.6
    assert 1 <= len(result.winner.values["examples"]) <= 3


def test_a_pool_lets_the_small_model_take_over_and_no_ticket_is_shown_its_own_answer(serve, tmp_path):
    teams, seen = answers("tickets.csv"), []

    def agent(body, text):
        *shown, ticket = [message["content"] for message in body["messages"] if message["role"] == "user"]
        seen.append((ticket, shown))
        return teams[ticket] if shown or body["model"] == "large" else "tech"

    serve(agent)
    (tmp_path / "data").mkdir()
    shutil.copy(PROGRAMS / "data/tickets.csv", tmp_path / "data")
    program = shutil.copy(PROGRAMS / "small_model.py", tmp_path)
    options = {"price": "large=30,30;small=1,1", "margin": 0.3, "max_rollouts": 64}
    result = api.run(program, model="openai/large", move_to="openai/small", **options)
    assert (result.verdict, result.winner.score) == ("cheaper", 1)
    assert not any(ticket in shown for ticket, shown in seen)
    with pytest.warns(Notice, match="openai/small"):
        api.apply(result.run_id)
    pool = list(map(json.loads, (tmp_path / "data/ticket_pool.jsonl").read_text().splitlines()))
    assert len(pool) >= 10 and all(teams[example["input"]] == example["output"] for example in pool)
    with pytest.raises(UsageError, match="both the tasks and a pool"):
        api.run(program, model="openai/large", tasks=str(tmp_path / "data/ticket_pool.jsonl"))


def test_the_bug_fixer_improves(serve):
    def agent(body, text):
        name = re.search(r"(\w+)\.py", text)[1]
        if HINT in text and body["messages"][-1]["role"] != "tool":
            return call("write", path=f"{name}.py", content=fixed(name))
        return "It looks fine."

    serve(agent)
    result = api.run(PROGRAMS / "bug_fixer.py", max_rollouts=50)
    assert (result.baseline.score, result.winner.score) == (0, 1)
    assert result.verdict == "improved"


def test_hidden_tests_catch_a_fix_that_only_pleases_the_visible_one(tmp_path):
    folder = shutil.copytree(PROGRAMS / "data/bugs/leap/files", tmp_path / "leap")
    (folder / "leap.py").write_text("def leap(year):\n    return year % 4 == 0 and year % 100 != 0\n")
    assert run_pytest(folder).passed
    shutil.copytree(PROGRAMS / "data/bugs/leap/hidden", folder, dirs_exist_ok=True)
    assert not run_pytest(folder).passed


def test_a_goal_alone_is_enough_to_run(serve, tmp_path):
    (tmp_path / "greeter.py").write_text(
        "from optimizer import llm, optimize\nprompt = optimize('Say something.')\n"
        "def main(task):\n    return llm(prompt)\n"
    )

    def agent(body, text):
        if "<goal>Be kind.</goal>" in text:
            return "Reason: Kind.\nScore: 1" if "Welcome" in text else "Reason: Curt.\nScore: 0.1"
        return "Welcome!" if HINT in text else "What?"

    serve(agent)
    result = api.run(tmp_path / "greeter.py", goal="Be kind.", max_rollouts=30)
    assert (result.baseline.score, result.winner.score) == pytest.approx((0.1, 1))


def test_a_30_line_script_becomes_a_program_by_changing_one_line_and_adding_six():
    script, program = (
        (PROGRAMS / name).read_text().splitlines() for name in ("classifier_script.py", "classifier.py")
    )
    diff = list(
        difflib.unified_diff(script, program, "classifier_script.py", "classifier.py", n=1, lineterm="")
    )
    assert len(script) == 30
    assert len([line for line in diff[2:] if line[0] in "+-" and line[1:].strip()]) <= 8
