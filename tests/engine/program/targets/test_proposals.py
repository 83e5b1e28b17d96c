import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optimizer import Task, Usage
from optimizer.core.values import Target
from optimizer.engine.scoring.evaluator import Reply
from optimizer.engine.search.proposers.reflection.guards import Checked, check_text
from optimizer.engine.search.proposers.reflection.replies import Unreadable, finished, proposed_text

CASES = [
    json.loads(line) for line in (Path(__file__).parent / "inputs/proposals.jsonl").read_text().splitlines()
]
PLAIN = Target("x", "text", "", "p.py", 1)


def target(*placeholders, template=True):
    return Target("x", "text", "", "p.py", 1, template=template, placeholders=placeholders)


def read_proposal(marked, current, reply, finish_reason, **limits):
    try:
        (whole,) = finished([Reply(reply, finish_reason, Usage())])
        return check_text(marked, current, proposed_text(current, whole), **limits)
    except Unreadable as unreadable:
        return Checked(None, str(unreadable))


def holds(checked, value=None, refusal=None):
    assert checked.value == value
    assert refusal in checked.refusal if refusal else checked.refusal is None


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_typical_replies(program, case):
    (found,) = program(f"x = optimize({case['current']!r})\nx.format(question=1)").targets
    checked = read_proposal(found, case["current"], case["reply"], case["finish_reason"], max_length=200)
    assert checked.value == case["accepted"]
    assert bool(checked.refusal) == (case["accepted"] is None)


@pytest.mark.parametrize(
    ("reply", "value", "refusal"),
    [
        ("<new_value>A</new_value> or better <NEW_VALUE>B</NEW_VALUE>", "B", None),
        ("In <new_value> tags: <new_value>A</new_value>, between <new_value> and </new_value>.", "A", None),
        ("<new_value>Use <think></think> tags.</new_value>", "Use <think></think> tags.", None),
        ("<new_value>draft</new_value></think>No idea.", None, "holds no new text"),
        ("<new_value> </new_value>", None, "empty"),
        ("<new_value>A", None, "never closes"),
        ("<new_value>" + "a" * 99 + "</new_value>", None, "99 characters and the limit is 50"),
        ("<edit><old>Be kind.</old><new>Be brief.</new></edit>", "Be brief.\nBe exact.", None),
        (
            "<edit><old>kind</old><new>a</new></edit><edit><old>exact</old><new>b</new></edit>",
            "Be a.\nBe b.",
            None,
        ),
        ("<edit>\n<old>\nkind. Be\n</old>\n<new>\nvery\n</new>\n</edit>", "Be very exact.", None),
        ("<edit><old></old><new>Stop.</new></edit>", "Be kind.\nBe exact.\nStop.", None),
        ("<edit><old>Be kind.</old><new></new></edit>", "Be exact.", None),
        ("<edit><old>Be</old><new>x</new></edit>", None, "occurs 2 times"),
        ("<edit><old>rude</old><new>x</new></edit>", None, "not in the current text"),
        ("<edit>kind</edit>", None, "malformed"),
    ],
)
def test_forms_of_reply(reply, value, refusal):
    holds(read_proposal(PLAIN, "Be kind.\nBe exact.", reply, "stop", max_length=50), value, refusal)


@pytest.mark.parametrize(
    "reply",
    [
        "<edit><old>a</old><new>b</new></edit>",
        "<new_value>b</new_value><new_value>c",
        "<new_value>b</new_value> No,",
        "b",
    ],
)
def test_a_cut_off_reply_is_refused_even_if_part_of_it_is_whole(reply):
    holds(read_proposal(PLAIN, "a", reply, "length", max_length=50), None, "cut off")


@pytest.mark.parametrize(
    ("marked", "text", "value", "refusal"),
    [
        (target("{q}"), '{"a": {"b": {q}}}', '{{"a": {{"b": {q}}}}}', None),
        (target("{q}"), '{q} {{"a": {{"b": 1}}}}', '{q} {{"a": {{"b": 1}}}}', None),
        (target("{q}"), r"{q} \frac{a}{b} {} }", r"{q} \frac{{a}}{{b}} {{}} }}", None),
        (target("{q}"), "{{q}}", None, "lost {q}"),
        (target("{q}"), "{q} {q.upper()}", None, "{q.upper()}"),
        (target(), "{q}", None, "without placeholders"),
        (target("{}", "{}"), "{} alone", None, "by position"),
        (PLAIN, 'As {"a": {label}}', 'As {"a": {label}}', None),
        (PLAIN, "Answer {{question}}.", None, "{{question}}, which the program does not fill in"),
        (PLAIN, "{% if a %}Yes.{% endif %}", None, "{% if a %}"),
        (PLAIN, r'\boxed{{x}} as {"a": {"b": 1}}', r'\boxed{{x}} as {"a": {"b": 1}}', None),
        (target("%(q)s", template=False), "%(q)s {{ r }}", None, "{{ r }}"),
        (target("{q}", template=False), '{q} {"a": 1}', '{q} {"a": 1}', None),
        (target("{q}", template=False), "{q} {r}", None, "{r}"),
        (target("{{q}}", template=False), "{{q}} {{ r }}", None, "{{ r }}"),
        (target("%(q)s", template=False), "%(q)s 100% sure, 5%%", "%(q)s 100%% sure, 5%%", None),
        (target("%s", "%d", template=False), "%d %s", None, "by position"),
        (target("$q", template=False), "$q costs $5", "$q costs $$5", None),
        (target("$q", template=False), "$query", None, "lost $q"),
    ],
)
def test_placeholders_are_kept_and_other_signs_escaped(marked, text, value, refusal):
    holds(check_text(marked, " ".join(marked.placeholders), text, max_length=99), value, refusal)


@given(
    st.lists(st.sampled_from(["{", "}", "{q}", "{{", "}}", "a", '"', ":", "\\x", " ", "{0}", "!"])).map(
        "".join
    )
)
def test_an_accepted_template_always_formats(text):
    checked = check_text(target("{q}"), "{q}", "Use {q} " + text, max_length=9999)
    if checked.refusal:
        assert "does not fill in" in checked.refusal
    else:
        assert checked.value.format(q="filled").startswith("Use filled")


def test_space_around_the_text_stays_and_a_long_text_may_shrink():
    holds(check_text(PLAIN, "Question: ", "Q:", max_length=1), "Q: ")
    holds(check_text(PLAIN, "Question: ", "Question:", max_length=99), None, "same as")


FACTS = [
    Task("What is the capital of France?", "Paris"),
    Task("What is 17 times 243?", 4131),
    Task("How many legs has a spider?", "8"),
    Task("Which word means slow?", "answer"),
    Task("Extract the sender of this note.", {"name": "Ada Lovelace", "urgent": True}),
]
LABELS = [
    *(Task(f"Where is my card number {n}?", "Card Arrival") for n in range(3)),
    *(Task(f"Why was I charged {n} times?", "double_charge") for n in range(3)),
    Task("How do I close my account?", "Close Account"),
]
WORDS = ["otter", "heron", "maple", "birch", "stoat", "raven", "alder", "finch"]
OPEN = [Task(f"Riddle {n}", word) for n, word in enumerate(WORDS)]


@pytest.mark.parametrize(
    ("tasks", "text", "refused"),
    [
        (FACTS, "If asked about France, say Paris.", True),
        (FACTS, "The product is 4131.", True),
        (FACTS, "The name is Ada Lovelace.", True),
        (FACTS, "How many legs has a spider? 8", True),
        (FACTS, "Give the answer in 8 words or fewer, with urgent true or false. No comparison.", False),
        (LABELS, "Choose Card Arrival, double_charge or Close Account.", False),
        (LABELS, '"How do I close my account?" is Close Account.', True),
        (LABELS[2:4], "Choose card arrival or double_charge.", False),
        (OPEN, "Try otter, heron, maple.", True),
        (OPEN, "Riddle 0: otter. Riddle 1: heron.", True),
        (OPEN, "Be as sharp as a raven.", False),
    ],
)
def test_memorised_answers_are_refused_and_labels_are_not(tasks, text, refused):
    checked = check_text(PLAIN, "Help.", text, max_length=200, answers=tasks)
    holds(checked, *((None, "expected answer") if refused else (text, None)))


def test_what_the_current_text_says_already_is_no_leak():
    holds(check_text(PLAIN, "Like Paris.", "As in Paris.", max_length=99, answers=FACTS), "As in Paris.")


def test_an_f_string_that_is_formatted_again_keeps_both_kinds_of_field(program):
    (found,) = program('x = optimize(f"{a} {{b}}")\nx.format(b=1)').targets
    holds(check_text(found, found.value, "{{b}}: {a}", max_length=99), "{{b}}: {a}")
    holds(check_text(found, found.value, "{a}", max_length=99), None, "lost {{b}}")
    holds(check_text(found, found.value, '{a} {{b}} {"c": 1}', max_length=99), None, "no new braces")
