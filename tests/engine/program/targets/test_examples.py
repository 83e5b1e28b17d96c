"""Examples inside a text, and pools of them."""

import json
import runpy
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optimizer import UsageError
from optimizer.core.values import Target
from optimizer.engine.program.targets import apply, examples, read_program

HEADER = "from pathlib import Path\nfrom optimizer import File, optimize\nHERE = Path(__file__).parent\n"
SHOTS = [
    {"input": "Is 50% of $x {q}?", "output": '{"a": {"b": 1}}'},
    {"input": "two\n\nparagraphs", "output": "yes"},
]
BLOCK = (
    '<examples>\nInput: Is 50% of $x {q}?\nOutput: {"a": {"b": 1}}\n\n'
    "Input: two\n\nparagraphs\nOutput: yes\n</examples>"
)
MARKED = "optimize({}, examples=2, name='t')"
SYNTAXES = {
    "format": ('"Judge.\\n\\nAsk: {q}"', "sent = text.format(q='Q')", {}),
    "f-string": ('f"Judge.\\n\\nAsk: {q}"', "sent = text", {}),
    "f-string, then format": ('f"{j}.\\n\\nAsk: {{q}}"', "sent = text.format(q='Q')", {}),
    "percent": ('"Judge.\\n\\nAsk: %s"', "sent = text % 'Q'", {}),
    "dollar": ('"Judge.\\n\\nAsk: $q"', "import string\nsent = string.Template(text).substitute(q='Q')", {}),
    "appended": ('"Judge.\\n\\nAsk: "', "sent = text + 'Q'", {}),
    "indented": (
        '"""\n    Judge.\n\n    Ask: {q}"""',
        "import textwrap\nsent = textwrap.dedent(text).format(q='Q').strip()",
        {},
    ),
    "jinja file": (
        "File('p.j2')",
        "import jinja2\nsent = jinja2.Template((HERE / 'p.j2').read_text()).render(q='Q')",
        {"p.j2": "Judge.\n\n{% if q %}Ask: {{ q }}{% endif %}"},
    ),
    "yaml": (
        "File('p.yaml', key='ask')",
        "import yaml\nsent = yaml.safe_load((HERE / 'p.yaml').read_text())['ask'].format(q='Q')",
        {"p.yaml": "ask: |-\n  Judge.\n\n  Ask: {q}\nother: 1\n"},
    ),
    "python file": (
        "File('texts.py', key='ASK')",
        "import runpy\nsent = runpy.run_path(str(HERE / 'texts.py'))['sent']",
        {"texts.py": "ASK = 'Judge.\\n\\nAsk: {q}'\nsent = ASK.format(q='Q')\n"},
    ),
}


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_examples_reach_the_model_as_text_and_a_second_run_replaces_them(program, syntax):
    marked, use, files = SYNTAXES[syntax]
    source = program("", files, f"{HEADER}j, q = 'Judge', 'Q'\ntext = {MARKED.format(marked)}\n{use}\n")
    path, wording = source.program, source.baseline["t"]
    assert source.baseline == {"t": wording, "t.examples": []}

    apply(path, source.baseline, {"t": wording, "t.examples": SHOTS})
    assert runpy.run_path(str(path))["sent"] == f"Judge.\n\n{BLOCK}\n\nAsk: Q"
    assert apply(path, source.baseline, {"t": wording, "t.examples": SHOTS}) == []

    again = read_program(path)
    assert again.baseline == {"t": wording, "t.examples": SHOTS}
    assert again.targets[0].placeholders == source.targets[0].placeholders
    apply(path, again.baseline, {"t": wording.replace("Ask", "Say"), "t.examples": SHOTS[1:]})
    short = "<examples>\nInput: two\n\nparagraphs\nOutput: yes\n</examples>"
    assert runpy.run_path(str(path))["sent"] == f"Judge.\n\n{short}\n\nSay: Q"


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("Be brief.\n\nBe kind.\n\n@\n", {}),
        ("You are {bot}.\n\n@", {"role": "system prompt", "placeholders": ("{bot}",)}),
        ("@\n\nSort {x}.", {"placeholders": ("{x}",)}),
        ("---\nname: a\n---\nsystem:\nSort.\n\n@\n\nuser:\n{x}", {"placeholders": ("{x}",)}),
        ("Sort.\n\n@\n\n```\na\n\n{x}\n```", {"placeholders": ("{x}",)}),
        ("Sort.\n\n@\n\n{% if x %}a\n\n{{ x }}{% endif %}", {"jinja": True, "placeholders": ("{{ x }}",)}),
    ],
)
def test_the_block_stands_between_the_instructions_and_the_question(text, fields):
    whole = text.replace("@", "<examples>\nInput: a\nOutput: b\n</examples>")
    wording, _ = examples.split(whole)
    assert "examples" not in wording
    target = Target("t", "text", wording, "p.py", 1, **fields)
    assert examples.joined(target, wording, [{"input": "a", "output": "b"}]) == whole


PIECES = ["a", " ", "\n", "\r", "{", "}", "{{", "{%", "{#", "{x}", "Input: ", "Output: ", "</examples>"]
hostile = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@settings(max_examples=150)
@given(st.lists(st.fixed_dictionaries({"input": hostile, "output": hostile}), max_size=3), st.booleans())
def test_an_example_is_read_back_as_it_was_shown_or_is_left_out(shots, is_jinja):
    import jinja2

    field = "{{ x }}" if is_jinja else "{x}"
    fields = {"jinja": is_jinja, "template": not is_jinja, "placeholders": (field,)}
    target = Target("t", "text", f"Sort.\n\n{field}", "p.py", 1, **fields)
    whole = examples.joined(target, target.value, shots)
    wording, block = examples.split(whole)
    fitting = [shown for shot in shots if (shown := examples.fitted(target, shot))]
    assert (wording, examples.target_in(target, block, 3).value) == (target.value, fitting)
    sent = jinja2.Template(whole).render(x="X") if is_jinja else whole.format(x="X")
    assert sent.count("X") == 1 and all(shot["input"] in sent for shot in fitting)


def test_a_block_is_wording_unless_examples_are_asked_for_and_it_has_our_form(program):
    own = "Sort.\n\n<examples>\n<example>a</example>\n</examples>"
    source = program(f"a = optimize({'Sort. ' + chr(10) + BLOCK!r})\nb = optimize({own!r}, examples=2)")
    assert source.baseline == {"a": f"Sort. \n{BLOCK}", "b": own, "b.examples": []}


@pytest.mark.parametrize("before", [None, "", '{"input": "old", "output": 1}\r\n'])
def test_a_pool_is_written_by_apply_and_by_its_diff_even_if_it_is_new(program, tmp_path, before):
    pool = tmp_path / "data/pool.jsonl"
    if before is not None:
        pool.parent.mkdir()
        pool.write_bytes(before.encode())
    markers = "optimize(File('a.md'))\npool = optimize(File('data/pool.jsonl'), examples=500)"
    source = program(markers, {"a.md": "Old.\n"}, HEADER)
    shots = [*SHOTS, {"input": {"é": "\u2028\ud800"}, "output": None}]
    values = {"a": "New.\n", "pool": shots}
    subprocess.run(["git", "apply"], input=source.diff(values).encode(), cwd=tmp_path, check=True)
    assert list(map(json.loads, pool.read_text("utf-8").splitlines())) == shots
    by_git = pool.read_bytes()
    pool.unlink() if before is None else pool.write_bytes(before.encode())
    assert apply(source.program, source.baseline, values) == [pool]
    assert pool.read_bytes() == by_git and read_program(source.program).baseline == values


@pytest.mark.parametrize(
    ("marker", "said"),
    [
        ("optimize('Sort.', examples=0)", "whole number from 1"),
        ("optimize(3, low=1, high=4, examples=2)", "does not apply"),
        ("optimize(File('bad.jsonl'), examples=9)", r"bad\.jsonl, line 2: a pool has"),
        ("optimize(File('pool.json'), examples=9)", r"is a \.jsonl file"),
        ("optimize(File('missing.md'), examples=9)", "there is no file"),
    ],
)
def test_a_bad_marker_is_explained(program, marker, said):
    files = {"bad.jsonl": '{"input": 1, "output": 2}\n{"input": 1}', "pool.json": "[]"}
    with pytest.raises(UsageError, match=said):
        program(marker, files, HEADER)
