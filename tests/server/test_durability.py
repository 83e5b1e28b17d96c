import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home
from tests.rig import Server, submission, until
from tests.server import kills


def statuses(server, id):
    with Home(server.home).open(id) as journal:
        return [each.status for each in journal.all(StatusChanged)]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("database", "jobs"), [("sqlite", 3), ("postgres", 6)])
def test_every_job_finishes_once_though_servers_are_killed(request, tmp_path, database, jobs):
    url = request.getfixturevalue("postgres") if database == "postgres" else None
    tally = kills.measure(tmp_path, jobs, url)
    assert (tally.stored, tally.finished_once) == (jobs, jobs)
    assert tally.resumed or url  # Of two servers, the one that is killed may have had no job.
    assert tally.repeated_calls <= tally.kills * kills.CONCURRENCY * kills.WORKERS


def test_a_server_is_bounded_drains_on_sigterm_and_takes_its_processes_with_it(tmp_path, model, slow_program):
    with Server(tmp_path, model.env, "--concurrency", "1", "--max-queued", "1", "--drain", "200") as server:
        running = server.submit(submission(slow_program))
        until(lambda: model.held)
        waiting = server.submit(submission(slow_program))
        full = server.request("POST", "/v1/jobs", submission())
        assert (full.status, full.headers["retry-after"]) == (429, "5")
        assert server.job(waiting)["status"] == "queued"
        assert server.request("POST", f"/v1/jobs/{waiting}/cancel").json["status"] == "cancelled"

        server.process.terminate()
        until(lambda: server.request("POST", "/v1/jobs", submission("")).status == 503)
        server.request("POST", f"/v1/jobs/{waiting}/resume")
        model.gate.set()
        server.process.communicate()
        assert server.process.returncode == 0
        assert statuses(server, running) == ["running", "finished"]
        assert not Home(tmp_path).has(waiting)

        model.gate.clear()
        model.held.clear()
        server.start()
        until(lambda: model.held)
        descendants = psutil.Process(server.process.pid).children(recursive=True)
        server.kill()
        until(lambda: all(map(is_gone, descendants)))

        model.held.clear()
        server.start()
        until(lambda: model.held)
        server.process.terminate()
        until(lambda: server.request("POST", "/v1/jobs", submission("")).status == 503)
        server.process.terminate()
        server.process.communicate()
        model.gate.set()
        server.start()
        assert server.ended(waiting)["status"] == "finished"
        assert statuses(server, waiting).count("finished") == 1


def test_a_frozen_servers_job_is_taken_over_but_never_run_twice(tmp_path, model, slow_program):
    with Server(tmp_path, model.env, "--lease", "2") as frozen:
        id = frozen.submit(submission(slow_program))
        until(lambda: model.held)
        with closing(sqlite3.connect(frozen.home / "jobs.db", timeout=30)) as database:
            database.execute("BEGIN EXCLUSIVE")  # So that it is not frozen in a transaction of its own.
            frozen.process.send_signal(signal.SIGSTOP)
            until(lambda: psutil.Process(frozen.process.pid).status() == psutil.STATUS_STOPPED)
        with Server(tmp_path, model.env) as other:
            until(lambda: other.log.read_text().count(f"{id}: queued") >= 2)
            model.gate.set()
            assert other.ended(id)["status"] == "finished"
            assert statuses(other, id) == ["running", "finished"]


def test_a_job_whose_process_is_killed_goes_on(server, model, slow_program):
    id = server.submit(submission(slow_program))
    until(lambda: model.held)
    lock = str(server.home / "jobs" / id / "lock")
    descendants = psutil.Process(server.process.pid).children(recursive=True)
    job = next(each for each in descendants if lock in (file.path for file in each.open_files()))
    fork_server = job.parent()
    job.kill()
    fork_server.kill()
    model.gate.set()
    assert server.ended(id)["status"] == "finished"
    assert statuses(server, id) == ["running", "running", "finished"]


def test_without_a_token_one_is_made_and_each_job_links_to_mlflow(tmp_path, model):
    environment = model.env | {"OPTIMIZE_API_TOKEN": "", "OPTIMIZE_TRACKING": "on"}
    with Server(tmp_path, environment, "--mlflow-url", "http://127.0.0.1:5001") as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert server.request("GET", "/v1/jobs", headers={"Authorization": "Bearer "}).status == 401
        server.token = server.process.stdout.readline().strip().removeprefix("OPTIMIZE_API_TOKEN=")
        id = server.submit(submission("def main(task): return 1", kind="agent"))
        job = until(lambda: (job := server.job(id))["mlflow_run_id"] and job)
        assert job["mlflow_url"].endswith(f"/runs/{job['mlflow_run_id']}")
        server.ended(id)


def test_a_port_in_use_is_explained(server):
    command = [sys.executable, "-m", "optimizer", "serve", "--port", str(server.port)]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 2
    assert "Choose another --host or --port" in " ".join(ran.stderr.split())
