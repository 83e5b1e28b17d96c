from optimizer.engine.cli.removal import rm_command
from optimizer.engine.journal.home import Home
from tests.rig import submission, until

QUIET = submission("def main(task): pass", kind="agent")


def traces_of(server, id):
    listed = [job["id"] for job in server.request("GET", "/v1/jobs?limit=1000").json["jobs"]]
    return [*server.home.glob(f"*/{id}"), *(name for name in listed if name == id)]


def test_a_job_is_deleted_with_its_run_but_not_while_it_runs(server, model, slow_program):
    id = server.submit(submission(slow_program))
    until(lambda: model.held)
    refusal = server.request("DELETE", f"/v1/jobs/{id}")
    assert (refusal.status, "Cancel it first" in refusal.text) == (409, True)
    server.request("POST", f"/v1/jobs/{id}/cancel")
    server.ended(id)
    assert len(traces_of(server, id)) == 3
    assert "MLflow has nothing of it" in server.request("DELETE", f"/v1/jobs/{id}").json["message"]
    assert traces_of(server, id) == []
    assert server.request("DELETE", f"/v1/jobs/{id}").status == 404


def test_a_damaged_job_says_so_hides_no_other_and_can_be_removed_by_the_command(server, monkeypatch):
    id = server.ended(server.submit(QUIET))["id"]
    for file in Home(server.home).folder(id).glob("journal.db*"):
        file.write_bytes(b"")
    assert "damaged" in server.job(id)["error"]
    assert [server.request("GET", page).status for page in ("/", f"/jobs/{id}")] == [200, 200]
    assert server.request("GET", f"/v1/jobs/{id}/events").status == 409
    monkeypatch.setenv("OPTIMIZE_HOME", str(server.home))
    assert rm_command([id]) == 0
    assert traces_of(server, id) == []


def test_a_body_that_waited_on_disk_arrives_whole(server):
    size = 2**19
    program = "def main(task): return len(__doc__)"
    id = server.ended(server.submit(submission(f'"{"x" * size}"\n{program}', kind="agent")))["id"]
    assert server.request("GET", f"/v1/jobs/{id}/result").json["output"] == size
