"""What the reflector is shown, and how its replies become proposals."""

import base64
import json
import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from optimizer import Step, Task, Usage
from optimizer.core.faults import OVERFLOW
from optimizer.core.values import Outcome, Target
from optimizer.engine.journal.events import Reflected, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.models import BadRequest, Profile
from optimizer.engine.options import Options
from optimizer.engine.program.targets import passages
from optimizer.engine.scoring.evaluator import Reply
from optimizer.engine.search.proposers.labels import find_labels
from optimizer.engine.search.proposers.reflection.evidence import crash
from optimizer.engine.search.proposers.reflection.prompts import OwnPrompt, ReflectionInput
from optimizer.engine.search.proposers.reflection.reflector import Reflector
from tests.simulation import PROMPT, new_journal

LARGE, SMALL = Profile("large", False, 200_000), Profile("served", True, 8192)
PARENT = SimpleNamespace(id=0)


@pytest.fixture
def reflect(tmp_path):
    """Has a scripted model answer some inputs in turn. Gives the proposals and the model's requests."""
    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:

        def run(model, script, *inputs, train=()):
            requests = []

            def answer(request):
                requests.append(request)
                reply = script(request["messages"][0]["content"]) if callable(script) else script
                return reply if isinstance(reply, Reply) else Reply(reply, "stop", Usage(1))

            evaluator = SimpleNamespace(
                journal=journal,
                seed=0,
                together=lambda jobs: [job() for job in jobs],
                budget=SimpleNamespace(admit=lambda: None),
                world=SimpleNamespace(reflect=answer),
            )
            reflector = Reflector(evaluator, model, train, len(list(journal.all(Reflected))))
            return *(reflector.propose(PARENT, [one])[0] for one in inputs), requests

        yield run


def rollout(outcome=None, input="an input", task="t"):
    return RolledOut(0, task, 0, "train", outcome or Outcome(0, output="no"), Usage(), 0, 0, input, "yes")


def given(text="Answer.", records=None, keep=(), **more):
    target = Target("prompt", "text", text, "p.md", 1, keep=passages.kept(text, keep))
    return replace(
        ReflectionInput("", target, text, {}, records or [rollout()], [], [], 2 * len(text) + 2000), **more
    )


def shown(prompt):
    return re.search("<current_value>\n(.*)\n</current_value>", prompt, re.DOTALL)[1]


def appending(prompt):
    return f"<new_value>{shown(prompt)}\nAsk for the number.</new_value>"


TOPICS = ["greetings", "billing", "parcels", "policy", "passwords", "farewells", "gifts"]
SECTIONS = [
    f"## On {topic}\n" + f"Take all due care when it comes to {topic} here.\n" * 45 for topic in TOPICS
]
MANUAL = "---\nname: manual\n---\n" + "\n".join(SECTIONS)


def test_a_long_text_is_edited_by_section_within_the_context(reflect):
    asked = given(MANUAL, [rollout(input="Where are my parcels?")], keep=["## On policy"])
    *proposals, requests = reflect(Profile("narrow", False, 4096), appending, *[asked] * 6)
    assert len(MANUAL.split()) > 3000
    assert all(len(request["messages"][0]["content"]) < 4096 * 1.3 for request in requests)
    assert proposals[0].value == MANUAL.replace(SECTIONS[2], SECTIONS[2] + "Ask for the number.\n")
    assert "## On billing\n(the part to improve)\n## On policy" in proposals[0].prompt
    edited = {shown(proposal.prompt).split()[2] for proposal in proposals if proposal.value}
    assert edited == set(TOPICS) - {"policy"}


def test_a_small_reflector_adds_its_rule_to_the_section_that_it_concerns(reflect):
    asked = given(MANUAL, [rollout(input="Where are my parcels?")])
    proposal, _ = reflect(SMALL, json.dumps({"rules": ["Ask for the number."]}), asked)
    assert proposal.value.replace("\nAsk for the number.", "") == MANUAL
    assert "parcels here.\nAsk for the number." in proposal.value


def test_a_reflector_with_room_sees_the_whole_text_but_not_its_front_matter(reflect):
    proposal, _ = reflect(LARGE, appending, given(MANUAL))
    assert shown(proposal.prompt) == "\n".join(SECTIONS).strip()
    assert proposal.value == MANUAL + "Ask for the number.\n"


@pytest.mark.parametrize("own", [None, OwnPrompt("Improve it. " * 3000, lambda reply: "Better.")])
def test_an_overflow_shrinks_the_input_once_and_for_all(reflect, own):
    def narrow(prompt):
        if len(prompt) > 4000:
            raise BadRequest("Too long.", OVERFLOW)
        return "<new_value>Better.</new_value>"

    records = [rollout(Outcome(0, f"{n} wrong " * 999), task=str(n)) for n in range(8)]
    first, second, requests = reflect(LARGE, narrow, *[given(records=records, own=own)] * 2)
    sizes = [len(request["messages"][0]["content"]) for request in requests]
    assert first.value == second.value == "Better."
    assert sizes[0] > 4000 >= sizes[-2] == sizes[-1]


def test_an_endpoint_that_takes_nothing_is_not_asked_for_ever(reflect):
    def full(prompt):
        raise BadRequest("Too long.", OVERFLOW)

    proposal, requests = reflect(LARGE, full, given(MANUAL))
    assert "Too long." in proposal.refusal and len(requests) < 10


@pytest.mark.parametrize(("model", "own"), [(SMALL, None), (LARGE, OwnPrompt("Improve it.", str))])
def test_a_cut_off_reply_is_no_proposal_in_any_form(reflect, model, own):
    proposal, _ = reflect(model, Reply('{"rules": ["Be exact."]}', "length", Usage()), given(own=own))
    assert proposal.value is None and "cut off" in proposal.refusal


def test_a_served_small_model_gets_a_form_in_the_texts_language(reflect):
    german = "Beantworte die Frage des Kunden kurz und freundlich."
    reply = '<think>{hm}</think>```json\n{"rules": ["Nenne immer zuerst die Nummer der Bestellung."]}\n```'
    proposal, (request,) = reflect(replace(SMALL, reasoning=True), reply, given(german))
    assert proposal.value == f"{german}\nNenne immer zuerst die Nummer der Bestellung."
    assert proposal.prompt.endswith("Write in German.")
    assert request["response_format"] and request["reasoning_effort"] == "none"


PICTURE = base64.b64encode(b"\x89PNG\r\n" + random.Random(0).randbytes(500_000))


@pytest.mark.parametrize("model", [LARGE, SMALL])
@pytest.mark.parametrize(
    "picture",
    [
        PICTURE.decode(),
        [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE.decode()}"}}],
        {"scan": base64.encodebytes(base64.b64decode(PICTURE)).decode()},
    ],
    ids=["bare", "address", "wrapped"],
)
def test_an_image_is_never_shown_as_text(reflect, model, picture):
    outcome = Outcome(0, f"Wrong for {picture}", steps=(Step("tool", "look", {}, picture),))
    proposal, _ = reflect(model, "", given(records=[rollout(outcome, picture)]))
    assert re.search(r"\[image/png, 5\d\d KB", proposal.prompt) and not re.search(r"\w{40}", proposal.prompt)


def test_a_reflector_that_can_see_gets_the_image_until_it_refuses_one(reflect):
    url = f"data:image/png;base64,{PICTURE.decode()}"
    sent = Step("model", "m", {"messages": [{"content": [{"image_url": {"url": url}}]}]}, {})

    def blind(content):
        if isinstance(content, list):
            raise BadRequest("No images.")
        return appending(content)

    asked = given(records=[rollout(Outcome(0, steps=(sent,)), "cat.png")])
    proposal, (first, _) = reflect(replace(LARGE, images=True), blind, asked)
    assert first["messages"][0]["content"][-1] == {"type": "image_url", "image_url": {"url": url}}
    assert proposal.value and PICTURE[:40].decode() not in proposal.prompt


ERROR = (
    "src/app/agent.py, line 31, in answer (`"
    + "chain." * 30
    + "invoke()`): KeyError: 'label'\nA second line."
)


@pytest.mark.parametrize("model", [LARGE, SMALL])
def test_the_exception_and_the_tool_calls_of_a_crashed_rollout_are_shown(reflect, model):
    steps = (Step("tool", "stock", {"item": "tea"}, 3),)
    outcome = Outcome(0, ERROR, fault="program", steps=steps, tools={"stock": "Count."})
    proposal, _ = reflect(model, "", given(records=[rollout(outcome)]))
    assert f"Error: {ERROR}" in proposal.prompt and "stock(tea)" in proposal.prompt


def test_a_setback_names_the_exception_that_is_new():
    crashed = rollout(Outcome(0, ERROR, fault="program", cause="KeyError"))
    assert "KeyError: 'label'" in crash([rollout(), crashed], [rollout()])
    assert crash([crashed], [crashed]) is None


@pytest.mark.parametrize("model", [LARGE, SMALL])
def test_what_a_larger_model_did_stands_beside_the_failure(reflect, model):
    passed = rollout(Outcome(1, output="yes", steps=(Step("tool", "look_up", {"id": 7}, "sent"),)), task="b")
    records = [rollout(input="first", task="a"), rollout(input="second", task="b")]
    proposal, _ = reflect(model, "", given(records=records, contrasts=[passed]))
    first, second = proposal.prompt.split("Run 2")
    assert "What worked" not in first and re.search(r"What worked.*look_up\(7\)", second, re.DOTALL)


@pytest.mark.parametrize(
    ("model", "max_length", "reply", "value"),
    [
        (LARGE, 12, "<new_value>Answer.</new_value>", "Answer."),
        (SMALL, 12, '{"text": "Answer."}', "Answer."),
        (SMALL, 99, '{"rule": "Give no reasons."}', "Please do kindly answer.\nGive no reasons."),
    ],
)
def test_to_save_the_reflector_is_asked_for_less(reflect, model, max_length, reply, value):
    proposal, _ = reflect(
        model, reply, given("Please do kindly answer.", minimize="cost", max_length=max_length)
    )
    assert proposal.value == value and "shorter" in proposal.prompt and "failures" not in proposal.prompt


NAMES = ["cards", "fees", "loans", "login", "refunds", "transfers"]
TASKS = [Task(f"help me with my {name[::-1]} {n}", name, id=f"{name}{n}") for name in NAMES for n in "ab"]


@pytest.mark.parametrize("text", ["Classify.", "Ordne die Nachricht des Kunden einer Kategorie zu."])
def test_a_glossary_covers_every_label_whatever_the_model_makes_of_one(reflect, text):
    def describing(prompt):
        if "answer fees" in prompt:
            return json.dumps({"topics": [TASKS[2].input]})
        if "answer loans" in prompt:
            return Reply('{"topics": ["cut short"]}', "length", Usage())
        return json.dumps({"topics": [f"the usual matter number {n} of this kind" for n in range(5)]})

    proposal, _ = reflect(
        SMALL, describing, given(text, labels=find_labels(TASKS), max_length=900), train=TASKS
    )
    assert all(re.search(f'(Answer: |-> "){name}', proposal.value) for name in NAMES)
    assert "seef" in proposal.value and "cut short" not in proposal.value
    assert ("Answer:" in proposal.value) == (text == "Classify.")
