"""One secret, followed through everything that a run stores, sends and shows."""

import base64
import json
from urllib.parse import quote

from optimizer import api
from optimizer.testing import call
from tests import quiz, rig

SECRET = "shop/9fQ2+xLm77Kd0pZr"
SPELLINGS = (SECRET, quote(SECRET, safe=""), base64.b64encode(SECRET.encode()).decode()[:-4])
PROGRAM = '''\
import base64, os, sys
from urllib.parse import quote
from optimizer import Access, Score, Task, interrupt, llm, optimize

system = optimize("Look it up.")
access = Access(env=["SHOP_KEY", "REGION"])
tasks = [Task("stock"), Task("crash")]

def look_up():
    """Ask the shop."""
    return f"401 for key {os.environ['SHOP_KEY']} in {os.environ['REGION']}"

def main(task):
    key = os.environ["SHOP_KEY"]
    print("Basic", base64.b64encode(key.encode()).decode())
    print("using", key, file=sys.stderr)
    said = llm(task.input, system=system, tools=[look_up])
    if task.input == "crash":
        raise OSError(f"HTTP 401 for /stock?api_key={quote(key, safe='')}")
    if task.input == "ask":
        interrupt("send", f"Send {said}")
    return [said, key in said]

def metric(task, rollout):
    return Score(0.5 * (os.environ["SHOP_KEY"] in rollout.output[0]), f"It said {rollout.output}.")
'''
SAID = "401 for key [secret:SHOP_KEY] in eu-north"


def model(body):
    last = body["messages"][-1]
    if quiz.is_reflection(body):
        return "<new_value>Look it up, with care.</new_value>"
    return last["content"] if last["role"] == "tool" else call("look_up")


def leaks(text):
    return [spelling for spelling in SPELLINGS if spelling in text]


def assert_contained(home, requests):
    for path in home.rglob("*"):
        assert not (path.is_file() and leaks(path.read_text("latin-1"))), path
    reflections = json.dumps([body for body in requests if quiz.is_reflection(body)])
    assert "api_key=[secret:SHOP_KEY/1]" in reflections and not leaks(reflections)
    assert SECRET in json.dumps([body for body in requests if not quiz.is_reflection(body)])


def test_a_secret_from_env_file_reaches_no_store_and_no_reflector(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text(f"SHOP_KEY={SECRET}\nREGION=eu-north\n")
    program = tmp_path / "shop.py"
    program.write_text(PROGRAM.replace('env=["SHOP_KEY", "REGION"]', 'env_file=".env"'))
    with quiz.serving(monkeypatch, model) as scripted:
        monkeypatch.delenv("OPTIMIZE_TRACKING")
        ran = quiz.cli("run", program, "--run-id", "shop", "--max-rollouts", 30)
        api.sync("shop")
    assert api.show("shop").baseline.score == 0.25 and not leaks(ran.stdout + ran.stderr)
    assert (tmp_path / ".optimize/mlflow.db").exists()
    assert_contained(tmp_path / ".optimize", scripted.requests)


def test_a_granted_secret_reaches_no_response_of_the_service_and_an_agent_still_resumes(
    tmp_path, monkeypatch
):
    granted = {"SHOP_KEY": SECRET, "REGION": "eu-north"}
    flags = ("--allow-env", "SHOP_KEY", "--allow-env", "REGION")
    with (
        quiz.serving(monkeypatch, model) as scripted,
        rig.Server(tmp_path / "home", granted, *flags) as server,
    ):
        search = server.submit(rig.submission(PROGRAM, max_rollouts=30))
        agent = server.submit(rig.submission(PROGRAM, kind="agent", input="ask"))
        failed = server.submit(rig.submission(PROGRAM, kind="agent", input="crash"))
        (request,) = server.ended(agent)["interrupts"]
        assert request["message"] == f"Send {SAID}"
        server.request("POST", f"/v1/jobs/{agent}/interrupts/{request['id']}", {"approve": True})
        ends = [server.ended(job)["status"] for job in (search, agent, failed)]
        assert ends == ["finished", "finished", "failed"]
        assert server.request("GET", f"/v1/jobs/{agent}/result").json["output"] == [SAID, True]
        routes = ("/v1/jobs/{}", "/v1/jobs/{}/events", "/v1/jobs/{}/result", "/v1/jobs/{}/report", "/jobs/{}")
        for path in [route.format(job) for route in routes for job in (search, agent, failed)]:
            assert not leaks(server.request("GET", path).text), path
    assert_contained(tmp_path / "home", scripted.requests)


def test_a_job_is_never_run_by_an_environment_that_it_uploads(server):
    body = rig.submission(kind="evaluation")
    body["files"][".venv/bin/python"] = "#!/bin/sh\nexit 1\n"
    assert server.ended(server.submit(body))["status"] == "finished"
    refusal = server.request("POST", "/v1/jobs", rig.submission(python=".venv"))
    assert (refusal.status, "python" in refusal.text) == (422, True)
