import re

from optimizer.core.values import Outcome, Step, Usage
from optimizer.engine.journal.events import Proposed, RolledOut, Started
from optimizer.engine.runs.agent.logs import lines
from optimizer.testing import call

LOUD = "[red]\x1b[2J" + "long " * 30 + "tail"
PROGRAM = '''
def pay(amount: int):
    """Pay."""
    interrupt("pay", f"Pay {amount}?")

def clerk():
    """A sub-agent."""
    return llm("pay it", tools=[pay])

def main(task):
    return llm("begin", tools=[clerk])
'''


def script(body):
    if len(body["messages"]) > 1:
        return LOUD
    return call("clerk") if body["messages"][0]["content"] == "begin" else call("pay", amount=5)


def test_the_log_is_a_tree_with_times_and_tokens_and_shows_text_as_text(agent, model):
    model(script)
    (request,) = agent.write(PROGRAM).run().interrupts
    assert f"interrupt pay: Pay 5?  → waiting (id {request.id})" in agent.log()
    agent.approve()
    shown = agent.command("logs").stdout
    shape = re.sub(r"\d+\+\d+ tokens", "N tokens", re.sub(r"\d+\.\ds", "T", shown))
    assert [each[:64].rstrip() for each in shape.splitlines()[1:-1]] == [
        "├─ model openai/scripted  T  N tokens  → clerk({})",
        "├─ agent clerk()  T  N tokens  → [red]\\x1b[2Jlong long long long",
        '│  ├─ model openai/scripted  T  N tokens  → pay({"amount": 5})',
        "│  ├─ tool pay(amount=5)  T  → Done.",
        "│  │  └─ interrupt pay: Pay 5?  T  → approved",
        "│  └─ model openai/scripted  T  N tokens  → [red]\\x1b[2Jlong lon",
        "└─ model openai/scripted  T  N tokens  → [red]\\x1b[2Jlong long l",
        "finished  4 model calls  N tokens",
    ]
    full = agent.log(full=True)
    assert ("tail" in shown, "tail" in full, "user: pay it" in full, "\x1b" in full) == (
        False,
        True,
        True,
        False,
    )


def test_follow_shows_calls_as_they_happen_and_ends_with_the_run(agent):
    agent.write("""
        def main(task):
            step(str, "early")
            print("waiting")
            input()
            step(str, "late")
    """)
    with agent.start("exec", "program.py", "--run-id", "r") as engine:
        engine.stdout.readline()
        with agent.home.open("r") as journal:
            log = lines(journal, follow=True)
            assert [next(log), next(log)][1].startswith("step str(early)")
            engine.communicate("\n")
            assert [each.split()[:2] for each in log][:2] == [["step", "str(late)"], ["finished", "0"]]


def test_an_optimizations_log_has_its_candidates_and_each_rollouts_calls(agent):
    outcome = Outcome(
        0.5, "one test fails", steps=(Step("tool", "read", {"path": "a.py"}, "code", path="1", ended=2),)
    )
    with agent.home.create(Started("r", "optimization", "p.py", {}), {"p.py": b""}) as journal:
        journal.append(Proposed(0, {"system": "Be brief."}, origin="baseline"))
        journal.append(RolledOut(0, "t1", 0, "val", outcome, Usage(1, 10, 2), 0, 3))
    assert agent.log().splitlines()[1:] == [
        "candidate 0  baseline",
        "   system: Be brief.",
        "rollout  candidate 0, val task t1  3.0s  10+2 tokens  → score 0.50",
        "   └─ tool read(path=a.py)  2.0s  → code",
        "   feedback: one test fails",
    ]
