"""Homes as months of use leave them: damaged, read-only, or above the current folder."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from optimizer import api
from optimizer.engine.cli.stored import runs_command
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import Damaged
from tests.engine.reports import journals


def sql(statement):
    def damage(file):
        with closing(sqlite3.connect(file)) as db:
            db.executescript(statement)

    return damage


DAMAGE = {
    "empty": lambda file: file.write_bytes(b""),
    "missing": lambda file: file.unlink(),
    "not a database": lambda file: file.write_bytes(b"text " * 2000),
    "cut short": lambda file: os.truncate(file, 9000),
    "no events": sql("DELETE FROM events"),
    "no table": sql("DROP TABLE events"),
    "no pieces": sql("DELETE FROM pieces"),
    "half an event": sql("UPDATE events SET data = substr(data, 1, 20)"),
    "another shape": sql("UPDATE events SET data = '[]'"),
    "not text": sql("UPDATE events SET data = CAST(x'ff' AS TEXT)"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_journal_is_named_with_its_mend_and_hides_no_other_run(damage, capsys):
    for run_id in ("good", "bad"):
        journals.finished(Home(), run_id, goal="Be brief. " * 40).close()
    file = Home().folder("bad") / "journal.db"
    damage(file)
    before = file.exists() and file.read_bytes()
    with pytest.raises(Damaged, match="optimize rm bad"):
        api.show("bad")
    runs_command(json=True)
    printed = capsys.readouterr()
    assert [run["run_id"] for run in json.loads(printed.out)["runs"]] == ["good"]
    assert "optimize rm bad" in printed.err
    assert before == (file.exists() and file.read_bytes())


READER = """
import os
from optimizer import UsageError, api
from optimizer.engine.cli.stored import runs_command
from optimizer.engine.journal.home import Home, claim

assert not os.access(Home().path, os.W_OK)
runs_command()
for run_id in ("closed", "killed"):
    print(run_id, api.show(run_id).verdict, "Use one word." in api.report(run_id))
try:
    with claim(Home().open("closed")):
        pass
except UsageError as error:
    print(error)
"""


def test_a_read_only_home_is_read_whole_and_a_change_is_explained():
    home = Home()
    journals.finished(home, "closed").close()
    unmerged = journals.finished(home, "killed")  # Its last events are still in the write-ahead log.
    subprocess.run(["chmod", "-R", "a-w", home.path], check=True)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    ran = subprocess.run([*as_a_user, sys.executable, "-c", READER], capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", home.path], check=True)
    unmerged.close()
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.count("finished") == 2
    for said in ("closed improved True", "killed improved True", "which is read-only"):
        assert said in ran.stdout


def test_the_home_is_found_above_but_not_outside_the_project_or_in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OPTIMIZE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (".optimize", "loose", "app/.optimize", "app/src/deep", "app/other/.git", "app/other/src"):
        (tmp_path / folder).mkdir(parents=True)

    def found(folder):
        monkeypatch.chdir(tmp_path / folder)
        return str(Home().path.parent.relative_to(tmp_path))

    assert [found(folder) for folder in ("app", "app/src/deep", "app/other/src", "loose", ".")] == [
        "app",
        "app",
        "app/other/src",
        "loose",
        ".",
    ]


def untracked(repository):
    listed = subprocess.check_output(
        ["git", "ls-files", "-o", "--exclude-standard"], cwd=repository, text=True
    )
    return listed.splitlines()


@pytest.mark.parametrize("name", [".optimize", "results/mine"])
def test_git_ignores_a_new_home_and_one_from_before(tmp_path, name):
    home = Home(tmp_path / name)
    journals.finished(home).close()
    (home.path / "mlflow.db").touch()
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert untracked(tmp_path) == []
    (home.path / ".gitignore").unlink()
    api.show("first", home=home.path)
    assert untracked(tmp_path) == []


@pytest.mark.parametrize("name", [".", "my [evals]"])
def test_a_home_that_the_user_works_in_keeps_their_files_in_sight_and_unchanged(tmp_path, name):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    home = Home(tmp_path / name)
    for file in (".gitignore", "app.py", "runs/curve.csv", "jobs/nightly.py"):
        (home.path / file).parent.mkdir(parents=True, exist_ok=True)
        (home.path / file).write_text("mine")
    theirs = untracked(tmp_path)
    for run_id in ("one", "two"):
        journals.finished(home, run_id).close()
    (home.path / "mlflow.db").touch()
    assert (untracked(tmp_path), len(theirs)) == (theirs, 4)
    assert (home.path / ".gitignore").read_text() == "mine"
