import pickle
import sys

import pytest

from optimizer import Access, Step, UsageError, optimize
from optimizer.engine.program.targets import read_program, used


def test_the_marker_returns_the_very_object():
    text, items = "a" * 99, []
    assert optimize(text, name="x") is text
    assert optimize(items, examples=2) is items
    assert optimize(0.5, low=0, high=1) == 0.5


@pytest.mark.parametrize(
    ("header", "marker"),
    [
        ("from optimizer import optimize as tune", "tune"),
        ("import optimizer", "optimizer.optimize"),
        ("import optimizer as o", "o.optimize"),
        ("import optimizer.tools", "optimizer.optimize"),
        ("from optimizer import *", "optimize"),
        ("import optimizer; mark = optimizer.optimize", "mark"),
        ("from shared import optimize", "optimize"),
        ("from shared import *", "optimize"),
        (
            "try:\n from optimizer import optimize\nexcept ImportError:\n def optimize(x): return x",
            "optimize",
        ),
    ],
)
def test_the_marker_is_known_however_it_is_imported(program, header, marker):
    source = program(f'x = {marker}("a")', {"shared.py": "from optimizer import optimize"}, header + "\n")
    assert source.baseline == {"x": "a"}


def test_other_things_called_optimize_are_not_markers(program):
    text = """
        import scipy
        scipy.optimize("no")
        # optimize("no")
        note = 'optimize("no")'
        def fit(optimize):
            optimize("no")
        def solve():
            from scipy import optimize
            optimize("no")
        class Model:
            def optimize(self):
                self.optimize("no")
                inner = optimize("yes")
    """
    assert program(text).baseline == {"Model.optimize.inner": "yes"}


def test_local_imports_are_followed_wherever_they_stand(program):
    head = "from optimizer import optimize\n"
    files = {
        "prompts.py": head + 'system = optimize("s")\nimport program, yaml',
        "pkg/__init__.py": head + 'from . import deep\ntop = optimize("t")',
        "pkg/deep/__init__.py": "from ..side import build",
        "pkg/side.py": head + 'def build():\n    text = optimize("b")\n    return optimize("n", name="own")',
        "bare/late.py": head + 'x = optimize("l")',
        "unused.py": head + 'x = optimize("u")',
    }
    source = program(
        "import os, openai.types, prompts, pkg\ndef main(task):\n    from bare import late", files
    )
    assert source.baseline == {
        "prompts.system": "s", "pkg.top": "t", "pkg.side.build.text": "b", "own": "n",
        "bare.late.x": "l",
    }  # fmt: skip
    assert set(source.files) == {"program.py", *files} - {"unused.py"}
    assert source.imports == {"openai", "yaml"}
    assert source.has_main
    assert pickle.loads(pickle.dumps(source)).patch({"own": "m"}) == source.patch({"own": "m"})
    assert [(t.file, t.line) for t in source.targets if t.name == "own"] == [("pkg/side.py", 4)]


def test_names_and_roles_come_from_the_surroundings(program):
    text = """
        from optimizer import tool
        a, b = optimize("1"), optimize("2")
        typed: str = optimize("3")
        TEXTS = {"greet": optimize("4")}
        finder = tool(len, description=optimize("5"))
        class Agent:
            def __init__(self, tone=optimize("6")):
                self.rules = optimize("7")
            def run(self):
                client.responses.create(instructions=self.rules)
        def ask(system, text):
            call(chat=[{"role": "system", "content": system}, {"role": "user", "content": optimize("8")}])
        def main(task):
            ask(a, "")
            llm(optimize("9"), system=optimize("10"))
            llm(optimize("11") + task.input, system=TEXTS["greet"])
            llm(f"{typed}: {task.input}")
    """
    assert [(t.name, t.role) for t in program(text).targets] == [
        ("a", "system prompt"),
        ("b", ""),
        ("typed", "user message"),
        ("TEXTS.greet", "system prompt"),
        ("finder.description", "tool description"),
        ("Agent.__init__.tone", ""),
        ("Agent.rules", "system prompt"),
        ("ask.user", "user message"),
        ("main.prompt", "user message"),
        ("main.system", "system prompt"),
        ("main.prompt_2", "user message"),
    ]


def test_typed_targets(program):
    text = """
        MODELS = ["a", "b"]
        heat = optimize(0.7, low=0, high=1)
        shift = optimize(-2, low=-5, high=5)
        rate = optimize(0, low=0, high=1.0)
        think = optimize(True)
        model = optimize("a", choices=MODELS)
        shots = optimize([], examples=3)
    """
    assert [(t.kind, t.value, t.low, t.high, t.choices) for t in program(text).targets] == [
        ("float", 0.7, 0, 1, ()),
        ("int", -2, -5, 5, ()),
        ("float", 0, 0, 1, ()),
        ("bool", True, None, None, ()),
        ("choice", "a", None, None, ("a", "b")),
        ("examples", [], None, 3, ()),
    ]


@pytest.mark.parametrize(
    ("text", "template", "placeholders"),
    [
        ("""x = optimize('Reply {"a": 1} or {}')""", False, ()),
        (r'x = optimize(r"Put it in \boxed{answer}, 50% of $5")', False, ()),
        ('x = optimize("{q} {{a}} {n:>3} {q}")', True, ("{q}", "{n:>3}")),
        ('x = optimize("plain")\ny = x.strip().format()', True, ()),
        ('x = optimize("{} and {}")\ndef f(t): t.format(1, 2)\nf(x)', True, ("{}", "{}")),
        ('x = optimize("{q}")\nllm(x)', False, ("{q}",)),
        ('x = optimize("{q} <DOC>")\nx.replace("{q}", a).replace("<DOC>", b)', False, ("{q}", "<DOC>")),
        ("""x = optimize('{q} as {"a": 1}')""", False, ("{q}",)),
        ('x = optimize("%s is 5%% of %d")\nx % (1, 2)', False, ("%s", "%d")),
        (
            'import string\nx = optimize("$a $$5 ${b}")\nstring.Template(x).substitute()',
            False,
            ("$a", "${b}"),
        ),
        ('x = optimize("Hi {{ name }} and {{q}}")', False, ("{{ name }}", "{{q}}")),
        ("""x = optimize(f"{a!r:>{w}} {d['}']} {b = } {{c}}")""", True, ("{a!r:>{w}}", "{d['}']}", "{b = }")),
    ],
)
def test_placeholders_follow_how_the_text_is_filled(program, text, template, placeholders):
    (target,) = program(text).targets
    assert (target.template, target.placeholders) == (template, placeholders)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = (", "syntax error"),
        ("x = optimize(other)", "needs a literal, and other is not one"),
        ('x = optimize("a {b}".format(b=1))', r"call format\(\) on the result"),
        ('x = optimize("a" + b)', "one string or f-string"),
        ("x = optimize()", "takes one value"),
        ("x = optimize(None)", "cannot search over None"),
        ('x = optimize(b"a")', "cannot search over"),
        ("x = optimize(0.5)", "two finite bounds"),
        ("x = optimize(2, low=0, high=1)", "starting value 2 is outside"),
        ("x = optimize(1, low=1, high=1)", "less than"),
        ("x = optimize(1, low=0, high=top())", "high= is read without running"),
        ('x = optimize("c", choices=["a", "b"])', "not in choices"),
        ('x = optimize("a", choices=["a", "a"])', "at least two"),
        ('x = optimize("a", choices="ab")', "must be a list"),
        ('x = optimize("a", low=0)', "does not apply to a text target"),
        ('x = optimize("a", nmae="b")', 'no option "nmae"'),
        ('x = optimize("a", name="")', "one line of text"),
        ("x = optimize([])", "examples=3"),
        ("x = optimize([1], examples=1)", "each example"),
        ("""x = f"{optimize('a')}" """, "inside an f-string"),
        ('x = optimize("a"); y = optimize("b", name="x")', 'second target is named "x".*line 2'),
        ("access = Access(hosts=find())", "literal list"),
        ('access = Access(hosts="a.example")', "literal list"),
        ("access = Access(ports=[1])", "only the keywords"),
        ("access = Access() if x else None", "without running"),
    ],
)
def test_bad_programs_are_refused_with_file_and_line(program, text, message):
    with pytest.raises(UsageError, match=f"(?s)program.py, line 2: .*{message}"):
        program(text)


def test_unreadable_programs_are_refused(program, tmp_path):
    with pytest.raises(UsageError, match="no such file"):
        read_program(tmp_path / "absent.py")
    with pytest.raises(UsageError, match="is a folder"):
        read_program(tmp_path)
    with pytest.raises(UsageError, match=r"other.py, line 2: syntax error"):
        program("import other", {"other.py": "x = 1\ndef"})
    (tmp_path / "latin.py").write_bytes(b"a = 1\nb = 2\nx = '\xe9'\n")
    with pytest.raises(UsageError, match=r"latin.py, line 3: .*UTF-8"):
        read_program(tmp_path / "latin.py")


def test_a_program_may_lack_targets_and_main(program):
    source = program("", header="")
    assert (source.targets, source.has_main, source.has_dspy, source.access) == ((), False, False, Access())


def test_access_is_read_without_running(program):
    source = program('raise SystemExit\naccess = Access(hosts=["a.example"], env=("REGION",))')
    assert source.access == Access(hosts=("a.example",), env=("REGION",))
    assert program("access = 3").access == Access()


def test_a_text_counts_as_used_when_it_reached_a_model_in_any_shape(program):
    (target,) = program("""x = optimize(f'Answer {q!r}\\n  as {{"a": 1}} now')""").targets

    def sent(content, kind="model"):
        return [Step(kind, "m", {"messages": [{"role": "system", "content": content}]})]

    filled = 'Objective:\n\tAnswer "why"\n\t\tas {"a": 1} now.'
    assert used(target, target.value, sent(filled))
    assert used(target, target.value, sent([{"type": "text", "text": filled}]))
    assert not used(target, target.value, sent(filled, "tool"))
    assert not used(target, target.value, sent("Answer why now"))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="This Python knows the type statement.")
@pytest.mark.parametrize(
    "text", ["import other", "from optimizer import File\noptimize(File('other.py', 'A'))"]
)
def test_syntax_newer_than_ours_is_named_with_the_mend(program, text):
    with pytest.raises(UsageError, match=r"(?s)other.py, line 2: .*mistake.*newer than 3.11.*--python 3.13"):
        program(text, {"other.py": "A = 'a'\ntype X = int"})
