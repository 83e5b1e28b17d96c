"""Each kind of write to a user's file is failed halfway, by a limit on the size of files."""

import os
import resource
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from optimizer import OptimizerError, ToolError, approve, best_of, handle
from optimizer.core.files import write_file, write_files
from optimizer.engine.bugs import planting
from optimizer.engine.cli.project import init_command
from optimizer.engine.program.targets.shipping import apply
from optimizer.repair import functions, on_copy
from optimizer.tools import edit, write, write_function

LIMIT = 1000
SHORT = "def f():\n    return 1\n"
LONG = SHORT + "# More.\n" * LIMIT
NEW = "def f():\n    return 2\n"


@contextmanager
def full_disk(limit=LIMIT):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # Or an import meanwhile leaves half a .pyc.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "a.py").write_text(SHORT)
    (folder / "b.py").write_text(LONG)
    return folder


def by_draft(folder):
    def work(copy):
        for name in ("a.py", "b.py"):
            functions(copy, name)[0].replace(NEW)

    return on_copy(folder, work).apply


def by_apply(folder):
    (folder / "a.md").write_text("Old.")
    (folder / "b.md").write_text("Old.")
    marks = [f'{name} = optimize(File("{name}.md"), name="{name}")' for name in "ab"]
    (folder / "program.py").write_text("\n".join(["from optimizer import File, optimize", *marks]))
    return lambda: apply(folder / "program.py", {"a": "Old.", "b": "Old."}, {"a": "New.", "b": "N" * 2000})


WRITES = {
    "write": lambda folder: lambda: write("b.py", NEW + LONG, dir=folder),
    "edit": lambda folder: lambda: edit("b.py", "return 1", "return 2", dir=folder),
    "write_function": lambda folder: lambda: write_function("b.py", "f", NEW, dir=folder),
    "replace": lambda folder: lambda: functions(folder, "b.py")[0].replace(NEW),
    "draft": by_draft,
    "apply": by_apply,
    "init": lambda folder: lambda: init_command(folder),
}


@pytest.mark.parametrize("kind", WRITES)
def test_a_write_that_fails_halfway_leaves_every_file_as_it_was(folder, kind):
    act = WRITES[kind](folder)
    before = contents(folder)
    with pytest.raises((OSError, ToolError, OptimizerError), match="too large"), handle(approve), full_disk():
        act()
    assert contents(folder) == before
    with handle(approve):
        act()
    assert contents(folder) != before


def test_a_restore_that_fails_halfway_loses_nothing(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    disk = full_disk()

    def attempt():
        for name in ("a.py", "b.py", "c.py"):
            (folder / name).write_text(NEW)
        disk.__enter__()

    with pytest.raises(OptimizerError, match="cannot restore") as raised:
        try:
            best_of(2, attempt, lambda: 1 / 0, dir=folder)
        finally:
            disk.__exit__(None, None, None)
    assert contents(folder) == {"a.py": NEW, "b.py": NEW, "c.py": NEW}
    kept = Path(str(raised.value).rpartition(" are in ")[2].removesuffix("."))
    assert contents(kept) == {"a.py": SHORT, "b.py": LONG}


def test_the_answers_to_planted_bugs_outlive_a_failed_write(tmp_path, monkeypatch):
    repository, out = tmp_path / "repository", tmp_path / "bugs"
    repository.mkdir()
    (repository / "sums.py").write_text("def f(a):\n    return a + 1\n")
    (repository / "test_sums.py").write_text("from sums import f\ndef test_f(): assert f(3) == 4\n")
    written = []

    def write_answers_once(path, content):
        with full_disk(10 if written and path.name == planting.ANSWERS else 10**6):
            write_file(path, content)

    def on_bug(bug):
        written.append((out / planting.ANSWERS).read_text())

    monkeypatch.setattr(planting, "write_file", write_answers_once)
    with pytest.raises(OSError, match="too large"):
        planting.plant(repository, out, 2, on_bug=on_bug)
    assert [(out / planting.ANSWERS).read_text()] == written


def test_a_failed_rename_undoes_those_before_it(folder, monkeypatch):
    rename = os.replace

    def refuse_b(draft, path):
        if path.name == "b.py":
            raise PermissionError
        rename(draft, path)

    monkeypatch.setattr(os, "replace", refuse_b)
    with pytest.raises(PermissionError):
        write_files({folder / name: b"new" for name in ("a.py", "new.py", "b.py")})
    assert contents(folder) == {"a.py": SHORT, "b.py": LONG}


def test_a_file_keeps_its_mode_its_owner_and_the_links_to_it(folder):
    file, link = folder / "a.py", folder / "link.py"
    link.symlink_to("a.py")
    file.chmod(0o750)
    owner = (12345, 12345) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)
    write_file(link, b"new")
    assert link.is_symlink() and file.read_text() == "new"
    assert (file.stat().st_mode & 0o777, file.stat().st_uid, file.stat().st_gid) == (0o750, *owner)


def test_a_pipe_is_not_replaced(folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(OSError, match="Not an ordinary file"):
        write_file(folder / "pipe", b"new")
