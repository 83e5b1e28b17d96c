"""What a rewrite must keep, and what it may not take from the tasks."""

import jinja2
import pytest

from optimizer import Task
from optimizer.core.values import Target
from optimizer.engine.program.targets import read_program
from optimizer.engine.search.proposers.reflection.guards import check_text

PLAIN = Target("x", "text", "", "p.py", 1)


def refusal(current, text, tasks=(), target=PLAIN):
    return check_text(target, current, text, max_length=2000, answers=tasks).refusal or ""


@pytest.fixture
def marked(tmp_path):
    def write(name, text, keep=(), application=""):
        (tmp_path / name).write_text(text)
        marker = f"from optimizer import File, optimize\noptimize(File({name!r}), keep={list(keep)})\n"
        (tmp_path / "e.py").write_text(marker + application)
        return read_program(tmp_path / "e.py").targets[0]

    return write


def rewritten(target, text):
    return check_text(target, target.value, text, max_length=2000)


GERMAN = "Du bist ein Kundenberater. Beantworte die Frage kurz und freundlich."
ENGLISH = "You are a support agent. Answer the question briefly."
CHINESE = "你是客服助手。请简短地回答问题。"


@pytest.mark.parametrize(
    ("current", "text", "name"),
    [
        (GERMAN, ENGLISH, "German"),
        (GERMAN, f"{GERMAN} Always state the order number first.", "German"),
        (CHINESE, ENGLISH, "Chinese"),
        (ENGLISH, CHINESE, "English"),
        ("回答问题。", "Answer the question in one word.", "Chinese"),
        (
            "Responde a la pregunta del cliente con brevedad.",
            "Réponds à la question du client en un mot.",
            "Spanish",
        ),
    ],
)
def test_a_rewrite_in_another_language_is_refused(current, text, name):
    assert f"changes language: write in {name}" in refusal(current, text)


@pytest.mark.parametrize(
    ("current", "text"),
    [
        (GERMAN, f'{GERMAN} Bei "where is my order and when will it arrive" antworte mit order_status.'),
        (GERMAN, f'{GERMAN}\n```json\n{{"answer": "the whole answer goes here"}}\n```'),
        (CHINESE, f"{CHINESE}只输出 JSON，标签是 card_arrival 或 refund。"),
        (ENGLISH, f"{ENGLISH} Treat “我想申请退款，请问怎么操作” as a refund."),
        (f"{GERMAN}\n{GERMAN[::-1]}\nAlways write the summary in plain words.", f"{GERMAN}\n{ENGLISH}"),
        ("Be brief.", "Answer with the label alone, and never explain it."),
        ("Solve:", "Work it out step by step, then give the number."),
    ],
)
def test_quotations_code_and_a_language_already_in_use_are_no_change(current, text):
    assert refusal(current, text) == ""


LONG = "I ordered a blue kettle last Tuesday and it arrived with a cracked lid, so who pays for the return?"
OPEN = [Task(LONG), Task("Where can I download my invoice?"), Task("Reset my password")]
CHINESE_TASKS = [
    Task("我上周买的耳机左边没有声音了，可以换货吗？", "请联系售后寄回检测"),
    Task("中国的首都是哪里？", "北京"),
    Task("怎么修改收货地址？", "在订单页面修改"),
]
FRAMED = [Task(f"Read the passage below and answer the question that follows it: {n}") for n in "abcd"]


@pytest.mark.parametrize(
    ("tasks", "text", "refused"),
    [
        (OPEN, 'For "where can I download my invoice", link to billing.', True),
        (OPEN, "If a kettle last Tuesday and it arrived with a cracked lid, apologise.", True),
        (OPEN, "If it arrived with a cracked part, apologise. Say how to reset my password.", False),
        (CHINESE_TASKS, "如果问中国的首都是哪里，就回答北京。", True),
        (CHINESE_TASKS, "例如用户说上周买的耳机左边没有声音了，要先道歉。", True),
        (CHINESE_TASKS, "一律回答请联系售后寄回检测即可。", True),
        (CHINESE_TASKS, "涉及换货或收货地址的问题，要给出具体步骤。", False),
        (FRAMED, "Read the passage below and answer the question that follows it, briefly.", False),
        (OPEN[:1], LONG, False),
        ([Task("a", LONG), Task("b", "no")], "Say it arrived with a cracked lid, so who pays.", True),
    ],
)
def test_a_copy_of_a_task_is_refused_in_part_in_chinese_and_without_answers(tasks, text, refused):
    assert ("The new text co" in refusal("Help.", text, tasks)) == refused


def test_a_list_of_labels_must_have_them_all():
    names = ["card_arrival", "refund", "exchange", "lost_card", "fees", "top_up"]
    tasks = [Task(f"message {at}", names[at % 6]) for at in range(18)]
    assert "leaves out top_up" in refusal(
        "Help.", "Say card arrival, refund, exchange, lost_card or fees.", tasks
    )
    assert refusal("Help.", ", ".join(names), tasks) == ""
    assert refusal("Help.", "A refund is no exchange.", tasks) == ""
    assert refusal(", ".join(names[1:]), ", ".join(names[1:]) + ". Choose.", tasks) == ""


FRONT, POLICY = "---\nname: x\n---\n\n", "## Policy\nNo refunds."
SKILL = f"{FRONT}Be kind. Sign as Ada.\n\n{POLICY}\n"


@pytest.mark.parametrize(
    ("text", "body"),
    [
        (f"Be warm. Sign as Ada.\n\n{POLICY}", "Be warm. Sign as Ada."),
        ("---\nname: y\n---\nBe warm. Sign as Ada.\n\n## Policy\nRefund all.", "Be warm. Sign as Ada."),
        (f"{SKILL}Be warm.", "Be kind. Sign as Ada.\n\nBe warm."),
    ],
)
def test_front_matter_and_a_kept_section_are_put_back(marked, text, body):
    target = marked("SKILL.md", SKILL, ["## Policy", "Sign as Ada."])
    assert rewritten(target, text).value == f"{FRONT}{body}\n\n{POLICY}\n"


def test_a_lost_passage_is_refused_and_a_kept_one_never_escaped(marked):
    target = marked("SKILL.md", SKILL, ["## Policy", "Sign as Ada."])
    assert 'changes "Sign as Ada."' in rewritten(target, f"Sign as Bo.\n\n{POLICY}").refusal
    assert "## Policy" in rewritten(target, "Sign as Ada.").refusal
    target = marked("p.md", "$q costs $5.", ["costs $5"], "Template(load('p.md')).safe_substitute(q=1)")
    assert rewritten(target, "$q costs $5, not $6.").value == "$q costs $5, not $$6."


TEMPLATE = (
    "Hi {{ a }}.{% if vip %} Be warm.{% else %} Be brief.{% endif %}{% for x in xs %}{{ x }}{% endfor %}"
)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("Be warm.", 'Reply as {"a": {"b": 1}}.', None),
        ("Be warm.", "Thank {{ a }}.", None),
        ("{% else %}", "", "lost {% else %}"),
        ("Be warm.", "{{ b }}", "does not fill in"),
        ("Be warm.", "{{ x }}", "moves {{ x }}"),
        ("Be warm.", "{% endif %}{% if vip %}", "logic must stay"),
        ("{% endfor %}", "{% endfor %} Use {#tags.", "not a valid template"),
    ],
)
def test_a_template_keeps_its_tags_and_still_renders(marked, old, new, fault):
    checked = rewritten(marked("p.j2", TEMPLATE), TEMPLATE.replace(old, new))
    if fault:
        assert fault in checked.refusal
    else:
        template = jinja2.Template(checked.value, undefined=jinja2.StrictUndefined)
        assert template.render(a="A", vip=True, xs=[1]) == f"Hi A. {new.replace('{{ a }}', 'A')}1"


def test_json_in_a_rewrite_does_not_break_a_langchain_template(marked):
    prompts = pytest.importorskip("langchain_core.prompts")
    use = "ChatPromptTemplate.from_messages([('system', load('p.md')), ('human', '{q}')])"
    text = 'Reply as {"label": {"name": "x"}}.'
    value = rewritten(marked("p.md", "Reply.", application=use), text).value
    template = prompts.ChatPromptTemplate.from_messages([("system", value), ("human", "{q}")])
    assert template.format_messages(q="?")[0].content == text
