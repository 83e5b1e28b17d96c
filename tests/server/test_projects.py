"""Jobs for a program that is part of a project, with its prompts in files."""

import socket
import subprocess

import pytest

from optimizer import api
from optimizer.core.errors import UsageError
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.program.targets import read_program
from optimizer_server.client import run_remote
from optimizer_server.packing import pack
from tests.rig import BETTER, Server, submission
from tests.server.test_client import write

pytestmark = pytest.mark.usefixtures("token")

EVAL = """\
from optimizer import Access, File, optimize
from shouter.agent import answer

optimize(File("../config/prompts.yaml", key="system"), name="system")
access = Access(project=True)
tasks = "words.csv"

def main(task):
    return answer(task.input)

def metric(task, rollout):
    return rollout.output == task.expected
"""
AGENT = """\
from pathlib import Path
from optimizer import llm

def answer(word):
    assert Path("data/catalog.txt").read_text() == "pear" and not Path("evals/words.csv").exists()
    system = Path("config/prompts.yaml").read_text().partition("system: ")[2].strip()
    return llm(word, system=system)
"""
FILES = {
    "pyproject.toml": '[tool.setuptools.packages.find]\nwhere = ["lib"]\n',
    "lib/shouter/__init__.py": "",
    "lib/shouter/agent.py": AGENT,
    "config/prompts.yaml": "# Ours.\nsystem: Repeat the word.\n",
    "data/catalog.txt": "pear",
    "evals/shout.py": EVAL,
    "evals/words.csv": "input,expected\npear,PEAR\n",
    ".gitignore": "*.log\n",
}


@pytest.fixture
def program(tmp_path):
    write(tmp_path / "project", FILES | {".env": "KEY=secret", ".env.local": "KEY=secret", "a.log": "secret"})
    return tmp_path / "project/evals/shout.py"


def packed(program, **options):
    return pack(read_program(program), Options(**options), Home(), print)


def test_a_project_is_optimized_on_the_server_and_its_file_is_patched_here(server, program, monkeypatch):
    root = program.parents[1]
    monkeypatch.chdir(root)
    result = run_remote(program, Options(), server.url, home=Home(), show=lambda _: None)
    assert result.verdict == "improved"
    uploaded = server.home / "jobs" / result.run_id / "files"
    assert {file.relative_to(uploaded).as_posix() for file in uploaded.rglob("*.*")} == set(FILES)
    patch = server.request("GET", f"/v1/jobs/{result.run_id}/diff").text
    assert patch == api.diff(result.run_id)
    subprocess.run(["git", "apply", "--check"], input=patch, text=True, check=True)
    assert api.apply(result.run_id) == [root / "config/prompts.yaml"]
    assert (root / "config/prompts.yaml").read_text() == f"# Ours.\nsystem: {BETTER}\n"


def test_tasks_from_outside_the_project_do_not_widen_it(program, tmp_path):
    write(tmp_path, {"other/t.csv": "input,expected,files\nfig,FIG,case\n", "other/case/a.txt": ""})
    body = packed(program, tasks=str(tmp_path / "other/t.csv"))
    assert (body["program"], body["options"]) == ("evals/shout.py", {"tasks": ".tasks/t.csv"})
    assert body["files"].keys() - FILES.keys() == {".tasks/t.csv", ".tasks/case/a.txt"}


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("project=True", 'env_file="../.env"', "never sent.*--allow-env"),
        ('"words.csv"', '"mlflow:production"', "cannot read MLflow"),
        ('"words.csv"', '"../../words.csv"', "outside its project.*--root"),
    ],
)
def test_what_a_job_cannot_have_is_refused_before_any_upload(program, tmp_path, old, new, told):
    write(tmp_path, {"words.csv": FILES["evals/words.csv"]})
    program.write_text(EVAL.replace(old, new))
    with pytest.raises(UsageError, match=told):
        packed(program)


LOOKING = """\
import os, socket
from optimizer import Access
access = Access(project=True, hosts=["127.0.0.1:{granted}"])

def reaches(port):
    try:
        socket.create_connection(("127.0.0.1", port), 5).close()
    except OSError:
        return False
    return True

def main(task):
    files = [os.path.relpath(os.path.join(top, name)) for top, _, names in os.walk(".") for name in names]
    return sorted(name for name in files if "pycache" not in name), reaches({granted}), reaches({other})
"""


def test_a_job_has_only_its_upload_as_its_project_and_only_the_allowed_port(tmp_path, scripted):
    write(tmp_path, {"pyproject.toml": "", "diary.txt": "", ".gitignore": "*.txt\n", "src/mine.py": ""})
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    with socket.create_server(("127.0.0.1", 0)) as granted, socket.create_server(("127.0.0.1", 0)) as other:
        ports = {"granted": granted.getsockname()[1], "other": other.getsockname()[1]}
        with Server(
            tmp_path / "home", scripted.env, "--allow-host", f"127.0.0.1:{ports['granted']}"
        ) as server:
            body = submission(LOOKING.format(**ports), kind="agent")
            body["files"] |= {"data/own.txt": "", ".env": "KEY=secret"}
            job = server.ended(server.submit(body))
            assert job["status"] == "finished", job
            output = server.request("GET", f"/v1/jobs/{job['id']}/result").json["output"]
            above = server.ended(server.submit(submission("import mine\ndef main(task): pass", kind="agent")))
            declaring_other = submission(LOOKING.format(granted=ports["other"], other=0), kind="agent")
            assert server.request("POST", "/v1/jobs", declaring_other).status == 403
    assert output == [["data/own.txt"], True, False]
    assert "No module named 'mine'" in above["error"]
