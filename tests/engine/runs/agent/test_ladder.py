import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from optimizer.testing import Reply, call
from tests import manual
from tests.paths import ROOT

RUNGS = [*sorted((ROOT / "programs" / "ladder").glob("*.py")), ROOT / "programs" / "median.py"]
BUGGY = (ROOT / "programs" / "demo" / "median.py").read_text()
FIXED = "from statistics import median\n"


def script(body):
    """Goes through a plan that suits the tools it is offered, then answers with all that they returned."""
    tools = {each["function"]["name"] for each in body.get("tools", ())}
    tests = [call("run_tests")] if "run_tests" in tools else []
    plans = {
        "greet": [call("greet", name="Ada")],
        "write": [
            *tests,
            call("read", path="median.py"),
            call("write", path="median.py", content=FIXED),
            *tests,
        ],
        "wikipedia": [call("wikipedia", query="Jensen's inequality")],
        "coder": [
            Reply(
                tool_calls=[*call("coder", job="Fix").tool_calls, *call("researcher", topic="J").tool_calls]
            )
        ],
    }
    plan = next((plans[name] for name in plans if name in tools), [])
    turn = sum(each["role"] == "assistant" for each in body["messages"])
    said = "\n".join(each["content"] for each in body["messages"] if each["role"] == "tool")
    if "limerick" in (last := body["messages"][-1]["content"]):
        return last
    return plan[turn] if turn < len(plan) else said or "I cannot see it."


@pytest.fixture
def server(model):
    return model(script)


@pytest.fixture
def climb(agent, server):
    def run(rung):
        agent.program = RUNGS[rung - 1]
        return agent.run()

    yield run
    assert (ROOT / "programs" / "demo" / "median.py").read_text() == BUGGY


def is_fixed(agent):
    return (agent.home.folder("r") / "work" / "median.py").read_text() == FIXED


def test_there_are_seven_short_rungs_and_the_page_runs_each():
    listed = re.findall(r"`optimize (?:exec|run) (.*?)`", manual.section("agent.md", "Step by step"))
    assert [ROOT / name for name in listed] == list(RUNGS)
    assert len(RUNGS) == 7
    assert all(len(rung.read_text().splitlines()) <= 40 for rung in RUNGS)


def test_1_a_bare_model_never_sees_the_file(climb, server):
    assert climb(1).output == "I cannot see it."
    assert "sorted" not in json.dumps(server.requests)


def test_2_tools_run_until_one_asks_and_nothing_answers(agent, server):
    ran = agent.command("exec", str(RUNGS[1]), "--run-id", "r")
    assert (ran.returncode, ran.stdout) == (3, "Hello, Ada!\n")
    assert all(each in ran.stderr for each in ('"read"', "median.py", "2_tools.py:16", "docs/agent.md"))
    assert agent.approve().interrupts[0].effect == "write"
    assert (agent.approve().status, is_fixed(agent)) == ("finished", True)


@pytest.mark.parametrize(("typed", "fixed"), [("y\ny\n", True), ("y\nn\n", False)])
def test_3_the_person_decides(agent, server, typed, fixed):
    ran = agent.command("exec", str(RUNGS[2]), "--run-id", "r", input=typed)
    assert (ran.returncode, is_fixed(agent), "The user said no." in ran.stdout) == (0, fixed, not fixed)
    assert f"Write median.py\n{FIXED}" in ran.stdout


def test_4_a_locked_folder_needs_no_person_and_is_hidden_from_the_model(agent, climb, server):
    assert (climb(4).status, is_fixed(agent)) == ("finished", True)
    assert '"dir"' not in json.dumps(server.requests)


def test_5_callbacks_print_each_call_as_the_tests_go_from_failing_to_passing(climb, capfd):
    climb(5)
    story = r"> run_tests .*test_even.*> read median.py\n> write median.py\n> run_tests \nAll 3 tests passed"
    assert re.match(story, capfd.readouterr().out, re.DOTALL)


class Wikipedia(BaseHTTPRequestHandler):
    def do_GET(self):
        found = {
            "search": [{"title": "Jensen's inequality"}],
            "pages": [{"extract": "It is about convexity."}],
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"query": found}).encode())


def test_6_two_sub_agents_work_side_by_side(agent, climb, server, monkeypatch):
    both = threading.Barrier(2, timeout=120)

    def meeting(body):
        if body["messages"][-1]["content"].startswith(("Fix", "Use wikipedia")) and "coder" not in str(body):
            both.wait()
        return script(body)

    server.script = meeting
    with ThreadingHTTPServer(("127.0.0.1", 0), Wikipedia) as wikipedia:
        threading.Thread(target=wikipedia.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("OPTIMIZE_WIKIPEDIA_API", f"http://127.0.0.1:{wikipedia.server_port}/w/api.php")
        output = climb(6).output
        wikipedia.shutdown()
    assert all(each in output for each in ("All 3 tests passed", "It is about convexity.", "limerick"))
    assert all(each in agent.log() for each in ("agent coder(job=Fix)", "agent researcher(topic=J)"))


def test_7_the_program_to_optimize_also_runs_as_it_stands(agent, climb):
    assert "All 3 tests passed" in climb(7).output
