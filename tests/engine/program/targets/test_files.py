import json
import pickle
import runpy
import subprocess
import tomllib

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from optimizer import Step, UsageError
from optimizer.engine.program.targets import apply, read_program, used
from optimizer.engine.search.proposers.reflection.guards import check_text


@pytest.fixture
def marked(tmp_path):
    """Writes a file of a project, and an eval file in a folder beside it that marks it."""

    def write(name, content, key=None, options="", application=""):
        (tmp_path / "pyproject.toml").touch()
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "application.py").write_text(application)
        (tmp_path / "evals").mkdir(exist_ok=True)
        (tmp_path / "evals/e.py").write_text(
            "import application\nfrom optimizer import File, optimize\n"
            f"optimize(File('../{name}', key={key!r}), name='t', {options})\n"
        )
        return read_program(tmp_path / "evals/e.py")

    return write


def text_mode(path):
    return path.read_text("utf-8-sig")


def from_yaml(path):
    return yaml.safe_load(path.read_bytes())["a"]["b"]


def from_toml(path):
    return tomllib.loads(path.read_bytes().decode())["a"]["b"]


AFTER = "\n\n  # about c\n  c: 'x'   # kept\nd: [1,   2]\n"
KINDS = {
    "markdown": ("p.md", None, "", "# Old\n", "", text_mode),
    "windows text": ("p.txt", None, "\ufeff", "Old\r\ntext\r\n", "", text_mode),
    "yaml plain": ("p.yaml", "a.b", "# top\na:\n  b: ", "old", AFTER, from_yaml),
    "yaml single": ("p.yaml", "a.b", "a:\n  b: &x ", "'old'", " # note" + AFTER, from_yaml),
    "yaml double": ("p.yml", "a.b", "é: 1\na:\n  b:   ", '"old"', AFTER, from_yaml),
    "yaml literal": ("p.yaml", "a.b", "a:\n  b: ", "|\n      old\n      text", AFTER, from_yaml),
    "yaml folded": ("p.yaml", "a.b", "a:\r\n  b: ", ">-\r\n    old\r\n    text", "\r\nd: 1\r\n", from_yaml),
    "yaml flow": ("p.yaml", "a.b", "a: {b: ", "old", ", c: 1}", from_yaml),
    "json": (
        "p.json",
        "a.b",
        '{"b":"old",\r\n\t"a" : {"b": ',
        '"old"',
        ', "n": 1.50}}',
        lambda path: json.loads(path.read_bytes())["a"]["b"],
    ),
    "toml basic": (
        "p.toml",
        "a.b",
        'b = "old"\n[a]  # "old"\nb   = ',
        '"old"',
        " # note\nc = 1_000\n",
        from_toml,
    ),
    "toml literal": ("p.toml", "a.b", "a = { b = ", "'old'", " }\n", from_toml),
    "toml long": ("p.toml", "a.b", "[a]\r\nb = ", '"""\r\nold\r\n"""', "\r\n\r\n[z]\r\n", from_toml),
    "python": (
        "p.py",
        "PROMPT",
        "# é\nPROMPT: str = ",
        "'''old'''",
        "  # note\nx=1\n",
        lambda path: runpy.run_path(str(path))["PROMPT"],
    ),
}
AWKWARD = st.sampled_from(
    [*" \t\n\n\r'\"\\#:-{}[]|>%&*\0\x1b\x7f\x85\u2028\ufeff", "'''", '"""', "no", "---", "a"]
)
TEXTS = st.lists(AWKWARD | st.characters(codec="utf-8"), max_size=12).map("".join)


@pytest.mark.parametrize("kind", KINDS)
def test_any_unicode_is_read_back_and_no_other_byte_changes(kind, marked, tmp_path):
    name, key, before, old, after, read = KINDS[kind]
    source = marked(name, before + old + after, key)

    @settings(max_examples=40, derandomize=True, database=None, deadline=None)
    @given(TEXTS)
    @example("no")
    @example("  indented\nline \n\n\n")
    @example("one\n\n  two\nthree\n")
    def check(text):
        data = source.patch({"t": text})[name]
        assert data.startswith(before.encode()) and data.endswith(after.encode())
        (tmp_path / name).write_bytes(data)
        # A whole file is read as text, in which every kind of line end is the same.
        wanted = text if key else text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")
        assert read(tmp_path / name) == wanted
        assert read_program(source.program).baseline == {"t": wanted}

    check()


@pytest.mark.parametrize(
    ("name", "old", "text", "new"),
    [
        ("p.yaml", "k: old  # c\n", "new one", "k: new one  # c\n"),
        ("p.yaml", "k: old  # c\n", "a: b", 'k: "a: b"  # c\n'),
        ("p.yaml", "k: old\nz: 1\n", "a\nb", "k: |-\n  a\n  b\nz: 1\n"),
        ("p.yaml", "k: 'old'\n", "it's", "k: 'it''s'\n"),
        ("p.yaml", 'k: "old"\n', "é\nb", 'k: "é\\nb"\n'),
        ("p.yaml", "k: | # c\n    old\n\nz: 1\n", "a\n\n b\n", "k: | # c\n    a\n\n     b\n\nz: 1\n"),
        ("p.yaml", "k: | # c\n  old\n", "bell\a", 'k: "bell\\u0007" # c\n'),
        ("p.yaml", "k: >\n  one\n  two\n\n  old\n", "one two\nnew\n", "k: >\n  one\n  two\n\n  new\n"),
        ("p.yaml", "x: &a\n  k: a\n<<: *a\nk: old\n", "new", "x: &a\n  k: a\n<<: *a\nk: new\n"),
        ("p.yaml", "k: &a old\nx: &b [*b]\n", "new", "k: &a new\nx: &b [*b]\n"),
        ("p.prompt", "<!-- a: [ -->\n---\nk: old\n---\n", "new", "<!-- a: [ -->\n---\nk: new\n---\n"),
        ("p.yaml", "x: !env HOME\n---\nk: old\n", "new", "x: !env HOME\n---\nk: new\n"),
        ("SKILL.md", "---\nk: old\n---\nk: body\n", "new", "---\nk: new\n---\nk: body\n"),
        ("p.json", '{"k": "old"}', "é", '{"k": "é"}'),
        ("p.json", '{"k": "\\u00e9"}', "è", '{"k": "\\u00e8"}'),
        ("p.toml", "k = 'old'\n", "a\\b", "k = 'a\\b'\n"),
        ("p.toml", "k = 'old'\n", "it's so", "k = '''it's so'''\n"),
        ("p.toml", 'k = """\nold\n"""\n', "a\nb\n", 'k = """\na\nb\n"""\n'),
        ("p.py", "k = dedent('old').strip()\n", "new", "k = dedent('new').strip()\n"),
    ],
)
def test_the_quoting_stays_where_it_can_hold_the_text(marked, name, old, text, new):
    assert marked(name, old, "k").patch({"t": text}) == {name: new.encode()}


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("p.yaml", "models:\n  gpt-4.1:\n    system: found\n", "models.gpt-4.1.system"),
        ("p.yaml", "chat:\n- text: other\n- text: found\n", "chat.1.text"),
        ("p.json", '[{"text": "found"}]', "[0].text"),
        ("p.toml", '[[a]]\nk = "found"\n[b]\n[[a]]\nk = "found"\n', "a[1].k"),
        ("p.py", "class Agent:\n    RULES = 'found'\n", "Agent.RULES"),
        ("p.py", "def build():\n    prompt = 'found'\n", "build.prompt"),
        ("p.py", "TEXTS = {'hello': 'found'}\n", "TEXTS.hello"),
        ("p.py", "agent = Agent(name='a', instructions='found')\n", "agent.instructions"),
        ("p.py", "class Settings:\n    system: str = Field(default='found')\n", "Settings.system"),
    ],
)
def test_keys_lead_through_lists_dots_and_scopes(marked, name, content, key):
    source = marked(name, content, key)
    assert source.baseline == {"t": "found"}
    assert source.patch({"t": "new"})[name].decode() == "new".join(content.rsplit("found", 1))


def test_each_line_of_a_file_keeps_its_own_end_and_the_file_its_encoding(marked):
    source = marked("p.md", "one\r\ntwo\nthree\r\nend".encode("utf-16"))
    assert source.baseline == {"t": "one\ntwo\nthree\nend"}
    new = pickle.loads(pickle.dumps(source)).patch({"t": "one\nnew\ntwo\nthree\nend"})
    assert new == {"p.md": "one\r\nnew\r\ntwo\nthree\r\nend".encode("utf-16")}


def test_apply_and_the_diff_write_the_same_bytes_to_several_keys(marked, tmp_path):
    old = b"a: one   # first\r\nb: |\r\n  two\r\n"
    marked("p.yaml", old, "a")
    program = tmp_path / "evals/e.py"
    program.write_text(program.read_text() + "optimize(File('../p.yaml', 'b'))\n")
    source = read_program(program)
    assert [(target.name, target.file, target.line) for target in source.targets] == [
        ("t", "../p.yaml", 1),
        ("b", "../p.yaml", 2),
    ]
    values, new = {"t": "uno", "b": "dos\ntres\n"}, b"a: uno   # first\r\nb: |\r\n  dos\r\n  tres\r\n"
    subprocess.run(["git", "apply"], input=source.diff(values).encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "p.yaml").read_bytes() == new
    (tmp_path / "p.yaml").write_bytes(b"# added later\r\n" + old)
    assert apply(program, source.baseline, values) == [tmp_path / "p.yaml"]
    assert (tmp_path / "p.yaml").read_bytes() == b"# added later\r\n" + new
    assert apply(program, source.baseline, values) == []


@pytest.mark.parametrize(
    ("name", "content", "key", "options", "message"),
    [
        (
            "p.yaml",
            "a:\n  greeting: x\n",
            "a.greting",
            "",
            r'p.yaml has no key "a.greting". It has: a.greeting',
        ),
        ("p.yaml", "a:\n  b: x\n", "a", "", r'several values at "a".*key="a.b"'),
        ("p.yaml", "a: 3\n", "a", "", r'has 3 at "a", which is not text'),
        ("p.yaml", "a:\n", "a", "", r'has nothing at "a"'),
        ("p.yaml", "a: x\na: y\n", "a", "", r'the key "a" 2 times'),
        ("p.yaml", "a: x\nb: [\n", "a", "", r"not valid YAML, in line 3"),
        ("p.yaml", "", "a", "", r'has no key "a"'),
        ("p.yaml", "a: x\n", None, "", r"holds data.*key="),
        ("p.json", '{"a": null}', "a", "", r"has null at"),
        ("p.json", '{"a": "x",\n}', "a", "", r"not valid JSON, in line 2"),
        ("p.toml", "a = true", "a", "", r"not text"),
        ("p.toml", "a = ", "a", "", r"not valid TOML"),
        ("p.py", "A = load()\n", "A", "", r'computes "A" in line 1, as load\(\)'),
        ("p.py", "A = 'x'\n", "B", "", r'no key "B". It has: A'),
        ("p.py", "A = 'x'\n", None, "", r"is code.*key="),
        ("p.md", "text", "a", "", r"has no keys.*Remove key="),
        ("p.md", "text", None, "low=1", r"low= does not apply to a File"),
        (
            "p.md",
            "## Refund policy\nx",
            None,
            "keep=['## Refund']",
            r'not in the text at p.md.*"## Refund policy"',
        ),
        ("p.md", "text", None, "keep=[1]", r"keep= must be a list of passages"),
    ],
)
def test_bad_markers_are_refused_with_the_place_and_the_mend(marked, name, content, key, options, message):
    with pytest.raises(UsageError, match=f"evals/e.py, line 3: .*{message}"):
        marked(name, content, key, options)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("File('p.md')", r'no file evals/p.md.*Did you mean "../p.md"'),
        ("File('../pp.md')", r'Did you mean "../p.md"'),
        ("File('../../elsewhere.md')", "outside the project.*--root"),
        ("File('../link.md')", "outside the project"),
        ("File('..')", "is a folder"),
        ("File(HERE / 'p.md')", "literal path"),
        ("File('../p.md')); optimize(File('../p.md')", '"p" and "p_2" both mark this text'),
        ("File('../latin.md')", "latin.md, line 2: .*Save it as UTF-8"),
    ],
)
def test_files_that_cannot_be_marked_are_refused(marked, tmp_path, marker, message):
    program = marked("p.md", "text").program
    (tmp_path / "link.md").symlink_to(tmp_path.parent / "elsewhere.md")
    (tmp_path / "latin.md").write_bytes(b"one\ncaf\xe9\n")
    program.write_text(f"from optimizer import File, optimize\noptimize({marker})\n")
    with pytest.raises(UsageError, match=message):
        read_program(program)


def test_a_heading_keeps_its_section_and_front_matter_is_kept_unasked(marked):
    policy = "## Policy\nNo refunds.\n```\n# not a heading\n```\n### Detail\nNone."
    text = f"---\nname: x\n---\nBe kind,\nalways.\n\n{policy}\n\n## Tone\nWarm.\n"
    (target,) = marked("p.md", text, options="keep=['## Policy', 'kind, always', 'No refunds']").targets
    assert target.keep == ("---\nname: x\n---", "kind,\nalways", policy)


LANGCHAIN = "ChatPromptTemplate.from_messages([('system', {}), ('human', '{{q}}')])"


@pytest.mark.parametrize(
    ("name", "content", "application", "template", "jinja", "placeholders"),
    [
        ("p.j2", "Plain", "", False, True, ()),
        (
            "p.md",
            "{% if a -%} A {{ b['}}'] }}{% endif %}",
            "",
            False,
            True,
            ("{% if a -%}", "{{ b['}}'] }}", "{% endif %}"),
        ),
        ("p.md", "{{#a}}A{{/a}}", "", False, True, ("{{#a}}", "{{/a}}")),
        ("p.md", "Plain", "(HERE / 'p.md').read_text().format(a=1)", True, False, ()),
        ("p.md", "Plain", "text = load('p')\n" + LANGCHAIN.format("text"), True, False, ()),
        ("p.md", "Plain", LANGCHAIN.format("TEXTS[0]"), True, False, ()),
        ("p.md", "Plain", "SystemMessage(load('p.md'))\n" + LANGCHAIN.format("other"), False, False, ()),
        ("p.md", "Hi {name}", "texts[0].format(name=1)", True, False, ("{name}",)),
        ("p.md", "GET /users/{id}", "", False, False, ("{id}",)),
        ("p.md", "Hi <NAME>", "open('p.md').read().replace('<NAME>', name)", False, False, ("<NAME>",)),
    ],
)
def test_placeholders_follow_how_the_application_fills_a_file(
    marked, name, content, application, template, jinja, placeholders
):
    (target,) = marked(name, content, application=application).targets
    assert (target.template, target.jinja, target.placeholders) == (template, jinja, placeholders)


MERGED = "defaults: &defaults\n  system: Answer.\ntriage:\n  <<: *defaults\nrefunds:\n  <<: *defaults\n"


@pytest.mark.parametrize(
    ("content", "key", "others"),
    [
        (MERGED, "triage.system", "defaults.system, refunds.system"),
        (MERGED, "defaults.system", "triage.system, refunds.system"),
        ("a: &text Answer.\nb: [*text]\n", "a", "b.0"),
        ("a: &bot {system: Answer.}\nb: *bot\n", "b.system", "a.system"),
    ],
)
def test_a_text_that_yaml_shares_is_refused_and_the_others_are_named(marked, content, key, others):
    with pytest.raises(UsageError, match=f'line 3: p.yaml shares the text of "{key}" with {others}, through'):
        marked("p.yaml", content, key)


def rewritten(target, text):
    return check_text(target, target.value, text, max_length=500)


def is_sent(target, *texts):
    messages = [{"role": "user", "content": text} for text in texts]
    return used(target, target.value, [Step("model", "m", {"messages": messages}, "")])


@pytest.mark.parametrize("application", ["", "llm(open('p.txt').read())"])
@pytest.mark.parametrize(
    "name", ["{{$name}}", "{{ $user.name }}", "{{text.trim $name}}", "{{.Name}}", "{{&name}}"]
)
def test_every_rewrite_keeps_the_variables_of_other_template_languages(marked, name, application):
    (target,) = marked(
        "p.txt", f"Write a note to {name} about {{{{$topic}}}}.\n", application=application
    ).targets
    assert target.placeholders == (name, "{{$topic}}")
    assert name in rewritten(target, "Write kindly about {{$topic}}.").refusal
    assert rewritten(target, name + ", on {{$topic}}.").value == name + ", on {{$topic}}.\n"
    assert is_sent(target, "Write a note to Ada about rain.")


@pytest.mark.parametrize(
    "above",
    ["# This file belongs to the shop.\n# Ask first.\n\n", "\n", "<!-- Ours.\nAsk. -->\n", "{{! Ours. }}\n"],
)
def test_comments_above_the_front_matter_stay_with_it(marked, above):
    front = f"{above}---\nmodel: small-model\n---"
    (target,) = marked("p.prompt", front + "\nAnswer {{name}} briefly.\n").targets
    assert target.keep == (front,)
    assert rewritten(target, "Help {{name}}.").value == front + "\nHelp {{name}}.\n"
    assert is_sent(target, "Answer Ada briefly.")


def test_prose_between_rules_and_a_dialogue_in_prose_may_change(marked):
    (target,) = marked("p.md", "# Clerk\n\n---\nNote: be kind.\n---\nAn example.\nUser:\nHello.\n").targets
    assert target.keep == ()


@pytest.mark.parametrize(
    ("front", "system", "user"),
    [
        ("---\nname: Clerk\n---\n", "system:", "user:"),
        ("", "# System:", '# user[name="Ada"]:'),
        ("", '{{role "system"}}', '{{role "user"}}'),
    ],
)
def test_the_roles_of_a_chat_template_stay_in_order(marked, front, system, user):
    text = f"{front}{system}\nHelp.\n\n{user}\n{{{{question}}}}\n"
    (target,) = marked("p.prompty", text).targets
    good = text.replace("Help.", "Be kind.")
    assert rewritten(target, good).value == good
    swapped = f"{user}\n{{{{question}}}}\n{system}\nBe kind."
    for bad in (
        good.replace(system, ""),
        good.replace(f"\n\n{user}\n", " "),
        swapped,
        f"{good}{system}\nHi.",
    ):
        assert rewritten(target, bad).refusal
    assert is_sent(target, "Help.", "Why?")
