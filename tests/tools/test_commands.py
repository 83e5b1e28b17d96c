import shutil

import pytest

from optimizer.harness.calls.recorder import Unhandled
from optimizer.tools import run_tests, shell
from tests.paths import ROOT

PROGRAMS = ROOT / "programs"


@pytest.mark.parametrize(
    ("folder", "file", "old", "new"),
    [
        ("demo", "median.py", "ordered[middle]", "(ordered[middle] + ordered[~middle]) / 2"),
        ("other_bug", "leap.py", "== 0", "== 0 and (year % 100 != 0 or year % 400 == 0)"),
    ],
)
def test_the_examples_fail_until_they_are_fixed(tmp_path, folder, file, old, new):
    work = shutil.copytree(PROGRAMS / folder, tmp_path / "work")
    run = run_tests.partial(dir=work).preapprove()
    assert "FAILED" in run()
    (work / file).write_text((work / file).read_text().replace(old, new))
    assert run() == "All 3 tests passed."


def test_the_shell_works_in_its_folder_and_nowhere_else(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "secret").write_text("hunter2")
    run = shell.partial(dir=tmp_path / "work").preapprove()
    assert run("echo hi > a; cat a").strip() == "hi"
    said = run("echo x > ../escaped; cat ../secret")
    assert "hunter2" not in said and said.endswith("Exit status 1.")
    assert not (tmp_path / "escaped").exists()


def test_a_command_that_hangs_is_stopped(tmp_path):
    assert "Stopped after 0.3 s" in shell.preapprove()("sleep 600", dir=tmp_path, timeout=0.3)


def test_both_ask_first(tmp_path):
    with pytest.raises(Unhandled, match=r'"shell".*touch a'):
        shell("touch a", dir=tmp_path)
    with pytest.raises(Unhandled, match='"run_tests"'):
        run_tests(dir=tmp_path)
    assert not (tmp_path / "a").exists()
