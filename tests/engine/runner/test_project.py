"""An application that imports nothing of ours, with an eval file beside it."""

import os
import sqlite3
from contextlib import closing, contextmanager

import pytest

from optimizer import Task, UsageError
from optimizer.engine.program.targets import read_program
from optimizer.engine.runner import Runner, project

EVAL = """\
import os, sqlite3, subprocess, sys
from pathlib import Path
from optimizer import Access, File, Task, optimize
from optimizer.sandbox import run_command
from shop import agent
from company.billing import rates

optimize(File("../prompts/system.md"), name="system")
optimize(File("../src/shop/agent.py", key="ROUTER"), name="router")
optimize(File("../src/company/billing/rates.py", key="NOTE"), name="note")
optimize(File("repo/AGENTS.md"), name="agents")
access = Access({access})
tasks = "tickets.jsonl"

def main(task):
    return eval(task.input, globals() | {{"task": task}})

def metric(task, rollout):
    return 1

def tree():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc")

def shell(line):
    return subprocess.check_output(line, shell=True, text=True)
"""
AGENT = """\
import os, sqlite3
from pathlib import Path

ROUTER = "Route."
ROOT = Path(__file__).parents[2]

def settings():
    from pydantic_settings import BaseSettings, SettingsConfigDict

    class Settings(BaseSettings):
        model_config = SettingsConfigDict(env_file=".env", env_prefix="SHOP_", extra="ignore")
        name: str

    return Settings().name

def dotenv():
    from dotenv import load_dotenv

    load_dotenv()
    return os.getenv("SHOP_NAME", "nameless")

def order(path):
    database = sqlite3.connect(path)
    database.execute("PRAGMA journal_mode=WAL")
    database.execute("INSERT INTO orders VALUES (2)")
    database.commit()
    return database.execute("SELECT count(*) FROM orders").fetchone()[0]
"""
PROVIDERS_KEY = "a-providers-key-1234"
FILES = {
    "pyproject.toml": "[project]\nname = 'shop'\n",
    ".gitignore": "build/\n*.log\nmodels/\n",
    ".env": f"SHOP_NAME=Corner\nOPENAI_API_KEY={PROVIDERS_KEY}\nSHOP_LLM=Bearer {PROVIDERS_KEY}\n"
    "OPENAI_BASE_URL=http://127.0.0.1:1/v1\nOPTIMIZE_MODEL=openai/other\nOPTIMIZE_GATEWAY_URL=nowhere\n",
    ".env.production": "SHOP_NAME=secret",
    "src/shop/.env.example": "SHOP_NAME=",
    ".git/config": "",
    ".optimize/runs/old/journal": "secret",
    "build/big.bin": "ignored",
    "debug.log": "ignored",
    "models/weights": "ignored, but declared",
    "prompts/system.md": "Be kind.\n",
    "src/shop/__init__.py": "",
    "src/shop/agent.py": AGENT,
    "src/shop/greeting.txt": "Hello.",
    "src/company/billing/rates.py": 'NOTE = "Rates."\n',
    "evals/tickets.jsonl": '{"input": "a", "expected": "secret", "files": "repo", "hidden": "checks"}\n',
    "evals/repo/AGENTS.md": "Work hard.\n",
    "evals/checks/test_it.py": "secret",
}
CANDIDATE = {"system": "Be brief.\n", "router": "Choose.", "note": "Prices.", "agents": "Test first.\n"}
PROJECT = "access = Access(project=True)"
ENV_FILE = 'access = Access(env_file="../.env")'


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Stale copies: as packages on the path, and behind a finder such as an editable install brings."""
    site = tmp_path_factory.mktemp("site")
    finder = """\
import importlib.machinery, os, sys
class Finder:
    def find_spec(self, name, path, target=None):
        if name == "shop":
            return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(__file__)])
sys.meta_path.insert(0, Finder())
import shop.agent
"""
    stale = {
        "sitecustomize.py": finder,
        "shop/__init__.py": "",
        "shop/agent.py": 'ROUTER = "Installed."',
        "company/__init__.py": "",
        "company/billing/rates.py": 'NOTE = "Installed."',
    }
    for name, text in stale.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    return site


@pytest.fixture(scope="module")
def application(bench_for):
    @contextmanager
    def application(access, **options):
        program = EVAL.format(access=access)
        with bench_for(program, FILES, entry="evals/support.py", secret=[".optimize"], **options) as rig:
            with closing(sqlite3.connect(rig.root / "shop.db")) as database:
                database.executescript("CREATE TABLE orders (id); INSERT INTO orders VALUES (1);")
            rig.runner.inspect()
            yield rig

    return application


@pytest.fixture(scope="module")
def bare(application, installed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(installed))
        with application("") as rig:
            patch.undo()
            yield rig


@pytest.fixture(scope="module")
def declared(application):
    with application('project=True, env_file="../.env", folders=["../models"]') as rig:
        yield rig


@pytest.fixture(params=["bare", "declared"])
def either(request):
    return request.getfixturevalue(request.param)


def test_a_rollout_imports_the_candidates_copy_and_never_an_installed_one(either):
    code = "[agent.ROUTER, rates.NOTE]"
    assert either.output(code) == ["Route.", "Rates."]
    assert either.output(code, CANDIDATE) == ["Choose.", "Prices."]


def test_a_subprocess_imports_the_candidate_too(declared):
    code = """shell('cd /; python -c "import shop.agent as it; print(it.ROUTER)"')"""
    assert declared.output(code, CANDIDATE) == "Choose.\n"


@pytest.mark.parametrize(
    "code",
    [
        "(agent.ROOT / 'prompts/system.md').read_text()",
        "open(os.path.dirname(__file__) + '/../prompts/system.md').read()",
        "open('ROOT/prompts/system.md').read()",
        "os.read(os.open('ROOT/prompts/system.md', os.O_RDONLY), 99).decode()",
        "shell(f'cat {agent.ROOT}/prompts/system.md')",
    ],
)
def test_however_a_file_target_is_opened_it_has_the_candidates_text(either, code):
    assert either.output(code.replace("'ROOT", f"'{either.root}"), CANDIDATE) == "Be brief.\n"
    assert (either.root / "prompts/system.md").read_text() == "Be kind.\n"


def test_a_file_target_in_a_tasks_folder_has_the_candidates_text(either):
    code = "(task.dir / 'AGENTS.md').read_text()"
    assert either.output(code, CANDIDATE, files=either.root / "evals/repo") == "Test first.\n"
    assert either.output(code, files=either.root / "evals/repo") == "Work hard.\n"


def test_a_packages_data_needs_no_declaration(bare):
    code = "__import__('importlib.resources').resources.files('shop').joinpath('greeting.txt').read_text()"
    assert bare.output(code) == "Hello."


def test_the_projects_copy_has_no_secret_no_task_and_nothing_ignored(declared):
    assert declared.output("tree()") == [
        ".gitignore",
        "evals/repo/AGENTS.md",  # A File target. The rest of that task's folder would be gone.
        "models/weights",
        "prompts/system.md",
        "pyproject.toml",
        "shop.db",
        "src/company/billing/rates.py",
        "src/shop/__init__.py",
        "src/shop/agent.py",
        "src/shop/greeting.txt",
    ]


@pytest.mark.parametrize(
    "name",
    [
        ".env",
        ".env.production",
        ".git/config",
        ".optimize/runs/old/journal",
        "evals/support.py",
        "evals/tickets.jsonl",
        "evals/checks/test_it.py",
    ],
)
def test_what_the_copy_leaves_out_cannot_be_read_where_it_lies(declared, name):
    assert "Permission denied" in declared.output(f"shell('cat {declared.root / name} 2>&1 || true')")


def test_each_rollout_writes_to_a_copy_of_its_own(declared):
    assert [declared.output("agent.order('shop.db')") for _ in range(2)] == [2, 2]
    assert declared.output("agent.order(agent.ROOT / 'shop.db')") == 2
    with closing(sqlite3.connect(declared.root / "shop.db")) as database:
        assert database.execute("SELECT count(*) FROM orders").fetchone() == (1,)


def test_a_tasks_files_lie_beside_the_projects_copy(declared):
    code = "[os.listdir(task.dir), os.path.exists('shop.db')]"
    assert declared.output(code, files={"a.txt": ""}) == [["a.txt"], True]


def test_a_project_beyond_the_limit_is_refused_with_its_largest_part(tmp_path, monkeypatch):
    (tmp_path / "p.py").write_text("from optimizer import Access\naccess = Access(project=True)")
    (tmp_path / "dumps").mkdir()
    with open(tmp_path / "dumps/sparse", "wb") as file:
        file.truncate(project.MOST_BYTES + 1)
    with Runner(read_program(tmp_path / "p.py")) as runner:
        with pytest.raises(UsageError, match=r'more than 200 MB, most of all in "dumps".*\.gitignore'):
            runner.inspect()
        monkeypatch.setattr(project, "MOST_FILES", 1)
        with pytest.raises(UsageError, match="more than 1 files"):
            runner.inspect()


def test_the_env_files_variables_reach_the_program(declared):
    pytest.importorskip("pydantic_settings")
    assert declared.output("[agent.settings(), agent.dotenv()]") == ["Corner", "Corner"]
    assert declared.runner.notices == ()
    assert (
        declared.output(f"__import__('dotenv').load_dotenv('{declared.root}/.env', override=True)") is False
    )


def test_the_env_file_configures_neither_the_engine_nor_the_gateway(declared, scripted):
    env, answer = declared.output("[dict(os.environ), __import__('optimizer').llm('hi')]")
    assert (answer, scripted.requests[-1]["model"]) == ("hi", "scripted")
    assert env["OPENAI_BASE_URL"] == env["OPTIMIZE_GATEWAY_URL"] and "OPTIMIZE_MODEL" not in env
    assert "SHOP_NAME" not in os.environ


def test_a_providers_key_in_the_env_file_stays_out_under_any_name(declared):
    env = declared.output("dict(os.environ)")
    assert PROVIDERS_KEY not in str(env) and env["SHOP_LLM"] == env["OPTIMIZE_GATEWAY_TOKEN"]


def test_model_written_code_gets_nothing_of_the_env_file(declared):
    said = declared.output(f"run_command('env; cat .env {declared.root}/.env', task.dir).output")
    assert "PATH=" in said and "SHOP_" not in said


@pytest.mark.parametrize(
    ("code", "mend"),
    [
        ("open('prompts/system.md')", PROJECT),
        ("os.listdir('prompts')", PROJECT),
        ("agent.order('shop.db')", PROJECT),
        ("agent.order(agent.ROOT / 'shop.db')", PROJECT),
        ("agent.order('ROOT/shop.db')", PROJECT),
        ("agent.settings()", ENV_FILE),
        ("os.environ['SHOP_NAME']", ENV_FILE),
        ("open(agent.ROOT / '.env')", ENV_FILE),
        ("open(agent.ROOT / 'models/weights')", 'access = Access(folders=["../models"])'),
    ],
)
def test_a_failure_names_the_declaration_that_mends_it(bare, code, mend):
    if "settings" in code:
        pytest.importorskip("pydantic_settings")
    outcome = bare.run(Task(code.replace("'ROOT", f"'{bare.root}")))
    assert outcome.fault == "denied" and mend in outcome.feedback, outcome.feedback


def test_an_ignored_file_is_named_as_such(declared):
    feedback = declared.run(Task("open('build/big.bin')")).feedback
    assert "ignore files" in feedback and 'Access(folders=["../build"])' in feedback


@pytest.mark.parametrize("code", ["open('nowhere.txt')", "sqlite3.connect(':memory:').execute('FROM')"])
def test_a_bug_of_the_programs_own_is_given_no_declaration(either, code):
    outcome = either.run(Task(code))
    assert outcome.fault == "program" and "Access" not in outcome.feedback


def test_a_hidden_env_file_gets_a_notice(bare):
    assert bare.output("agent.dotenv()") == "nameless"
    (notice,) = bare.runner.notices
    assert "SHOP_NAME" in notice and ENV_FILE in notice and "Corner" not in notice


def test_without_a_sandbox_the_candidate_is_read_all_the_same(application):
    with application("", sandbox=False) as rig:
        code = f"[agent.ROUTER, open('{rig.root}/prompts/system.md').read(), agent.dotenv()]"
        assert rig.output(code, CANDIDATE) == ["Choose.", "Be brief.\n", "Corner"]
