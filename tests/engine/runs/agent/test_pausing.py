import json
import signal
import time

import psutil
import pytest

from optimizer.core.errors import UsageError
from optimizer.engine.runs.agent import Answer
from optimizer.testing import Reply, call


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def manager_and_worker(body):
    names = {each["function"]["name"] for each in body.get("tools", ())}
    if body["messages"][-1]["role"] == "tool":
        return " + ".join(each["content"] for each in body["messages"] if each["role"] == "tool")
    return Reply(tool_calls=[call(name).tool_calls[0] for name in sorted(names)])


NESTED = '''
def batch():
    """Send four items."""
    for item in range(1, 5):
        print("item", item)
        if item == 3:
            step(effect, "got " + interrupt("send", "Send item 3?"))
        step(effect, f"sent {item}")
    return "sent all"

def worker():
    """A sub-agent."""
    return llm("work", tools=[batch], on_tool=lambda call: print("worker calls", call.name))

def sibling():
    """Runs meanwhile."""
    time.sleep(0.3)
    print("sibling done")
    return effect("sibling")

def main(task):
    print("start")
    answer = llm("manage", tools=[worker, sibling], on_tool=lambda call: sys.stdout.write(f"{call.name}\\n"))
    print("end")
    return answer
'''


def test_a_pause_in_a_loop_in_a_tool_in_a_sub_agent_resumes_with_every_effect_once(agent, model):
    server = model(manager_and_worker)
    agent.write(NESTED)
    first = agent.command("exec", "program.py", "--run-id", "r", "--json")
    paused = json.loads(first.stdout)
    assert (first.returncode, paused["status"], paused["kind"]) == (3, "paused", "agent")
    assert [(each["effect"], each["message"]) for each in paused["interrupts"]] == [("send", "Send item 3?")]
    assert agent.effects == {"sent 1": 1, "sent 2": 1, "sibling": 1}
    assert "Warning" not in first.stderr
    assert {"start", "item 3", "sibling done", "worker calls batch"} <= set(first.stderr.splitlines())

    second = agent.command("resume", "r", "--approve", "--value", "yes")
    assert (second.returncode, second.stdout) == (0, "item 4\nend\nsibling + sent all\n")
    assert agent.effects == dict.fromkeys(["sent 1", "sent 2", "got yes", "sent 3", "sent 4", "sibling"], 1)
    assert len(server.requests) == agent.result().usage.model_calls == 4


def test_a_rejection_on_resume_goes_to_the_model(agent, model):
    model(manager_and_worker)
    agent.write(NESTED).run()
    result = agent.resume(Answer(False, message="Not today."))
    assert result.output == "sibling + Rejected: Not today."
    assert "sent 3" not in agent.effects


BRANCHES = {
    "threads": """
        def branch(name):
            return step(effect, f"{name} got {interrupt('ask', name)}")
        def slow():
            return step(lambda: time.sleep(0.3) or effect("slow"))
        def main(task):
            print("start")
            return parallel(lambda: branch("a"), lambda: branch("b"), slow)
    """,
    **{
        name: f"""
        async def branch(name):
            await asyncio.sleep(0.02 if (name == "a") == os.path.exists("again") else 0)
            return step(effect, f"{{name}} got {{interrupt('ask', name)}}")
        async def work():
            await asyncio.sleep(0.3)
            return effect("slow")
        async def main(task):
            print("start")
            try:
                {together}
            finally:
                os.makedirs("again", exist_ok=True)
        """
        for name, together in {
            "gather": 'return await asyncio.gather(branch("a"), branch("b"), step(work))',
            "gather that keeps exceptions": (
                'got = await asyncio.gather(branch("a"), branch("b"), step(work), return_exceptions=True); '
                "return step(list, got)"
            ),
            "task group": (
                "async with asyncio.TaskGroup() as group: made = [group.create_task(each) for each in "
                '(branch("a"), branch("b"), step(work))]\n'
                "                return [each.result() for each in made]"
            ),
        }.items()
    },
}


@pytest.mark.parametrize("kind", BRANCHES)
def test_branches_pause_apart_and_each_answer_reaches_its_own_request(agent, kind, capfd):
    a, b = agent.write(BRANCHES[kind]).run().interrupts
    assert (a.message, b.message, agent.effects) == ("a", "b", {"slow": 1})
    assert agent.resume({b.id: Answer(True, 2)}).interrupts == (a,)
    assert agent.resume({a.id: Answer(True, 1)}).output == ["a got 1", "b got 2", "slow"]
    assert agent.effects == {"slow": 1, "a got 1": 1, "b got 2": 1}
    assert capfd.readouterr() == ("start\n", "")


def test_a_pause_is_not_swallowed_and_cleanup_waits_for_the_real_end(agent, capfd):
    agent.write("""
        def main(task):
            try:
                try:
                    interrupt("ask", "Go?")
                except Exception:
                    effect("caught")
                except BaseException:
                    pass
                step(effect, "went on")
            finally:
                print("cleaning")
                step(effect, "cleaned")
    """)
    assert agent.run().status == "paused"
    assert not agent.effects
    assert agent.approve().status == "finished"
    assert agent.effects == {"went on": 1, "cleaned": 1}
    assert capfd.readouterr().out == "cleaning\n"


def test_a_call_that_timed_out_before_the_pause_does_not_make_output_repeat(agent, capfd):
    agent.write("""
        async def main(task):
            try:
                await asyncio.wait_for(step(asyncio.sleep, 600), 0.05)
            except TimeoutError:
                print("timed out")
            interrupt("ask", "Go?")
            print("went on")
    """).run()
    assert agent.approve().status == "finished"
    assert capfd.readouterr().out == "timed out\nwent on\n"


def test_results_and_exceptions_come_back_with_their_types_and_handlers_are_not_asked_again(agent):
    agent.write("""
        from dataclasses import dataclass
        from pathlib import Path
        @dataclass
        class Found:
            path: Path
            span: tuple
        class Odd(Exception):
            def __init__(self, number): super().__init__(f"{number} is odd"); self.number = number
        def fail():
            effect("failed")
            raise Odd(3)
        def handler(request):
            effect("asked " + request.effect)
            return approve((1, 2)) if request.effect == "first" else None
        def main(task):
            found = step(lambda: effect("found") and Found(Path("a"), (1, 2)))
            try:
                step(fail)
            except Odd as error:
                number = error.number
            with handle(handler):
                value = interrupt("first", "?")
                interrupt("second", "?")
            return repr((found, number, value))
    """).run()
    assert agent.approve().output == "(Found(path=PosixPath('a'), span=(1, 2)), 3, (1, 2))"
    assert agent.effects == dict.fromkeys(["found", "failed", "asked first", "asked second"], 1)


def test_a_result_that_cannot_be_saved_is_refused_at_its_line(agent):
    agent.write("def main(task):\n    step(lambda: [sys.stdin])")
    with pytest.raises(UsageError, match=f"{agent.place('step(')}: .* holds a TextIOWrapper"):
        agent.run()


def test_a_paused_run_keeps_its_prompts_and_files_and_takes_new_code_after_the_pause(agent, model):
    server = model(lambda body: "ok")
    (agent.folder / "prompts.py").write_text('from optimizer import optimize\nLATER = optimize("old later")')
    agent.write("""
        from prompts import LATER
        first = optimize("old first")
        tasks = [Task(files={"note.txt": "given"})]
        def main(task):
            llm(first)
            step(lambda: open("note.txt", "a", buffering=1).write(" and changed\\n"))
            interrupt("ask", "Go?")
            llm(LATER)
            return "old " + open("note.txt").read()
    """).run()
    (agent.folder / "prompts.py").write_text('from optimizer import optimize\nLATER = optimize("new later")')
    agent.edit("old ", "new ")
    assert agent.approve().output == "new given and changed\n"
    assert [each["messages"][-1]["content"] for each in server.requests] == ["old first", "old later"]


STRAIGHT = """
def before():
    step(effect, "one")
def other():
    time.sleep(0.2)
    step(effect, "other")
def ask():
    before()
    interrupt("ask", "Go?")
    step(effect, "after")
def main(task):
    parallel(ask, other)
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "complaint"),
    [
        ('"one"', '"uno"', '"uno"', 'input.0 = "uno", where the saved run had "one"'),
        (
            "    before()\n",
            "",
            "interrupt(",
            'now calls the interrupt "ask", where the saved run called the step',
        ),
        ('"other"', '"changed"', '"changed"', 'now gets input.0 = "changed"'),
        ('"Go?"', '"Delete all?"', "interrupt(", 'input.message = "Delete all\\?"'),
        ("    before()\n", "    return\n", "parallel(", 'now returns before it reaches the interrupt "ask"'),
        ("    parallel(", "    undefined(", "undefined(", "now raises NameError"),
        ("parallel(ask, other)", "asyncio.run(asyncio.to_thread(ask))", '"one"', "now calls the step"),
    ],
)
def test_changed_code_is_refused_at_its_place_and_the_run_stays_whole(agent, old, new, line, complaint):
    paused = agent.write(STRAIGHT).run()
    agent.edit(old, new)
    with pytest.raises(UsageError, match=f"{agent.place(line)}: .*{complaint}"):
        agent.approve()
    assert agent.result() == paused
    assert agent.effects == {"one": 1, "other": 1}
    assert agent.write(STRAIGHT).approve().status == "finished"
    assert agent.effects == {"one": 1, "other": 1, "after": 1}


def test_another_harness_may_word_a_request_otherwise_if_the_program_is_the_same(agent, model, monkeypatch):
    server = model(lambda body: "ok")
    monkeypatch.setenv("WORDS", "old")
    source = """
        def main(task):
            said = llm(os.environ["WORDS"])
            interrupt("ask", "Go?")
            return said
    """
    agent.write(source).run()
    monkeypatch.setenv("WORDS", "new")
    with pytest.raises(UsageError, match="now gets"):
        agent.approve()

    monkeypatch.setattr("optimizer.engine.runs.agent.attempt.WORDING_REVISION", "upgraded")
    agent.edit("Go?", "Go on?")
    with pytest.raises(UsageError, match="the model now gets"):
        agent.approve()
    assert (agent.write(source).approve().output, len(server.requests)) == ("ok", 1)


def test_the_warning_names_just_the_lines_that_will_run_again(agent, model):
    model(lambda body: call("finished") if len(body["messages"]) == 1 else call("running"))
    agent.write("""
        import subprocess, pathlib
        def finished():
            pathlib.Path("a").write_text("x")
        def running():
            subprocess.run(["true"])
            interrupt("ask", "Go?")
        def main(task):
            import colorsys
            pathlib.Path("b").write_text("x")
            open("b").read()
            step(lambda: os.system("true"))
            llm("go", tools=[finished, running])
    """)
    named = [each.rpartition("/")[2] for each in agent.run().message.splitlines()[1:-1]]
    wrote, started = agent.place('Path("b")'), agent.place(".run(")
    assert named == [f"{wrote} wrote a file", f"{started} started a process"]


def test_calls_on_raw_threads_are_replayed_but_an_interrupt_there_is_refused(agent):
    agent.write("""
        from concurrent.futures import ThreadPoolExecutor
        def main(task):
            with ThreadPoolExecutor() as pool:
                names = list(pool.map(lambda name: step(effect, name), "abca"))
                interrupt("ask", "Go?")
                print(names)
                pool.submit(interrupt, "ask", "Again?").result()
    """).run()
    with pytest.raises(UsageError, match="raw thread"):
        agent.approve()
    assert agent.effects == {"a": 2, "b": 1, "c": 1}


HELD = """
def held():
    effect(f"held by {os.getpid()}")
    while not os.path.exists(os.path.dirname(__file__) + "/go"):
        time.sleep(0.02)
def main(task):
    print("start")
    step(effect, "before")
    interrupt("ask", "Go?")
    step(held)
    return step(effect, "after")
"""


def holders(agent):
    return [int(each.split()[-1]) for each in agent.effects.elements() if each.startswith("held")]


def test_two_simultaneous_resumes_execute_the_run_once(agent):
    agent.write(HELD).run()
    both = [agent.start("resume", "r", "--approve") for _ in range(2)]
    until(lambda: any(each.poll() is not None for each in both))
    (agent.folder / "go").touch()
    said = sorted((each.communicate()[1], each.returncode) for each in both)
    assert sorted(status for _, status in said) == [0, 2]
    assert any("running in another process" in text for text, _ in said)
    assert (len(holders(agent)), agent.effects["before"], agent.effects["after"]) == (1, 1, 1)
    with pytest.raises(UsageError, match="It has finished"):
        agent.approve()
    assert agent.resume().output == "after"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_leaves_no_process_and_resumes(agent, number, capfd):
    agent.write(HELD)
    with agent.start("exec", "program.py", "--run-id", "r", "--approve", "ask") as engine:
        until(lambda: holders(agent))
        program = psutil.Process(holders(agent)[0])
        engine.send_signal(number)
        assert engine.wait() == (1 if number == signal.SIGTERM else -number)
        assert engine.stdout.read() == "start\n"  # It ends once no process holds the pipe.
    until(lambda: not program.is_running() or program.status() == psutil.STATUS_ZOMBIE)
    assert agent.result().status == "stopped"
    (agent.folder / "go").touch()
    assert agent.resume().output == "after"
    assert (agent.effects["before"], agent.effects["after"], capfd.readouterr().out) == (1, 1, "")


def test_answers_that_do_not_fit_are_refused_and_change_nothing(agent):
    paused = agent.write(HELD).run()
    with pytest.raises(UsageError, match=f"no pending request nope. It has: {paused.interrupts[0].id}"):
        agent.resume({"nope": Answer(True)})
    with pytest.raises(UsageError, match="Pass --approve or --reject"):
        agent.resume()
    assert agent.result() == paused
