import os
import signal
import subprocess
import sys
import threading

import pytest

from optimizer import api
from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.program.targets import read_program
from optimizer_server.client import resume_remote, run_remote
from optimizer_server.packing import pack
from tests.rig import BETTER, PROGRAM, Server, free_port, until

pytestmark = pytest.mark.usefixtures("token")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def project(tmp_path):
    files = {
        "app/shout.py": PROGRAM.replace('[Task("pear", "PEAR")]', '"../data/tasks.csv"') + "import words\n",
        "app/words.py": "",
        "app/unrelated.txt": "",
        "data/tasks.csv": "input,expected,files\npear,PEAR,case\n",
        "data/case/kept.txt": "kept",
        "data/case/.env": "KEY=secret",
        "data/case/debug.log": "secret",
        "private.txt": "secret",
        ".gitignore": "*.log\n",
    }
    write(tmp_path / "project", files)
    (tmp_path / "project/data/case/link").symlink_to(tmp_path / "project/private.txt")
    return tmp_path / "project"


@pytest.mark.parametrize("repository", [False, True])
def test_only_what_the_run_needs_is_uploaded_and_never_a_private_or_ignored_file(project, repository):
    if repository:
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    notes = []
    body = pack(read_program(project / "app/shout.py"), Options(), Home(), notes.append)
    assert set(body["files"]) == {"app/shout.py", "app/words.py", "data/tasks.csv", "data/case/kept.txt"}
    assert notes == ["Not uploaded, being private or ignored: .env, debug.log, link"]


def test_an_ignored_task_file_is_an_error(project):
    (project / ".gitignore").write_text("*.csv\n")
    with pytest.raises(UsageError, match=r"tasks\.csv, which is private or ignored"):
        pack(read_program(project / "app/shout.py"), Options(), Home(), print)


def test_a_remote_run_shows_progress_and_can_be_applied(server, project):
    shown, program = [], project / "app/shout.py"
    result = run_remote(program, Options(run_id="mine"), server.url, home=Home(), show=shown.append)
    assert (result.run_id, result.verdict) == ("mine", "improved")
    assert sum(isinstance(each, RolledOut) for each in shown) == result.usage.rollouts
    assert api.show("mine") == result
    api.apply("mine")
    assert BETTER in program.read_text()


def test_ctrl_c_cancels_the_job_and_resume_goes_on_with_it(server, model, slow_program, tmp_path):
    write(tmp_path, {"shout.py": slow_program})
    command = [
        sys.executable,
        "-m",
        "optimizer",
        "run",
        "shout.py",
        "--server",
        server.url,
        "--run-id",
        "mine",
    ]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ, stderr=subprocess.PIPE, text=True) as client:
        until(lambda: (model.held and Home().has("mine")) or client.poll() is not None)
        client.send_signal(signal.SIGINT)
        assert client.wait() == 1, client.stderr.read()
    assert api.show("mine").status == "cancelled"
    model.gate.set()
    result = resume_remote("mine", {}, home=Home(), show=lambda _: None)
    job = server.request("GET", "/v1/jobs?limit=1").json["jobs"][0]["id"]
    assert (result.status, result.usage) == ("finished", api.show(job, home=server.home).usage)
    with Home().open("mine") as mirror, Home(server.home).open(job) as original:
        assert [each.event.tag for each in mirror.entries()] == [
            each.event.tag for each in original.entries()
        ]


def test_the_client_rides_out_a_restart(tmp_path, model, slow_program):
    write(tmp_path, {"shout.py": slow_program})
    with Server(tmp_path / "server", model.env) as server:

        def restart():
            until(lambda: model.held)
            server.kill()
            model.gate.set()
            server.start()

        (thread := threading.Thread(target=restart, daemon=True)).start()
        result = run_remote(tmp_path / "shout.py", Options(), server.url, home=Home(), show=lambda _: None)
        thread.join()
    assert (result.status, result.winner.values) == ("finished", {"system": BETTER})


def test_mistakes_are_explained_and_leave_no_run(server, project, monkeypatch):
    def refused(match, url=server.url, **options):
        with pytest.raises(UsageError, match=match):
            run_remote(project / "app/shout.py", Options(**options), url, home=Home(), show=lambda _: None)

    refused("must be a URL", "localhost:8000")
    refused("Cannot reach", f"http://127.0.0.1:{free_port()}")
    refused("--no-sandbox is for the server's operator", no_sandbox=True)
    refused("--allow-model", model="hf/some/repo")
    refused("does not buy one proposal", max_rollouts=1)
    monkeypatch.setenv("OPTIMIZE_API_TOKEN", "wrong")
    refused("refused OPTIMIZE_API_TOKEN")
    assert Home().run_ids() == []
