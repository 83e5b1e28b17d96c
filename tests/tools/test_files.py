import os

import pytest

from optimizer import Rejected, ToolError, approve, handle, reject
from optimizer.tools import edit, list_files, read, search_files, write


@pytest.fixture
def folder(tmp_path):
    """A folder beside a secret, with links that lead to it. Every request is approved."""
    (tmp_path / "work-secret").mkdir()
    (tmp_path / "work-secret/key").write_text("hunter2")
    work = tmp_path / "work"
    (work / "src").mkdir(parents=True)
    (work / "src/a.py").write_text("one\ntwo\ntwo (too\n")
    (work / "file-link").symlink_to(tmp_path / "work-secret/key")
    (work / "folder-link").symlink_to(tmp_path / "work-secret")
    (work / "dangling").symlink_to(tmp_path / "work-secret/new")
    with handle(approve):
        yield work
    assert {each.name: each.read_text() for each in (tmp_path / "work-secret").iterdir()} == {
        "key": "hunter2"
    }


@pytest.mark.parametrize(
    "path",
    [
        "../work-secret/key",
        "src/../../work-secret/key",
        "{outside}/key",
        "file-link",
        "folder-link/key",
        "dangling",
    ],
)
def test_no_path_leaves_the_folder(folder, path):
    path = path.format(outside=f"{folder}-secret")
    for each, arguments in [
        (read, {}),
        (write, {"content": "x"}),
        (edit, {"old": "hunter2", "new": "x"}),
        (list_files, {}),
        (search_files, {"pattern": "."}),
    ]:
        with pytest.raises(ToolError, match="outside"):
            each.partial(dir=folder)(path=path, **arguments)


def test_listing_and_searching_do_not_follow_links_out(folder):
    assert list_files(dir=folder) == "src/a.py"
    assert search_files("hunter", dir=folder) == "No line matches."


def test_a_link_planted_while_the_request_waits_is_not_followed(folder):
    def swap(request):
        (folder / "src").rename(folder / "moved")
        (folder / "src").symlink_to(f"{folder}-secret")

    with handle(swap), pytest.raises(ToolError):
        write("src/key", "x", dir=folder)


def test_a_write_does_not_go_through_a_hard_link(folder):
    os.link(f"{folder}-secret/key", folder / "hard")
    write("hard", "x", dir=folder)
    assert (folder / "hard").read_text() == "x"


def test_paths_that_stay_inside_work(folder):
    (folder / "alias").symlink_to("src/a.py")
    assert read("alias", last_line=1, dir=folder) == "one\n"
    assert read(f"{folder}/src/../src/a.py", first_line=2, last_line=2, dir=folder) == "two\n"


def test_write_makes_folders_keeps_the_mode_and_says_when_nothing_changed(folder):
    assert write("bin/run", "é\r\n", dir=folder) == "Wrote bin/run."
    assert write("bin/run", "é\r\n", dir=folder).startswith("Nothing changed")
    (folder / "bin/run").chmod(0o755)
    edit("bin/run", "é\n", "a\nb\n", dir=folder)
    assert (folder / "bin/run").read_bytes() == b"a\r\nb\r\n"
    assert (folder / "bin/run").stat().st_mode & 0o777 == 0o755
    assert os.listdir(folder / "bin") == ["run"]


def test_read_only_files_are_kept(folder):
    with pytest.raises(ToolError, match="read-only"):
        write("src/a.py", "x", dir=folder, readonly=["*.py"])
    (folder / "src/a.py").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        edit("src/a.py", "one", "x", dir=folder)


@pytest.mark.parametrize(("old", "said"), [("three", "not in"), ("two", "2 times"), ("", "not in")])
def test_an_edit_must_match_once(folder, old, said):
    with pytest.raises(ToolError, match=said):
        edit("src/a.py", old, "x", dir=folder)


@pytest.mark.parametrize("path", ["src", ".", "", "a\0b", "x" * 300, "src/a.py/b", "\ud800"])
def test_a_path_that_is_no_file_is_the_models_mistake(folder, path):
    with pytest.raises(ToolError):
        read(path, dir=folder)
    with pytest.raises(ToolError):
        write(path, "x", dir=folder)


def test_what_cannot_be_read_is_explained(folder):
    (folder / "image").write_bytes(b"\x89PNG\0")
    os.mkfifo(folder / "pipe")
    for path, said in [("image", "not UTF-8"), ("pipe", "not a file"), ("a.py", "Files: image, src/a.py")]:
        with pytest.raises(ToolError, match=said):
            read(path, dir=folder)


def test_search_gives_file_and_line(folder):
    assert search_files("^t.o$", dir=folder) == "src/a.py:2: two"
    assert search_files("(too", glob="**/*.py", dir=folder) == "src/a.py:3: two (too"
    assert search_files("two", glob="*.md", dir=folder) == "No line matches."


def test_each_tool_asks_first_and_a_refusal_changes_nothing(folder):
    asked = []
    with handle(lambda request: asked.append((request.effect, request.data["path"])) or reject("No.")):
        for each, *arguments in [
            (read, "src/a.py"),
            (list_files, "src"),
            (search_files, "one"),
            (write, "b.py", "x"),
            (edit, "src/a.py", "one", "x"),
        ]:
            with pytest.raises(Rejected):
                each.partial(dir=folder).preapprove()(*arguments)
    assert asked == [
        ("read", "src/a.py"),
        ("read", "src"),
        ("read", "."),
        ("write", "b.py"),
        ("write", "src/a.py"),
    ]
    assert not (folder / "b.py").exists() and (folder / "src/a.py").read_text().startswith("one")
