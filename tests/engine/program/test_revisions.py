"""What a project looks like at a git revision, once it has what it needs of the working tree."""

import runpy
from dataclasses import replace

import pytest

from optimizer import UsageError
from optimizer.engine.program.revisions.base import at_revision
from optimizer.engine.program.targets import read_program
from optimizer.sandbox.python import Python
from tests.repositories import commit, files_of, git, write

MARKED = "from optimizer import Access, File, optimize\ndef main(task): ...\n"


@pytest.fixture
def top(tmp_path):
    (tmp_path / "top").mkdir()
    return tmp_path / "top"


def base(program, ref="HEAD", path=()):
    python = replace(Python.running(), path=tuple(map(str, path)))
    return at_revision(read_program(program, python_of=lambda root: python), ref)


def test_the_metric_and_what_only_it_needs_are_new_and_the_rest_is_old(top):
    program = """\
import functools
prompt = "{0}"
calls = []
weights = {{}}
weights["tone"] = "{0}"
def tidy(): return "{0}"
@functools.cache
def grade(): return "{0}"
def main(task):
    calls.append(prompt)
    return tidy()
def metric(task, rollout): return calls, weights["tone"], grade(), tidy()
if __name__ == "__main__":
    print(grade())
"""
    commit(top, {"p.py": program.format("old")})
    write(top, {"p.py": program.format("new")})
    with base(top / "p.py") as old:
        module = runpy.run_path(old.program)
    assert module["main"](None) == "old"
    assert module["metric"](None, None) == (["old"], "new", "new", "old")
    assert b'@functools.cache\ndef grade(): return "new"' in old.files["p.py"]
    assert "uses tidy" in old.revision.notices[1] and not old.root.exists()


def test_the_metrics_modules_and_rubric_are_new_and_the_applications_are_old(top):
    program = """\
import app, scoring
def main(task): return app.run("python -m tool")
def metric(task, rollout): return scoring.grade(open("rubric.md"), open("prompt.md"), app.Reply)
"""
    files = {
        "app.py": "open('prompt.md')",
        "scoring.py": "import tool",
        "tool.py": "",
        "rubric.md": "",
        "prompt.md": "",
    }
    commit(top, files | {"p.py": program})
    write(top, {name: f"{text} # new" for name, text in files.items()})
    with base(top / "p.py") as old:
        assert {name for name in files if "new" in (old.root / name).read_text()} == {
            "scoring.py",
            "rubric.md",
        }


def test_a_file_that_the_metric_marks_is_new_and_a_prompt_that_it_reads_is_old(top):
    metric = (
        "rubric = optimize(File('rubric.md'))\ndef metric(task, rollout): return rubric, open('./a.md')\n"
    )
    commit(top, {"p.py": f"{MARKED}optimize(File('a.md'))\n{metric}", "a.md": "Old.", "rubric.md": "Old."})
    write(top, {"a.md": "New.", "rubric.md": "New."})
    with base(top / "p.py") as old:
        assert (old.files["a.md"], old.files["rubric.md"]) == (b"Old.", b"New.")


def test_a_metric_in_the_applications_own_module_is_new_too(top):
    library = "def main(task): return '{0}'\ndef metric(task, rollout): return '{0}'\n"
    commit(top, {"p.py": "from lib import main, metric\n", "lib.py": library.format("old")})
    write(top, {"lib.py": library.format("new")})
    with base(top / "p.py") as old:
        module = runpy.run_path(old.root / "lib.py")
    assert (module["main"](None), module["metric"](None, None)) == ("old", "new")


def test_a_new_program_runs_on_the_old_prompts_and_borrows_those_that_are_new(top):
    commit(top, {"a.md": "Old."})
    program = MARKED + "optimize(File('../a.md'))\noptimize(File('../b.md'))\n"
    write(top, {"evals/p.py": program, "a.md": "New.", "b.md": "Added."})
    with base(top / "evals/p.py") as old:
        assert [target.value for target in old.targets] == ["Old.", "Added."]
    assert "HEAD has no evals/p.py, b.md" in old.revision.notices[0]


def test_a_renamed_program_is_compared_with_its_former_self(top):
    commit(top, {"before.py": MARKED + "prompt = optimize('Old.')\n"})
    (top / "before.py").unlink()
    commit(top, {"after.py": MARKED + "prompt = optimize('New.')\n"})
    with base(top / "after.py", "HEAD^") as old:
        assert old.baseline == {"prompt": "Old."}


@pytest.mark.parametrize("project", [True, False])
def test_what_no_commit_holds_comes_from_the_working_tree(top, project):
    access = f"access = Access(folders=['data', 'index', '../outside'], env_file='.env', project={project})\n"
    lent = {".env": "A=1", "data/shop.db": "rows", "index/deep/vectors": "1 2", "../outside/notes": "far"}
    commit(
        top, {"p.py": MARKED + access, ".gitignore": ".env\n*.db\nindex\n.venv\n", "data/faq": "old", **lent}
    )
    write(top, {"data/faq": "new", "data/added": "new", ".venv/pyvenv.cfg": ""})
    with base(top / "p.py") as old:
        assert {name: (old.root / name).read_text() for name in lent} == lent
        assert (old.root / "data/faq").read_text() == "old"
        assert not (old.root / "data/added").exists() and not (old.root / ".venv").exists()
    assert {name: (top / name).read_text() for name in lent} == lent


def test_an_editable_install_and_a_submodule_are_those_of_the_revision(top, tmp_path):
    commit(tmp_path / "prompts", {"a.md": "Old."})
    commit(top, {"p.py": MARKED + "import lib\noptimize(File('prompts/a.md'))\n", "members/lib.py": "# old"})
    git(top, "submodule", "add", tmp_path / "prompts", "prompts")
    commit(top)
    commit(top / "prompts", {"a.md": "New."})
    write(top, {"members/lib.py": "# new"})
    with base(top / "p.py", path=[top / "members"]) as old:
        assert (old.files["members/lib.py"], old.files["prompts/a.md"]) == (b"# old", b"Old.")


def test_a_changed_library_that_both_sides_would_share_is_refused(top):
    files = {"app/pyproject.toml": "", "app/p.py": MARKED + "import shared\n", "libs/shared/__init__.py": ""}
    commit(top, files | {"libs/shared/prompt.md": "Old.", "docs/shared/page.md": ""})
    write(top, {"docs/shared/page.md": "New."})
    with base(top / "app/p.py") as old:
        assert old.imports >= {"shared"}
    write(top, {"libs/shared/prompt.md": "New."})
    with pytest.raises(UsageError, match=r"prompt\.md has changed.*--root"), base(top / "app/p.py"):
        pass


def test_a_hooks_variables_and_a_link_lead_no_write_into_the_checkout(top, monkeypatch):
    program = MARKED + "def metric(task, rollout): return open('linked/rubric.md')\n"
    (top / "linked").symlink_to(top / "real")
    commit(top, {"p.py": program, "real/rubric.md": "Old."})
    (top / "linked").unlink()
    write(top, {"linked/rubric.md": "New."})
    before = files_of(top)
    monkeypatch.setenv("GIT_DIR", str(top / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(top / ".git/index"))
    with base(top / "p.py"):
        assert files_of(top) == before


def test_each_way_of_having_no_revision_names_its_mend(top, tmp_path, monkeypatch):
    def refused(folder, ref, message):
        with pytest.raises(UsageError, match=message), base(folder / "p.py", ref):
            pass

    write(top, {"p.py": "def main(:"})
    write(tmp_path / "plain", {"p.py": MARKED})
    refused(tmp_path / "plain", "HEAD", "needs .* to be in a git repository")
    commit(top)
    commit(top, {"p.py": MARKED})
    refused(top, "HEAD^", r"^At HEAD\^: p\.py, line 1")
    refused(top, "--output=x", "no revision '--output=x'.*git fetch")
    git(tmp_path, "clone", "--depth=1", top.as_uri(), "shallow")
    refused(tmp_path / "shallow", "HEAD^", "shallow clone.*fetch-depth: 2")
    monkeypatch.setenv("PATH", "")
    refused(top, "HEAD", "needs git")
