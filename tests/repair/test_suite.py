from types import SimpleNamespace

import pytest

from optimizer import UsageError
from optimizer.repair import Suite
from tests import manual, quiz
from tests.repair import library


def test_the_function_that_only_failing_tests_run_is_the_first_suspect(tmp_path):
    suite = Suite(library.write(tmp_path, library.CODE.replace("return low", "return high")))
    assert [function.name for function in suite.suspects] == ["clamp"]
    assert suite.suspect_lines[0].code == "return high"
    shown = suite.failure(suite.suspects[0])
    assert shown.startswith("```python\ndef test_clamp():\n    assert [clamp(") and "[3, 2, 3]" in shown


def test_a_traceback_tells_apart_functions_that_the_same_tests_run(tmp_path):
    suite = Suite(library.write(tmp_path, library.CODE.replace("sum(self.prices)", "sum(self.price)")))
    assert [function.name for function in suite.suspects] == ["Basket.total", "Basket.__init__"]


def test_a_repr_that_only_words_the_failure_is_the_last_suspect(tmp_path):
    code = library.CODE.replace(
        library.RIGHT, f"{library.WRONG}\n\n    def __repr__(self):\n        return 'B'"
    )
    suite = Suite(library.write(tmp_path, code))
    assert suite.suspects[-1].name == suite.suspect_lines[-1].function.name == "Basket.__repr__"


def test_a_change_counts_only_if_it_breaks_nothing(tmp_path):
    suite = Suite(library.with_bug(tmp_path))

    def score(line):
        (tmp_path / library.SOURCE).write_text(library.CODE.replace(library.RIGHT, line))
        return suite.check()

    assert score("return 5").value == 0
    broken = score("return 4")
    assert (broken.value, "test_without_a_discount" in broken.feedback) == (0, True)
    assert score("raise SystemExit").value == 0
    assert score(library.RIGHT).value == 1


def test_the_docs_example_repairs_a_folder(tmp_path, monkeypatch):
    [source] = manual.code("agent.md", "Repair a repository")
    example = {}
    exec(source, example)
    with quiz.serving(monkeypatch, lambda body: library.total(library.RIGHT)):
        monkeypatch.setenv("OPTIMIZE_MODEL", "openai/mender")  # A process keeps one client for each name.
        assert example["repair"](library.with_bug(tmp_path)).value == 1
    assert (tmp_path / library.SOURCE).read_text() == library.CODE


def test_a_folder_without_tests_is_refused(tmp_path):
    with pytest.raises(UsageError, match="No tests were found"):
        Suite(tmp_path)


def test_a_bug_that_hangs_does_not_lengthen_the_limit_on_a_test(tmp_path, monkeypatch):
    monkeypatch.setattr("optimizer.repair.suite.time", SimpleNamespace(monotonic=iter([0, 1.25]).__next__))
    monkeypatch.setattr("optimizer.repair.suite._SHORTEST_LIMIT", 0.1)
    (tmp_path / "test_it.py").write_text("def test_it():\n    while True: pass\n")
    assert "still running after 0.25 s" in Suite(tmp_path, each=1).check().feedback


def test_a_new_line_begins_with_the_word_of_the_old_one(tmp_path):
    suite = Suite(library.write(tmp_path, library.CODE.replace("return low", "return high")))
    assert suite.suspect_lines[0].form.start == "return"
