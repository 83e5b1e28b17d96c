import json
import re
import threading
from dataclasses import replace

import pytest

from optimizer import OptimizerError, Step, Task, Usage
from optimizer.core.values import Outcome, Target
from optimizer.engine.journal.events import Noted, Reflected, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.models import Profile
from optimizer.engine.options import Options
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Reply
from optimizer.engine.search.engine import Problem, optimize
from optimizer.engine.search.proposers.labels import find_labels
from optimizer.engine.search.proposers.reflection.forms import form, read_form
from optimizer.engine.search.proposers.reflection.free_text import free_text
from optimizer.engine.search.proposers.reflection.guards import check_text
from optimizer.engine.search.proposers.reflection.prompts import ReflectionInput
from optimizer.engine.verdict.splits import plan
from tests.simulation import PROMPT, Simulated, additive, new_journal, simulate, tasks

LABELS = ("easy", "hard", "harder")
TASKS = [Task(f"message {at}", LABELS[at % 3], id=f"task{at}") for at in range(18)]


class Saying(Simulated):
    replies = ()

    def reflect(self, request):
        self.prompts.append(request["messages"][0]["content"])
        return Reply(self.replies[min(len(self.prompts), len(self.replies)) - 1], "stop", Usage(1))


def saying(*replies):
    world = Saying(additive)
    world.replies = replies
    return world


def given(target, outcome, count=1):
    record = RolledOut(0, "t", 0, "train", outcome, Usage(), 0, 0, "an input", "yes")
    return ReflectionInput("Do well.", target, target.value, {}, [record] * count, [record] * count, [], 2000)


def test_a_refusal_costs_no_rollout_and_goes_back_to_the_reflector(tmp_path):
    target = Target("prompt", "text", "Answer {q}.", "p.py", 1, template=True, placeholders=("{q}",))
    world = saying("<new_value>rule-0</new_value>", "<new_value>rule-0 {q}</new_value>")
    with new_journal(Home(tmp_path), (target,), Options()) as journal:
        result = simulate(world, tasks(1), (target,), journal=journal)
        refused = next(journal.all(Reflected))
    assert "{q}" in refused.refusal and refused.refusal in world.prompts[1]
    assert (result.winner.candidate, result.winner.values) == (1, {"prompt": "rule-0 {q}"})


def test_a_reflector_that_keeps_failing_fails_the_run_and_a_resume_asks_again(tmp_path):
    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        with pytest.raises(OptimizerError, match="no usable proposal 8 times"):
            simulate(saying(""), tasks(1), journal=journal)
        assert (
            simulate(saying("<new_value>rule-0</new_value>"), tasks(1), journal=journal).verdict == "improved"
        )


def test_a_reflector_that_runs_out_of_ideas_ends_the_search_with_a_verdict():
    result = simulate(saying("<new_value>rule-0</new_value>"), tasks(3))
    assert (result.stop_reason, result.winner.values) == ("no_new_proposals", {"prompt": "rule-0"})


def test_between_equal_scores_the_shorter_prompt_wins():
    long, short = "rule-0 and a great many other words", "rule-0"
    result = simulate(saying(*(f"<new_value>{each}</new_value>" for each in (long, short))), tasks(2))
    assert result.winner.values == {"prompt": short}


def test_a_target_that_no_rollout_sends_is_named_and_not_rewritten(tmp_path):
    class Sending(Simulated):
        def rollout(self, values, task, seed):
            outcome, usage = super().rollout(values, task, seed)
            step = Step("model", "m", {"messages": [{"role": "user", "content": values["prompt"]}]})
            return Outcome(outcome.score, outcome.feedback, steps=(step,)), usage

    targets = (PROMPT, Target("spare", "text", "Never sent anywhere.", "p.py", 7))
    with new_journal(Home(tmp_path), targets, Options()) as journal:
        simulate(Sending(additive), tasks(1), targets, journal=journal)
        assert {each.target for each in journal.all(Reflected)} == {"prompt"}
        assert journal.last(Noted).message.startswith('p.py, line 7: no rollout of the baseline sent "spare"')


def test_the_prompt_fits_its_room_however_much_the_agent_did():
    steps = tuple(Step("tool", "read", {"path": "x" * 9000}, "y" * 9000) for _ in range(300))
    outcome = Outcome(0, "z" * 50_000, "w" * 50_000, steps=steps, tools={"read": "Read a file."})
    prompt = free_text(given(PROMPT, outcome, 8), 5000).prompts[0]
    assert len(prompt) < 5200 and all(
        each in prompt for each in ("Do well.", "Read a file.", "read(x", "zzz")
    )
    assert len(form(given(PROMPT, outcome, 8), 1400).prompts[0]) < 2500


def test_only_a_long_text_is_offered_small_edits():
    long = Target("prompt", "text", "A sentence. " * 200, "p.py", 1)
    assert "<edit>" in free_text(given(long, Outcome(0)), 9000).prompts[0]
    assert "<edit>" not in free_text(given(PROMPT, Outcome(0)), 9000).prompts[0]


def test_a_small_models_form_becomes_a_way_of_working():
    asked = form(given(PROMPT, Outcome(0, tools={"read": "Read a file."})), 1400)
    reply = json.dumps(
        {"goal": "Mend it.", "steps": ["1. read the file", "Write it."], "stop": "Stop when done."}
    )
    assert read_form(asked, [reply]) == "Mend it.\n1. Read the file\n2. Write it.\nStop when done."
    assert read_form(asked, [reply[:-9]]) is None


def test_a_small_models_rules_keep_the_template_whole():
    target = Target("prompt", "text", "Label: {text}", "p.py", 1, template=True, placeholders=("{text}",))
    asked = form(given(target, Outcome(0, output="no"), 3), 1400)
    assert "3 times: answered no where yes was right" in asked.prompts[0]
    text = read_form(asked, [json.dumps({"mistake": "Wrong.", "rules": ['Reply to {text} as {"a": 1}.']})])
    assert text.format(text="x") == 'Reply to x as {"a": 1}.\nLabel: x'


@pytest.mark.parametrize(
    ("start", "inputs", "step"),
    [
        ("Mend {file}.", ["a.py", "b.py"], "Use read to see {file}, data.py and test_{file}."),
        ("Be careful.", ["a.py", "b.py"], "Use read to see the given file, data.py and the given file."),
        ("Be careful.", ["a.py", "a.py"], "Use read to see a.py, data.py and test_a.py."),
    ],
)
def test_a_way_of_working_names_no_single_tasks_file(start, inputs, step):
    slots = ("{file}",) if "{" in start else ()
    target = Target("prompt", "text", start, "p.py", 1, template=bool(slots), placeholders=slots)
    rollouts = [
        RolledOut(
            0, name, 0, "train", Outcome(0, steps=(sent,), tools={"read": "Read."}), Usage(), 0, 0, name
        )
        for name in inputs
        for sent in [Step("model", "small", [{"content": start.format(file=name)}], {})]
    ]
    asked = form(ReflectionInput("Do well.", target, start, {}, rollouts, [], [], 2000), 1400)
    reply = {"goal": "Mend it.", "steps": ["Use read to see a.py, data.py and test_a.py."], "stop": "Stop."}
    text = read_form(asked, [json.dumps(reply)])
    assert f"1. {step}\n" in text and check_text(target, start, text, max_length=2000).value == text


@pytest.mark.parametrize(("reply", "told"), [("Easy.\n\nBecause.", True), ('{"label": "easy"}', False)])
def test_a_glossary_asks_for_a_bare_label_unless_the_program_parses_the_reply(reply, told):
    outcome = Outcome(0, output="easy", steps=(Step("model", "small", {}, {"content": reply}),))
    asked = form(replace(given(PROMPT, outcome), labels=find_labels(TASKS)), 1400)
    text = read_form(asked, [json.dumps({"topics": ["a {fee}", "a {fee}", "cards"]})] * len(LABELS))
    assert "Input: a {fee}, cards\nAnswer: harder" in text and ("Output only its label" in text) == told


def test_a_topic_that_copies_a_task_is_left_out_of_the_glossary():
    tasks = [*TASKS, Task("Top up not completed", "hard", id="copied")]
    asked = form(replace(given(PROMPT, Outcome(0)), labels=find_labels(tasks)), 1400)
    text = read_form(asked, [json.dumps({"topics": ["top up not completed", "fees"]})] * len(LABELS))
    assert "Input: fees\nAnswer: hard" in text and "top up" not in text


def prompts_of(folder, reflector, agent, reply):
    """What a reflector is asked about 300 tasks of seven kinds, none of which the program gets right."""

    class Wrong(Saying):
        def rollout(self, values, task, seed):
            step = Step("model", "m", {"max_tokens": 96, "messages": [{"content": values["prompt"]}]}, {})
            return Outcome(0.5, output={"kind": "none"}, steps=(step,)), Usage(1)

    world = Wrong(None)
    world.replies = [reply.replace("#", str(number)) for number in range(40)]
    made = [
        Task(f"{split} {at}", {"kind": f"kind-{min(at % 40, 6)}"}, id=f"{split}{at}", split=split)
        for split, count in (("train", 300), ("val", 20), ("test", 20))
        for at in range(count)
    ]
    splits, cap = plan(made, 100, seed=0, repeats=None, local=False)
    problem = Problem((PROMPT,), made, "", splits, Options(), reflector, agent=agent)
    with new_journal(Home(folder), (PROMPT,), Options()) as journal:
        optimize(problem, world, journal, Budget(cap, splits.reserved), threading.Event())
    return world.prompts


def test_a_large_reflector_sees_every_kind_the_agents_limits_and_what_was_tried(tmp_path):
    reply = "<new_value>Answer.\nIdea #.</new_value>"
    prompts = prompts_of(tmp_path, Profile("large", False, 99_000), Profile("tiny", True, 4096), reply)
    first, second = (set(re.findall(r"- (train \d+) -> ", prompt)) for prompt in prompts[:2])
    assert len(first) == len(second) == 32 and not first & second
    assert all(f"kind-{kind}" in prompts[0] for kind in range(7))
    assert not re.search(r"\b(val|test) \d", "".join(prompts))
    for fact in ("is small", "4,096 tokens", "after 96 tokens", "has 7 characters, and the limit is 4096"):
        assert fact in prompts[0]
    assert '"Idea 0." did no better (50% against 50%).' in prompts[1]


def test_a_small_reflector_sees_as_much_in_short_prompts(tmp_path):
    small = Profile("small", True, 8192)
    prompts = prompts_of(tmp_path, small, small, '{"rules": ["Mind idea #."]}')
    assert all(f"kind-{kind}" in prompts[0] for kind in range(7)) and max(map(len, prompts)) < 1800
    assert 'Do not repeat this: "Mind idea 0."' in prompts[1] and "after 96 tokens" in prompts[1]
