import base64
import json
import os
import subprocess

import pytest

from optimizer import api
from tests import manual
from tests.rig import BETTER, PROGRAM, TOKEN, submission, until


def events(response):
    blocks = filter(None, response.text.split("\n\n"))
    return [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]


def test_the_curl_example_in_the_docs_gives_a_patch_that_git_applies(server, tmp_path):
    program, _, commands = (text for _, text in manual.blocks("team.md", "Submit a job"))
    (tmp_path / "shout.py").write_text(program)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    commands = commands.replace("http://127.0.0.1:8000", server.url)
    env = os.environ | {"OPTIMIZE_API_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
    ran = subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert (tmp_path / "shout.py").read_text() == program.replace('"Repeat the word."', f'"{BETTER}"')


def test_a_job_gives_the_same_result_as_the_command(server, finished, scripted, tmp_path, monkeypatch):
    for name, value in (scripted.env | {"OPTIMIZE_TRACKING": "off"}).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "shout.py").write_text(PROGRAM)
    local = api.run(tmp_path / "shout.py")
    remote = server.request("GET", f"/v1/jobs/{finished['id']}/result").json
    assert (remote["run_id"], remote["status"], remote["verdict"]) == (finished["id"], "finished", "improved")
    assert remote["winner"] == vars(local.winner)
    assert remote["gain"] == vars(local.gain)
    assert remote["usage"]["rollouts"] == local.usage.rollouts
    assert finished["progress"]["rollouts"] == local.usage.rollouts
    assert finished["progress"]["best_score"] == 1


def test_events_resume_after_the_last_id_and_end_with_the_job(server, finished):
    path = f"/v1/jobs/{finished['id']}/events"
    whole = events(server.request("GET", path))
    assert [whole[0]["event"], whole[-1]["event"]] == ["started", "end"]
    assert json.loads(whole[-1]["data"]) == finished
    assert events(server.request("GET", path, headers={"Last-Event-ID": whole[4]["id"]})) == whole[5:]


def test_the_report_is_served_without_an_origin(server, finished):
    response = server.request("GET", f"/v1/jobs/{finished['id']}/report")
    assert "capitals" in response.text
    assert response.headers["content-type"].startswith("text/html")
    assert response.headers["content-security-policy"].startswith("sandbox")


def test_a_patch_has_the_paths_of_the_upload_and_tasks_may_be_binary(server):
    table = base64.b64encode("word,answer\npêche,PÊCHE\n".encode("utf-16")).decode()
    body = {
        "files": {"src/shout.py": PROGRAM},
        "binary_files": {"data/words.csv": table},
        "program": "src/shout.py",
        "options": {"tasks": "data/words.csv", "input_column": "word", "expected_column": "answer"},
    }
    job = server.ended(server.submit(body))
    assert job["status"] == "finished", job
    assert "+++ b/src/shout.py" in server.request("GET", f"/v1/jobs/{job['id']}/diff").text


def test_an_idempotency_key_gives_the_same_job_again(server):
    body, key = submission("def main(task): pass", kind="agent"), {"Idempotency-Key": "once"}
    first, second = (server.request("POST", "/v1/jobs", body, key) for _ in range(2))
    assert (first.status, second.status) == (202, 202)
    assert first.json["id"] == second.json["id"]
    assert server.request("POST", "/v1/jobs", submission(), key).status == 409


def test_pages_cover_every_job_once(server, finished):
    for _ in range(2):
        server.submit(submission("def main(task): pass", kind="agent"))
    everything, paged, query = server.request("GET", "/v1/jobs").json["jobs"], [], ""
    while True:
        page = server.request("GET", f"/v1/jobs?limit=2{query}").json
        paged += page["jobs"]
        if page["next_cursor"] is None:
            break
        query = f"&cursor={page['next_cursor']}"
    assert [each["id"] for each in paged] == [each["id"] for each in everything]
    assert {each["status"] for each in server.request("GET", "/v1/jobs?status=finished").json["jobs"]} == {
        "finished"
    }


def test_cancel_keeps_what_was_found_and_resume_finishes(server, model, slow_program):
    id = server.submit(submission(slow_program))
    until(lambda: model.held)
    assert server.request("GET", f"/v1/jobs/{id}/result").status == 409
    assert server.request("POST", f"/v1/jobs/{id}/resume").status == 409
    assert server.request("POST", f"/v1/jobs/{id}/cancel").status == 200
    assert server.ended(id)["status"] == "cancelled"
    kept = server.request("GET", f"/v1/jobs/{id}/result").json
    assert (kept["status"], kept["baseline"]["score"]) == ("cancelled", 0)
    assert kept["usage"]["rollouts"] > 0
    assert api.show(id, home=server.home).status == "cancelled"
    assert server.request("POST", f"/v1/jobs/{id}/resume", {"options": {"max_rollouts": 2}}).status == 422
    model.gate.set()
    assert server.request("POST", f"/v1/jobs/{id}/resume").status == 200
    assert server.ended(id)["status"] == "finished"
    assert server.request("GET", f"/v1/jobs/{id}/result").json["winner"]["values"] == {"system": BETTER}


def test_cancel_ends_a_program_that_never_finishes_importing(server):
    id = server.submit(submission(f"import time\ntime.sleep(1000)\n{PROGRAM}"))
    until(lambda: (server.home / "jobs" / id / "files").exists())
    server.request("POST", f"/v1/jobs/{id}/cancel")
    assert server.ended(id)["status"] == "cancelled"


@pytest.mark.parametrize("verb", ["cancel", "resume"])
def test_a_finished_job_is_left_alone(server, finished, verb):
    assert server.request("POST", f"/v1/jobs/{finished['id']}/{verb}").status == 409
    assert server.job(finished["id"]) == finished


def test_a_program_that_cannot_be_imported_fails_its_job_with_the_cause(server):
    job = server.ended(server.submit(submission(f"{PROGRAM}\nimport no_such_library\n")))
    assert job["status"] == "failed"
    assert "no_such_library" in job["error"]
    assert str(server.home) not in job["error"]
    assert server.request("GET", f"/v1/jobs/{job['id']}/result").status == 409
