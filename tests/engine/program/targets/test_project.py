import pytest

from optimizer import Access, UsageError
from optimizer.engine.program.targets import read_program

MARKED = 'from optimizer import optimize\nsystem = optimize("s")\n'


@pytest.fixture
def project(tmp_path):
    def write(files, program="evals/e.py", **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return read_program(tmp_path / program, **options)

    return write


@pytest.mark.parametrize(
    ("sign", "folder", "regular"),
    [
        ({"pyproject.toml": ""}, "src", True),
        ({"setup.py": ""}, ".", True),
        ({".git/HEAD": ""}, "src", False),
        ({"pyproject.toml": "[tool.setuptools.packages.find]\nwhere = ['lib']"}, "lib", True),
        ({"pyproject.toml": "[tool.poetry]\npackages = [{include = 'app', from = 'py'}]"}, "py", False),
        ({"pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['code']"}, "code", True),
        ({"setup.py": "setup(package_dir={'': 'lib'})"}, "lib", True),
    ],
)
def test_targets_are_found_in_the_projects_modules(project, tmp_path, sign, folder, regular):
    files = {
        "evals/e.py": "from app.agent import answer\nimport openai",
        f"{folder}/app/agent.py": "from . import prompts",
        f"{folder}/app/prompts.py": MARKED,
    }
    source = project(sign | files | ({f"{folder}/app/__init__.py": ""} if regular else {}))
    file = f"{folder}/app/prompts.py".removeprefix("./")
    assert (source.root, source.entry, source.import_roots) == (tmp_path, "evals/e.py", ("evals", folder))
    assert [(target.name, target.file) for target in source.targets] == [("app.prompts.system", f"../{file}")]
    assert source.patch({"app.prompts.system": "t"}) == {file: MARKED.replace('"s"', '"t"').encode()}
    assert (source.imports, source.packages) == ({"openai"}, (file.rpartition("/")[0],))


def test_a_program_in_a_project_keeps_its_names_and_a_stored_run_its_files(project, tmp_path):
    files = {"pyproject.toml": "", "evals/e.py": MARKED + "import near, far", "evals/near.py": MARKED}
    source = project(files | {"near.py": "", "src/far.py": MARKED})
    assert [target.name for target in source.targets] == ["system", "near.system", "far.system"]
    assert [target.file for target in source.targets] == ["e.py", "near.py", "../src/far.py"]
    assert read_program(source.program, source.root, source.import_roots).files == source.files
    released = read_program(source.program, tmp_path / "evals", (".",))
    assert list(released.files) == ["e.py", "near.py"]


def test_a_workspace_member_that_is_installed_in_place_is_found(project, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", ["", str(tmp_path / "libs/one/src")])
    source = project({"pyproject.toml": "", "evals/e.py": "import one", "libs/one/src/one.py": MARKED})
    assert source.baseline == {"one.system": "s"}


def test_the_projects_files_hide_neither_a_library_nor_the_standard_one(project):
    files = {
        "evals/e.py": "import json, openai, src.openai",
        "json.py": MARKED,
        "src/openai.py": "import openai",
    }
    source = project(files | {"pyproject.toml": ""})
    assert (list(source.files), source.imports) == (["evals/e.py", "src/openai.py"], {"openai"})


def test_the_home_is_no_project_and_root_overrides(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = {".git/HEAD": "", "work/evals/e.py": "import app", "work/app.py": MARKED}
    assert project(files, "work/evals/e.py").root == tmp_path / "work/evals"
    assert project({}, "work/evals/e.py", root=tmp_path / "work").baseline == {"app.system": "s"}
    with pytest.raises(UsageError, match=r"--root .* does not hold"):
        project({}, "work/app.py", root=tmp_path / "work/evals")
    with pytest.raises(UsageError, match="no such folder"):
        project({}, "work/app.py", root="absent")


def test_a_program_named_as_the_package_is_told_so(project):
    files = {"pyproject.toml": "", "evals/app.py": "from app.agent import x", "src/app/agent.py": ""}
    with pytest.raises(UsageError, match=r"package src/app.*eval_app\.py"):
        project(files, "evals/app.py")


def test_the_surroundings_are_read_without_running(program):
    assert program('access = Access(project=True, env_file="../.env")').access == Access(
        project=True, env_file="../.env"
    )
    with pytest.raises(UsageError, match=r"line 2: project= .*project=True"):
        program('access = Access(project="yes")')
    with pytest.raises(UsageError, match="one literal path"):
        program('access = Access(env_file=[".env"])')
