import shutil
from dataclasses import replace

import pytest

from optimizer import Task, UsageError
from optimizer.engine.program.tasks import digest, identity
from tests.engine.program.tasks.reading import load_tasks, settle


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_each_subfolder_is_a_task_and_answers_stay_out_of_its_files(tmp_path):
    files = {
        "bug10/a.py": "bare",
        "bug2/files/a.py": "a",
        "bug2/hidden/test_a.py": "t",
        "bug2/task.json": '{"input": "Fix it.", "split": "test", "level": 2}',
        "bug3/src/a.py": "loose",
        "bug3/hidden/test_a.py": "t",
        "bug3/input.md": "Mend it.\n",
        "bug3/expected.txt": "007\n",
        ".git/config": "",
        "README.md": "",
    }
    assert load_tasks(write(tmp_path, files)) == [
        Task(
            "Fix it.",
            id="bug2",
            files=tmp_path / "bug2/files",
            hidden=tmp_path / "bug2/hidden",
            split="test",
            metadata={"level": 2},
        ),
        Task("Mend it.", "007", id="bug3", files={"src/a.py": "loose"}, hidden=tmp_path / "bug3/hidden"),
        Task(id="bug10", files=tmp_path / "bug10"),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.py": ""}, "no task folders"),
        ({"files/a.py": "", "hidden/t.py": ""}, "no task folders"),
        ({"a/input.txt": "x", "a/task.json": '{"input": "y"}'}, "input is given twice"),
        ({"a/task.json": "[]"}, "task.json, line 1: .* one object"),
    ],
)
def test_doubtful_folders_are_refused(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        load_tasks(write(tmp_path, files))


def test_folders_are_relative_to_the_file_that_names_them(tmp_path):
    write(tmp_path, {"data/demo/a.py": "", "data/t.csv": "files\ndemo\n"})
    assert load_tasks(tmp_path / "data/t.csv")[0].files == tmp_path / "data/demo"


def test_settling_gives_unique_ids_and_changes_nothing_the_second_time(tmp_path):
    tasks = settle([Task("a"), Task("b", id="task-1"), Task("a", id=0), Task(files=".")], tmp_path)
    assert [task.id for task in tasks] == ["task-1b", "task-1", "0", "task-4"]
    assert settle(tasks, tmp_path / "elsewhere") == tasks


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("text", "is a str"),
        (Task({1, 2}), "input holds a set"),
        (Task(files={"../a": ""}), "leaves the task's folder"),
        (Task(hidden={"/a": ""}), "leaves the task's folder"),
        (Task(files={"a": "", "a/b": ""}), "both a file and a folder"),
        (Task(files={"a": b""}), "dict of file name to text"),
        (Task(files="demo", hidden="demo/tests"), "hidden lies inside files"),
    ],
)
def test_a_programs_bad_task_is_named(tmp_path, task, message):
    (tmp_path / "demo/tests").mkdir(parents=True)
    with pytest.raises(UsageError, match=f"item 2.*{message}"):
        settle([Task(), task], tmp_path)


def test_the_digest_follows_contents_and_not_location(tmp_path):
    tasks = load_tasks(write(tmp_path / "one", {"a/files/x.py": "1", "a/hidden/t.py": "2"}))
    first = digest(tasks)
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    write(tmp_path / "two", {"a/files/__pycache__/x.pyc": ""})
    assert digest(load_tasks(tmp_path / "two")) == first
    assert digest([replace(tasks[0], expected="new")]) != first
    write(tmp_path / "one", {"a/hidden/t.py": "3"})
    assert digest(tasks) != first


def test_duplicates_share_an_identity(tmp_path):
    write(tmp_path, {"demo/a.py": "1"})
    assert identity(Task("Where  is it?", "a", id="1")) == identity(Task(" where is IT?\n", "b", id="2"))
    assert identity(Task(files=tmp_path / "demo")) == identity(Task(files={"a.py": "1"}))
    assert identity(Task(files={"a.py": "2"})) != identity(Task(files={"a.py": "1"}))
    assert identity(Task(metadata={"n": 1})) != identity(Task(metadata={"n": 2}))
    assert len({identity(task) for task in settle([Task(), Task()], tmp_path)}) == 1


def test_a_jobs_tasks_cannot_leave_its_folder(tmp_path, monkeypatch):
    write(
        tmp_path,
        {"out/t.csv": "input\na", "job/t.csv": "files\n../out", "job/set/a/x.py": "", "job/ok/a/x.py": ""},
    )
    job = tmp_path / "job"
    (job / "link").symlink_to(tmp_path / "out")
    (job / "set/a/input.txt").symlink_to(tmp_path / "out/t.csv")
    monkeypatch.setenv("OPTIMIZE_WITHIN", str(job))
    for path in ("../out/t.csv", "../absent.csv", "link/t.csv", "t.csv", "set"):
        with pytest.raises(UsageError, match="outside the job's files"):
            load_tasks(job / path)
    for task in (Task(files=".."), Task(hidden=tmp_path / "absent"), Task(files="link")):
        with pytest.raises(UsageError, match="outside the job's files"):
            settle([task], job)
    assert load_tasks(job / "ok")[0].files == job / "ok/a"
