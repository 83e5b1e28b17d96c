import ast
import json

import pytest

from optimizer import UsageError
from optimizer.bugs import plant
from optimizer.engine.bugs.mutations import mutations
from optimizer.engine.bugs.planting import _is_fair
from optimizer.repair.definitions import find
from optimizer.repair.suite import failures
from optimizer.sandbox import run_pytest
from tests import quiz
from tests.repair import library


def changes(body):
    text = f"def f(a, b):\n    {body}\n"
    return {
        (mutation.kind, mutation.applied(text).partition("\n")[2].strip())
        for mutation in mutations(find(text, "f"))
    }


@pytest.mark.parametrize(
    ("body", "kind", "changed"),
    [
        ("return 'é' * a + b  # a + b", "operator", "return 'é' * a - b  # a + b"),
        ("return (a  # one + two\n  + b)", "operator", "return (a  # one + two\n  - b)"),
        ("return 0 < a <= b", "bound", "return 0 < a < b"),
        ("return a[1:]", "bound", "return a[2:]"),
        ("return a is not None", "condition", "return a is None"),
        ("return b if a else 0", "condition", "return b if not a else 0"),
        ("return divmod(a, b)", "arguments", "return divmod(b, a)"),
        ("a.sort()  # First.\n    return a", "statement", "return a"),
    ],
)
def test_a_change_touches_nothing_around_it(body, kind, changed):
    assert (kind, changed) in changes(body)


def test_docstrings_annotations_and_nested_functions_are_left_alone():
    assert changes('"""1 + 2"""\n    def g(): return 1 + 2\n    c: int | None') == set()


def test_each_task_is_the_repository_with_one_bug_that_its_tests_catch(tmp_path):
    repository = library.write(tmp_path / "shop")
    before = library.contents(repository)
    done = quiz.cli("bugs", repository, "--count", 3, "--out", tmp_path / "out", "--json")
    bugs = json.loads(done.stdout)["bugs"]

    assert library.contents(repository) == before
    assert sorted(bug["function"] for bug in bugs[:2]) == ["Basket.total", "clamp"]
    for bug in bugs:
        folder = tmp_path / "out" / bug["id"]
        files = library.contents(folder / "files")
        assert before.keys() - files.keys() == {".env", ".git/HEAD", "big.log"}
        assert [name for name in files if files[name] != before[name]] == [library.SOURCE]
        assert ast.dump(ast.parse(files[library.SOURCE])) != ast.dump(ast.parse(library.CODE))
        failing = [test.id for test in failures(run_pytest(folder / "files"))]
        assert (folder / "input.txt").read_text().splitlines()[1:] == failing != []

    again = plant(repository, tmp_path / "again", 3)
    assert [(bug.line, bug.after) for bug in again] == [(bug["line"], bug["after"]) for bug in bugs]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (library.CODE.replace(library.RIGHT, library.WRONG), "must pass before(.|\n)*test_with_a_discount"),
        (f"import absent\n{library.CODE}", "No module named 'absent'"),
    ],
)
def test_a_suite_that_does_not_pass_gets_its_reason(tmp_path, code, reason):
    with pytest.raises(UsageError, match=reason):
        plant(library.write(tmp_path / "shop", code), tmp_path / "out", 1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("repository", "out", "count", "reason"),
    [
        ("absent", "out", 1, "is not a folder"),
        ("shop", "out", 0, "at least 1"),
        ("shop", "shop/out", 1, "lies inside"),
        ("shop/src", "shop", 1, "not an empty folder"),
        ("shop/src", "out", 1, "No tests were found"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, repository, out, count, reason):
    library.write(tmp_path / "shop")
    with pytest.raises(UsageError, match=reason):
        plant(tmp_path / repository, tmp_path / out, count)


def test_a_hang_is_no_fair_bug_even_when_its_message_is_wrapped(tmp_path):
    waiting = "try:\n        raise socket.gaierror\n    except OSError:\n        time.sleep(60)"
    (tmp_path / "test_wait.py").write_text(f"import socket, time\ndef test_it():\n    {waiting}\n")
    run = run_pytest(tmp_path, each=0.2)
    assert run.tests[0].message.startswith("needs the network: still running")
    assert not _is_fair(run)
