"""programs/repair.py, on a scripted model."""

import pytest

from optimizer import UsageError, api
from optimizer.engine.program.targets import read_program
from optimizer.engine.runs.agent import Answer
from tests import quiz
from tests.paths import ROOT
from tests.repair import library

PROGRAM = ROOT / "programs/repair.py"


def model(body):
    """It mends `total`, and writes any other function back as it was."""
    shown = body["messages"][-1]["content"].rpartition("```python")[2].partition("```")[0]
    return library.total(library.RIGHT) if "def total" in shown else f"```python{shown}```"


def test_it_is_short_and_its_choices_are_targets():
    assert len(PROGRAM.read_text().splitlines()) <= 100
    choices = {"system", "evidence", "samples", "functions_shown", "temperature", "show_last_failure"}
    assert choices <= set(read_program(PROGRAM).baseline)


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
