"""Any string in a Python file is a target, by a key that outlives its rewrites."""

import ast
import difflib
import re

import pytest
import yaml

from optimizer import UsageError
from optimizer.engine.program.targets import apply, read_program
from optimizer.engine.search.proposers.reflection.guards import check_text

APPLICATION = '''\
"""Every prompt here must be markable from outside. This file is only read, never run."""


def persona(name):
    return f"You are a support agent for {name}. Keep every reply short."


def for_dialect(dialect):
    prompt = f"You are a {dialect} expert. " + "Write one query and nothing else."
    prompt += " Cite the table that you used."
    return prompt


def ask(client, question):
    """Put one question to the clerk."""
    return client.responses.create(model="small", instructions="You are a blunt clerk.", input=question)


def translator(model):
    return Template.from_messages([("system", "Translate this into {language}."), ("user", "{text}")]) | model


def look_up(order: Annotated[str, "The number on the receipt"], how="Say it in a word"):
    """Look up an order by its number and return its status."""


class Invoice(BaseModel):
    """Extract the invoice's fields from the text."""

    total: float = Field(description="The amount due, tax included")

    def __init__(self):
        self.rules = load("rules.md")
        self.hint = "Add up the lines."


RULES = "Be kind to all."
RULES += " Never swear at them."
CHAIN = PromptTemplate(template="Say it in French.")
'''


@pytest.fixture
def marking(tmp_path):
    def write(content, *keys, name="app.py"):
        (tmp_path / name).write_text(content)
        markers = "".join(f"optimize(File({name!r}, key={key!r}))\n" for key in keys)
        (tmp_path / "e.py").write_text("from optimizer import File, optimize\n" + markers)
        return read_program(tmp_path / "e.py")

    return write


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("persona", "You are a support agent for {name}. Keep every reply short."),
        ("for_dialect.prompt#2", "Write one query and nothing else."),
        ("for_dialect.prompt#3", " Cite the table that you used."),
        ("ask", "You are a blunt clerk."),
        ("ask.instructions", "You are a blunt clerk."),
        ("ask.__doc__", "Put one question to the clerk."),
        ("translator", "Translate this into {language}."),
        ("look_up.__doc__", "Look up an order by its number and return its status."),
        ("look_up.order", "The number on the receipt"),
        ("look_up.how", "Say it in a word"),
        ("Invoice.__doc__", "Extract the invoice's fields from the text."),
        ("Invoice.total", "The amount due, tax included"),
        ("Invoice.__init__.hint", "Add up the lines."),
        ("RULES", "Be kind to all."),
        ("RULES#2", " Never swear at them."),
        ("CHAIN", "Say it in French."),
        ("CHAIN.template", "Say it in French."),
    ],
)
def test_a_key_finds_its_string_before_and_after_any_rewrite(marking, key, text):
    source = marking(APPLICATION, key)
    assert source.baseline == {key: text}
    for new in ("Hm.", 'A longer text,\nwith "quotes" on two lines.'):
        apply(source.program, source.baseline, {key: new})
        source = read_program(source.program)
        assert source.baseline == {key: new}


@pytest.mark.parametrize(("key", "count"), [("for_dialect", 3), ("for_dialect.prompt", 3), ("Invoice", 3)])
def test_where_a_key_has_several_strings_the_error_gives_one_for_each(marking, key, count):
    with pytest.raises(UsageError, match=r"e\.py, line 2: app\.py has several strings") as refusal:
        marking(APPLICATION, key)
    keys = re.findall(r'key="(.*?)"', str(refusal.value))
    source = marking(APPLICATION, *keys)
    rewrites = {key: f"Text number {number} is new." for number, key in enumerate(keys)}
    apply(source.program, source.baseline, rewrites)
    assert len(keys) == count and read_program(source.program).baseline == rewrites


def test_the_name_of_a_file_is_never_taken_for_the_text(marking):
    with pytest.raises(UsageError, match=r"no long string in .*the file that the text is read from"):
        marking(APPLICATION, "Invoice.__init__.rules")


def test_a_tools_docstring_keeps_its_parameters_and_its_layout(marking):
    old = 'def add(a):\n    """Add {one}.\n\n    Args:\n        a: A number.\n    """\n'
    source = marking(old, "add")
    (target,) = source.targets
    assert (target.role, target.placeholders) == ("tool description", ())
    for reply in (
        "Use it for {sums}.",
        "Use it for {sums}. Args:\n    a: A number.",
        "Use it for {sums}.\nArgs:\n  b",
    ):
        text = check_text(target, target.value, reply, max_length=500).value
        assert source.patch({"add": text})["app.py"].decode() == old.replace("Add {one}", "Use it for {sums}")


LINES = [
    "You answer the questions that the customers of a bicycle shop ask, ",
    "in a friendly tone. Never promise a refund. Say which team will ",
    "take the matter on, and when the customer can expect to hear from ",
    "it. Sign with the name of the shop.",
]
WRAPPED = {
    "adjacent": "K = (\n" + "".join(f'    "{line}"\n' for line in LINES) + ")\n",
    "commented": "K = (\n" + "".join(f"    '{line}'  # Line {n}.\n" for n, line in enumerate(LINES)) + ")\n",
    "f-string": 'K = (\n    f"Hello {who.name}. "\n' + "".join(f'    "{line}"\n' for line in LINES) + ")\n",
    "backslashes": "K = " + " \\\n    ".join(f'"{line}"' for line in LINES) + "\n",
    "continued": 'K = """\\\n' + "\\\n".join(LINES) + '"""\n',
    "raw": 'K = r"""\nWrite \\boxed{1}.\n' + "\n".join(map(str.strip, LINES)) + '\nOr \\frac12.\n"""\n',
    "yaml plain": "K: " + "\n  ".join(map(str.strip, LINES)) + "\n",
    "yaml quoted": 'K: "' + "\n  ".join(map(str.strip, LINES)) + '"\n',
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_changed_sentence_in_a_wrapped_literal_changes_one_line(marking, kind):
    old, name = WRAPPED[kind], "p.yaml" if "yaml" in kind else "app.py"
    source = marking(old, "K", name=name)
    text = source.baseline["K"].replace(
        "Never promise a refund.", "Offer a repair first, and only then a refund."
    )
    apply(source.program, source.baseline, {"K": text})
    new = (source.root / name).read_text()
    assert read_program(source.program).baseline == {"K": text}
    if kind != "f-string":
        assert (yaml.safe_load(new)["K"] if "yaml" in kind else ast.parse(new).body[0].value.value) == text
    changes = [line[0] for line in difflib.ndiff(old.splitlines(), new.splitlines())]
    assert changes.count("-") == 1 and changes.count("+") <= 3
    assert kind == "raw" or max(map(len, new.splitlines())) <= max(map(len, old.splitlines())) + 2
    assert new.count("#") == old.count("#")


def test_new_lines_of_a_wrapped_f_string_are_f_strings_only_where_they_need_to_be(marking):
    source = marking('K = (\n    f"Hello {who}. "\n    "Be brief."\n)\n', "K")
    assert source.patch({"K": 'Greet {who}.\nReply as {{"a": 1}}.\nBe brief.'})["app.py"].decode() == (
        'K = (\n    f"Greet {who}.\\n"\n    \'Reply as {"a": 1}.\\n\'\n    "Be brief."\n)\n'
    )
