"""programs/repair.py, on a scripted model."""

import runpy

import pytest

from optimizer import UsageError, api
from optimizer.engine.program.targets import read_program
from optimizer.engine.runs.agent import Answer
from optimizer.repair import Suite
from tests import quiz
from tests.paths import ROOT
from tests.repair import library

PROGRAM = ROOT / "programs/repair.py"


def model(body):
    """It mends `total`, and writes any other code back as it was."""
    blocks = body["messages"][-1]["content"].split("```")[1::2]
    (shown,) = (block for block in blocks if "def test_" not in block)
    return f"```{shown.replace(library.WRONG, library.RIGHT)}```"


def test_it_is_short_and_its_choices_are_targets():
    assert len(PROGRAM.read_text().splitlines()) <= 105
    choices = {"system", "evidence", "samples", "functions_shown", "temperature", "show_last_failure"}
    assert choices <= set(read_program(PROGRAM).baseline)


def test_a_short_file_goes_first_and_then_the_functions_take_turns_each_before_its_lines(tmp_path):
    plan = runpy.run_path(str(PROGRAM))["plan"]
    padding = "#" * 3000 + "\n"
    broken = library.CODE.replace("sum(self.prices)", "sum(self.price)")
    short, long = (plan(Suite(library.write(tmp_path, code))) for code in (broken, broken + padding))
    assert [place.code for place in short[:4]] == [broken] * 4
    assert [place.code for place in short[4:]] == [place.code for place in long]
    shown = [getattr(place, "name", "a line") for place in long]
    assert shown == ["Basket.total", "a line", "Basket.__init__", "a line"] * 2


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """A run that has found the fix, and waits to be allowed to write it."""
    folder = library.with_bug(tmp_path / "shop")
    before = library.contents(folder)
    with quiz.serving(monkeypatch, model) as server:
        result = api.execute(PROGRAM, dir=folder)
        assert (result.status, library.contents(folder)) == ("paused", before)
        calls = len(server.requests)
        yield result, folder
        assert len(server.requests) == calls


def test_it_asks_once_with_the_diff_before_it_changes_the_folder(asked, tmp_path):
    result, folder = asked
    (request,) = result.interrupts
    assert f"-        {library.WRONG}\n+        {library.RIGHT}\n" in request.data["diff"]
    assert api.answer(result.run_id, Answer(True)).status == "finished"
    assert library.contents(folder) == library.contents(library.write(tmp_path / "right"))


def test_saying_no_leaves_the_folder_as_it_was(asked):
    result, folder = asked
    assert api.answer(result.run_id, Answer(False)).output == "Your folder is unchanged."
    assert library.WRONG in (folder / library.SOURCE).read_text()


def test_a_file_that_was_edited_meanwhile_is_not_overwritten(asked):
    result, folder = asked
    (folder / library.SOURCE).write_text("# Mine.\n")
    with pytest.raises(UsageError, match="was changed while"):
        api.answer(result.run_id, Answer(True))
    assert (folder / library.SOURCE).read_text() == "# Mine.\n"


def test_in_a_rollout_it_asks_nothing_and_only_the_model_writes_a_fix(tmp_path, monkeypatch):
    library.with_bug(tmp_path / "tasks/mended/files")
    library.write(tmp_path / "tasks/missed/files", library.CODE.replace("return low", "return high"))
    with quiz.serving(monkeypatch, model):
        scored = api.evaluate(PROGRAM, tasks=str(tmp_path / "tasks")).tasks
    assert {task.id: task.score for task in scored} == {"mended": 1, "missed": 0}
    assert "attempts helped" in scored[1].output
