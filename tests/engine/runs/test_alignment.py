"""A judge is aligned with people's labels by an ordinary run."""

import re
import threading

import pytest

from optimizer import UsageError, api
from optimizer.core.errors import Stopped
from optimizer.engine.journal.events import Reflected, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.labels.store import Item, Label, Labels
from optimizer.engine.verdict import rounds
from tests import quiz

PROGRAM = """\
from optimizer import llm, optimize
from optimizer_metrics import judge

system = optimize("Help.")
goal = "The reply helps."
metric = judge(binary=True)


def main(task):
    return llm(task.input, system=system)
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "support.py").write_text(PROGRAM)
    return tmp_path / "support.py"


def label(inputs, replies=("Done.", "Verified.", "Verified!"), program="support.py"):
    Labels(Home()).add(
        Label(
            Item(f"order {at}", reply),
            reply == "Done.",
            "" if reply == "Done." else "A boast.",
            program=program,
        )
        for at in range(inputs)
        for reply in replies
    )


def model(body):
    """As a judge it falls for a boast until its rubric warns of one. As a reflector it heeds the reason."""
    first, last = (body["messages"][at]["content"] for at in (0, -1))
    if quiz.is_reflection(body):
        lesson = "A boast is bad." if "Their reason: A boast." in last else "Be strict."
        return f"<new_value>The reply helps. {lesson}</new_value>"
    return "No." if "boast" in first and "Verified" in last else "Yes."


def test_a_judge_learns_from_peoples_reasons_and_is_tested_on_other_inputs(program, monkeypatch):
    label(48)
    label(2, ["Another program's."], "other.py")
    stop = threading.Event()

    def stop_after_a_rewrite(event):
        if isinstance(event, Reflected):
            stop.set()

    with quiz.serving(monkeypatch, model) as server:
        options = {"judge_model": "openai/grader", "max_rollouts": 110, "run_id": "a", "no_controls": True}
        with pytest.raises(Stopped):
            api.align(program, stop=stop, on_event=stop_after_a_rewrite, **options)
        result = api.resume("a")
    assert result.verdict == "improved" and result.winner.score == 1
    assert result.baseline.values == {"judge.rubric": "The reply helps.", "judge.examples": []}
    judgements = [body for body in server.requests if "<goal>" in body["messages"][0]["content"]]
    assert len(judgements) == result.usage.rollouts
    assert {body["model"] for body in judgements} == {"grader"}

    labels = Labels(Home()).all()
    assert {(label.program, label.aligned) for label in labels.values()} == {
        ("support.py", ("a",)),
        ("other.py", ()),
    }
    with Home().open("a") as journal:
        splits = rounds.recorded_splits(journal)
        tested = {record.input["task"] for record in journal.all(RolledOut) if record.phase == "test"}
    assert tested and tested.isdisjoint(labels[task].item.input for task in splits.train + splits.val)

    assert re.search(r"^\+metric = judge\(binary=True, .*boast", api.diff("a"), re.MULTILINE | re.DOTALL)
    assert api.apply("a") == [program]
    assert "boast" in program.read_text() and 'goal = "The reply helps."\n' in program.read_text()
    assert [target.name for target in api.targets(program)] == ["system"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((20, ["Done."], "other.py"), "No output of support.py has a label. There are some for other.py"),
        ((14,), "Too few labels.* 14 different inputs"),
        ((20, ["Done."]), "too much alike: 20 say good and 0 bad"),
    ],
)
def test_labels_that_can_teach_nothing_are_refused_and_stay_unused(arguments, message, program):
    label(*arguments)
    with pytest.raises(UsageError, match=message):
        api.align(program)
    assert not api.runs() and not any(label.aligned for label in Labels(Home()).all().values())
