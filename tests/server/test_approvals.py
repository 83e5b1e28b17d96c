from tests.rig import Server, submission, until

AGENT = """
from optimizer import Rejected, interrupt, llm, parallel

def ask(name):
    try:
        return interrupt("send", f"Send to {name}?", {"to": name})
    except Rejected as refusal:
        return f"no: {refusal.message}"

def main(task):
    return [llm(task.input, system="In capitals."), *parallel(lambda: ask("sales"), lambda: ask("legal"))]
"""


def answer(server, job, interrupt, **body):
    return server.request("POST", f"/v1/jobs/{job['id']}/interrupts/{interrupt['id']}", body)


def test_an_agent_waits_for_its_answers_across_a_restart(tmp_path, model):
    with Server(tmp_path, model.env) as server:
        job = server.ended(server.submit(submission(AGENT, input="approvals") | {"kind": "agent"}))
        first, second = job["interrupts"]
        assert job["status"] == "paused"
        assert (first["effect"], first["message"], first["data"]) == (
            "send",
            "Send to sales?",
            {"to": "sales"},
        )
        assert answer(server, job, {"id": "nothing"}, approve=True).status == 404
        assert server.request("POST", f"/v1/jobs/{job['id']}/resume").status == 409
        assert answer(server, job, first, approve=True, value={"at": 9}).status == 200
        server.kill()
        server.start()
        assert answer(server, job, first, approve=True, value={"at": 9}).status == 200
        assert answer(server, job, first, approve=False).status == 409
        assert server.ended(job["id"])["interrupts"] == [second]
        assert answer(server, job, second, approve=False, message="not yet").status == 200
        assert server.ended(job["id"])["status"] == "finished"
        result = server.request("GET", f"/v1/jobs/{job['id']}/result").json
    assert result["output"] == ["APPROVALS", {"at": 9}, "no: not yet"]
    assert sum(each["messages"][-1]["content"] == "approvals" for each in model.requests) == 1


def test_answers_sent_back_to_back_both_count(server):
    job = server.ended(server.submit(submission(AGENT, kind="agent", input="x")))
    for number, each in enumerate(job["interrupts"]):
        assert answer(server, job, each, approve=True, value=number).status == 200
    assert server.ended(job["id"])["status"] == "finished"
    assert server.request("GET", f"/v1/jobs/{job['id']}/result").json["output"] == ["X", 0, 1]


def test_a_cancelled_agent_takes_no_answer_until_it_is_resumed(server):
    job = server.ended(server.submit(submission(AGENT, kind="agent", input="x")))
    assert server.request("POST", f"/v1/jobs/{job['id']}/cancel").json["status"] == "cancelled"
    assert answer(server, job, job["interrupts"][0], approve=True).status == 404
    server.request("POST", f"/v1/jobs/{job['id']}/resume")
    assert server.ended(job["id"])["interrupts"] == job["interrupts"]


def test_a_running_agent_can_be_cancelled_and_effects_decided_in_advance(server, model):
    id = server.submit(submission(AGENT, kind="agent", input="hold", approve=["send"]))
    until(lambda: model.held)
    server.request("POST", f"/v1/jobs/{id}/cancel")
    assert server.ended(id)["status"] == "cancelled"
    model.gate.set()
    server.request("POST", f"/v1/jobs/{id}/resume")
    assert server.ended(id)["status"] == "finished"
