import importlib.util
import json
import sys
from pathlib import Path

import pytest

from optimizer import UsageError
from optimizer.engine.program.targets import apply, read_program
from optimizer.worker import dspy_state

HEADER = "import dspy; from optimizer import optimize\n"
PIPELINE = '''
    import parts
    from parts import Imported

    class Classify(dspy.Signature):
        """Pick a label.

            Indented note.
        """
        text: str = dspy.InputField()
        label: str = dspy.OutputField()

    class Bare(dspy.Signature):
        # No docstring.
        text = dspy.InputField()
        hint: str = dspy.InputField()
        reply: str = dspy.OutputField()

    class Child(Classify):
        extra: str = dspy.OutputField()

    class Short(dspy.Signature): a: str = dspy.InputField(); b: str = dspy.OutputField()

    class Step(dspy.Module):
        def __init__(self, signature):
            super().__init__()
            self.signature = signature
            self.run = dspy.Predict(self.signature)

    class Base(dspy.Module):
        def __init__(self):
            self.first = dspy.ChainOfThought(Classify)

    def lookup(word: str) -> str:
        return word

    def build(signature):
        return dspy.Predict(signature=signature)

    class Pipeline(Base):
        def __init__(self):
            super().__init__()
            self.again = dspy.Predict(Classify)
            self.bare = dspy.Predict(Bare)
            self.child = dspy.Predict(Child)
            self.short = build(Short)
            self.string = dspy.Predict("question, facts: dict[str, int] -> answer: int")
            self.made = dspy.Predict(dspy.Signature("a -> b"))
            self.told = dspy.Predict(dspy.Signature("a -> c", "Be brief."))
            self.steps = [Step("x -> y"), Step(Imported)]
            self.inner = parts.Inner()
            self.agent = dspy.ReAct("goal -> result", tools=[lookup])

        def forward(self, text):
            return self.first(text=text)

    program = optimize(Pipeline())
'''
PARTS = '''
    """Parts."""
    from dspy import InputField, Module, OutputField, Predict
    from dspy.signatures import Signature as Sig

    class Imported(Sig):
        'Translate.'
        source: str = InputField()
        target: str = OutputField()

    class Inner(Module):
        def __init__(self):
            self.deep = Predict("p -> q")
'''
PREDICTORS = {
    "program.first": "first.predict",
    "program.again": "again",
    "program.bare": "bare",
    "program.child": "child",
    "program.short": "short",
    "program.string": "string",
    "program.made": "made",
    "program.told": "told",
    "program.steps.run": "steps[0].run",
    "program.steps.run_2": "steps[1].run",
    "program.inner.deep": "inner.deep",
}


def saved(module):
    marked = read_program(Path(module.__file__)).dspy_modules
    return dspy_state.saved(module, [vars(one) for one in marked])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load():
        sys.modules.pop("parts", None)
        spec = importlib.util.spec_from_file_location("program", tmp_path / "program.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    yield load
    sys.modules.pop("parts", None)


def told(module):
    return {name: each.signature.instructions for name, each in module.named_predictors()}


def test_every_predictor_is_a_target_with_the_instructions_that_dspy_uses(program, run):
    source = program(PIPELINE, {"parts.py": PARTS}, HEADER)
    live = told(run().program)
    assert source.has_dspy
    assert source.baseline["program.agent"] == "Given the fields `goal`, produce the fields `result`."
    assert {name: live[PREDICTORS[name]] for name in source.baseline if name != "program.agent"} == {
        name: value for name, value in source.baseline.items() if name != "program.agent"
    }
    assert len(source.targets) == 11
    assert source.targets[0].role == "instructions of a DSPy signature (text -> label)"


@pytest.mark.parametrize("text", ["One line.", 'Say "hi" \\ {x}\n\n  - first\n  - second """', "A\nB"])
def test_a_winner_reaches_dspy_through_the_source_and_through_load(program, run, tmp_path, text):
    source = program(PIPELINE, {"parts.py": PARTS}, HEADER)
    original = run().program
    winner = {name: f"{name}: {text}" for name in source.baseline}
    apply(tmp_path / "program.py", source.baseline, winner)
    patched = run()
    live = told(patched.program)
    for name, value in winner.items():
        if name in PREDICTORS:
            assert live[PREDICTORS[name]] == value
    assert any(winner["program.agent"] in each for name, each in live.items() if name.startswith("agent"))
    assert read_program(tmp_path / "program.py").baseline == winner
    assert apply(tmp_path / "program.py", source.baseline, winner) == []

    (tmp_path / "state.json").write_text(json.dumps(saved(patched)["program"]))
    original.load(tmp_path / "state.json")
    assert told(original) == live


def test_the_marker_works_on_the_class_and_on_a_lone_predictor(program, run):
    text = """
        @optimize
        class Ask(dspy.Module):
            def __init__(self, signature="q -> a"):
                self.ask = dspy.Predict(signature)

        def main(task):
            return optimize(dspy.ChainOfThought("x -> y"), name="lone")
    """
    assert list(program(text, header=HEADER).baseline) == ["Ask.ask", "lone"]
    assert {name: list(state) for name, state in saved(run()).items()} == {
        "Ask": ["ask", "metadata"],
        "lone": ["predict", "metadata"],
    }


def test_instructions_that_are_marked_directly_are_one_target(program):
    text = 'p = optimize(dspy.Predict(dspy.Signature("q -> a", optimize("Hi.", name="own"))))'
    assert program(text, header=HEADER).baseline == {"own": "Hi."}


def test_a_module_that_needs_mains_variables_says_why_it_is_not_saved(program, run):
    program('def main(task):\n    optimize(dspy.Predict("q -> a", n=task.input))', header=HEADER)
    with pytest.raises(UsageError, match=r"program.py, line 3: .* top level"):
        saved(run())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nx = 1\np = optimize(dspy.Predict(pick()))", r"line 3: the signature pick\(\) cannot be traced"),
        (
            'p = optimize(dspy.Predict(dspy.Signature("q -> a", f"{x}")))',
            "line 2: the instructions .* computed",
        ),
        ("class M(dspy.Module): ...\np = optimize(M())", "line 3: no predictor"),
        ("@optimize\ndef f(): ...", "line 2: as a decorator"),
        ('p = optimize(dspy.Predict("q -> a"), low=1)', "line 2: low= does not apply"),
        ('p = optimize(dspy.Predict("q q -> a"))', "line 2: this is not a DSPy signature"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_its_line(program, text, message):
    with pytest.raises(UsageError, match=message):
        program(text, header=HEADER)


def test_signatures_are_traced_through_loops_conditionals_and_long_data_flows(program):
    chain = "".join(f"\n                v{n + 1} = v{n} + v{n}" for n in range(40))
    text = f"""
        class M(dspy.Module):
            def forward(self):
                v0 = self.each[0](){chain}
            def __init__(self, fast):
                self.each = [dspy.Predict(one) for one in ("a -> b", "b -> c")]
                self.either = dspy.Predict("c -> d" if fast else "c -> e")
        m = optimize(dspy.BestOfN(M(True), 3, max, 1))
    """
    assert list(program(text, header=HEADER).baseline) == ["m.each", "m.each_2", "m.either", "m.either_2"]


def test_an_f_string_that_shows_a_prediction_is_plain_text(program):
    source = program('said = dspy.Predict("q -> a")(q=1)\nx = optimize(f"{said}!")', header=HEADER)
    assert (source.baseline, source.has_dspy) == ({"x": "{said}!"}, False)
