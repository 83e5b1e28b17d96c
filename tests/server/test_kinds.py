"""Evaluations, comparisons, dry runs and searches for a saving, as jobs."""

import pytest

from optimizer import api
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer_server.client import dry_run_remote, run_remote
from tests.rig import BETTER, PROGRAM
from tests.server.test_client import write

pytestmark = pytest.mark.usefixtures("token")
GOOD = PROGRAM.replace('"Repeat the word."', repr(BETTER))


@pytest.fixture
def here(tmp_path):
    write(tmp_path, {"a.py": PROGRAM, "b.py": GOOD})
    return {"home": Home(), "show": lambda _: None}


def test_a_comparison(server, here, tmp_path):
    found = run_remote(
        tmp_path / "a.py",
        Options(run_id="mine", fail_if_worse=True),
        server.url,
        kind="comparison",
        against=tmp_path / "b.py",
        **here,
    )
    assert (found.verdict, found.a.score, found.b.score) == ("better", 0, 1)
    assert api.show("mine") == found and "B is better" in api.report("mine")
    job = f"/v1/jobs/{server.request('GET', '/v1/jobs?limit=1').json['jobs'][0]['id']}"
    result = server.request("GET", f"{job}/result").json
    assert (result["verdict"], result["b"]["program"]) == ("better", "b.py")
    assert result["gate"]["passed"] and "| B | `b.py` |" in server.request("GET", f"{job}/markdown").text
    assert "B is better" in server.request("GET", f"{job}/report").text
    assert str(server.home) not in server.request("GET", f"{job}/events").text
    assert (
        server.request("GET", f"{job}/diff").status == server.request("POST", f"{job}/resume").status == 409
    )


def test_an_evaluation(server, here, tmp_path):
    found = run_remote(tmp_path / "b.py", Options(repeats=2), server.url, kind="evaluation", **here)
    assert (found.status, found.score, len(found.tasks)) == ("finished", 1, 2)
    assert server.request("GET", f"/v1/jobs/{found.run_id}/result").json["score"] == 1
    assert "Score 100%" in server.request("GET", f"/jobs/{found.run_id}").text


def test_a_dry_run_stores_no_run(server, here, tmp_path):
    found = dry_run_remote(tmp_path / "a.py", Options(price="1,2", max_rollouts=50), server.url, **here)
    assert (found.plan.max_rollouts, found.sampled) == (50, 3) and found.cost > 0
    id = server.request("GET", "/v1/jobs?limit=1").json["jobs"][0]["id"]
    assert not Home(server.home).has(id) and not Home().run_ids()
    assert "What the run would take" in server.request("GET", f"/jobs/{id}").text
