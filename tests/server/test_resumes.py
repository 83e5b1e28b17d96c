"""No resume, and no cancel of one, leaves a job worse off."""

from contextlib import closing
from urllib.parse import urlencode

import pytest

from optimizer import api
from optimizer.engine.journal.agent_events import Capped
from optimizer.engine.journal.home import Home
from optimizer.engine.models import Models
from optimizer_server import admission
from optimizer_server.endings import Ending
from optimizer_server.jobs import Jobs
from optimizer_server.queue import Queue
from optimizer_server.schemas import Resumption, Submission
from optimizer_server.settings import Settings
from tests.engine.reports import journals
from tests.rig import BETTER, submission, until

AGENT = """
from optimizer import interrupt, llm

def main(task):
    interrupt("ask", "Go?")
    return llm("hi", model="openai/scripted")
"""


@pytest.fixture
def idle(monkeypatch):
    """A service that takes jobs, and neither reads nor runs them."""
    monkeypatch.setattr(admission, "check_upload", lambda *_: None)
    with Models() as models, closing(Jobs(Settings(), Home(), models)) as jobs:
        yield jobs
        jobs.dispatcher.drain(0)
        jobs.dispatcher.run()


def submitted(jobs, **options):
    return jobs.submit(Submission.model_validate(submission(**options)), None).id


def post(server, id, verb, **options):
    return server.request("POST", f"/v1/jobs/{id}/{verb}", {"options": options} if options else None)


def cancelled_agent(server, **options):
    job = server.ended(server.submit(submission(AGENT, kind="agent", **options)))
    post(server, job["id"], "cancel")
    return job["id"], f"interrupts/{job['interrupts'][0]['id']}"


def approved(server, id, request):
    assert server.ended(id)["status"] == "paused"
    server.request("POST", f"/v1/jobs/{id}/{request}", {"approve": True})
    return server.ended(id)


def fail_as_an_earlier_release_did(home, id, **caps):
    with closing(Queue(None, Home(home), limit=0)) as queue, queue._changing(id) as (_, ticket):
        ticket.options = {name: value for name, value in ticket.options.items() if name != "resumed"} | caps
        ticket.status, ticket.error = "failed", "--max-cost needs the price of openai/scripted"


def test_a_cap_that_fails_only_at_a_call_is_undone_and_the_answer_is_kept(server):
    id, request = cancelled_agent(server, provider="openai")
    assert post(server, id, "resume", max_cost=5).status == 200
    stopped = approved(server, id, request)
    assert stopped["status"] == "stopped" and "needs the price" in stopped["error"]
    post(server, id, "resume")
    assert server.ended(id)["status"] == "finished"


def test_an_agent_that_an_earlier_release_lost_to_a_cap_goes_on_and_takes_one_with_a_price(server):
    id, request = cancelled_agent(server)
    with Home(server.home).open(id) as journal:
        journal.append(Capped(5, None))
    fail_as_an_earlier_release_did(server.home, id, max_cost=5)
    assert post(server, id, "resume", max_cost=5).status == 422
    assert post(server, id, "resume").status == 200
    assert server.ended(id)["status"] == "paused"
    post(server, id, "cancel")
    assert post(server, id, "resume", max_cost=5, price="1,2").status == 200
    assert approved(server, id, request)["status"] == "finished"
    assert server.request("GET", f"/v1/jobs/{id}/result").json["usage"]["cost"] > 0


@pytest.mark.parametrize(("own", "kept"), [({}, None), ({"max_cost": 5.0}, 5)])
def test_before_its_run_began_a_job_loses_an_earlier_releases_cap_but_never_its_own(idle, own, kept):
    id = submitted(idle, **own)
    fail_as_an_earlier_release_did(idle.home.path, id, max_cost=5.0, max_rollouts=50)
    assert idle.resume(id, Resumption()).all_options.get("max_cost") == kept


def test_a_longer_search_that_is_cancelled_in_the_queue_leaves_the_job_finished(idle):
    id = submitted(idle)
    with journals.finished(idle.home, id):
        idle.queue.settle(idle.queue.take("server", 60), Ending("finished"))
    idle.resume(id, Resumption.model_validate({"options": {"max_rollouts": 500}}))
    cancelled = idle.cancel(id)
    assert (cancelled.status, cancelled.resumed) == ("finished", {})


def test_a_verdict_outlives_every_longer_search_that_does_not_finish(server, model, slow_program):
    def found():
        status = server.ended(id)["status"]
        result = server.request("GET", f"/v1/jobs/{id}/result").json
        assert (result["verdict"], result["gain"]["mean"]) == ("improved", 1)
        assert BETTER in server.request("GET", f"/v1/jobs/{id}/diff").text
        return status, result["continued"]

    model.gate.set()
    id = server.submit(submission(slow_program, max_rollouts=40))
    assert found() == ("finished", False)
    for hopeless in ({"max_cost": 5}, {"max_time": 1}, {"max_rollouts": 39}):
        assert post(server, id, "resume", **{"max_rollouts": 80} | hopeless).status == 422
    post(
        server,
        id,
        "resume",
        max_rollouts=80,
        reflection_model="openai/dear",
        price="scripted=1,1",
        max_cost=9,
    )
    assert found() == ("finished", False) and "openai/dear" in server.job(id)["error"]

    model.gate.clear()
    model.held.clear()
    form = urlencode({"max_rollouts": 80})
    assert [server.request("POST", f"/jobs/{id}/resume", form).status for _ in range(2)] == [303, 303]
    until(lambda: model.held)
    assert [server.request("POST", f"/jobs/{id}/cancel").status for _ in range(2)] == [303, 303]
    assert found() == ("cancelled", True)
    assert api.apply(id, home=server.home)
