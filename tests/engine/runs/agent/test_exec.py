import pytest

from optimizer.core.errors import UsageError
from optimizer.engine.runs.agent import Answer
from optimizer.testing import Reply, call

ECHO = """
tasks = [Task("first", "secret", files="files", metadata={"n": 1}), Task("second")]
def main(task):
    step(lambda: open("made.txt", "w").close())
    return [task.input, task.expected, task.metadata, sorted(os.listdir(task.dir))]
"""


@pytest.fixture
def files(agent):
    (agent.folder / "files").mkdir()
    (agent.folder / "files" / "given.txt").touch()
    return agent.folder / "files"


def test_the_first_task_runs_in_a_copy_of_its_files_without_its_answer(agent, files):
    assert agent.write(ECHO).run().output == ["first", None, {"n": 1}, ["given.txt", "made.txt"]]
    assert not (files / "made.txt").exists()


def test_input_and_dir_replace_the_tasks(agent, files):
    (own := agent.folder / "own").mkdir()
    assert agent.write(ECHO).run(input="", dir=own).output == ["", None, {"n": 1}, ["made.txt"]]
    assert (own / "made.txt").exists()


@pytest.mark.parametrize("declared", [True, False])
def test_the_task_may_come_from_a_file(agent, declared):
    (agent.folder / "tasks.csv").write_text("input,expected\nhello,hi\nbye,ciao\n")
    agent.write(
        f"tasks = {'tasks.csv' if declared else 'gone.csv'!r}\nasync def main(task): return task.input"
    )
    assert agent.run({} if declared else {"tasks": str(agent.folder / "tasks.csv")}).output == "hello"


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("x = 1", "has no main"),
        ("def main(): pass", "must take one argument"),
        (
            "import nowhere\ndef main(task): pass",
            r"program.py:\d+: the import failed with ModuleNotFoundError",
        ),
        ("tasks = [1]\ndef main(task): pass", "must be a list of Task"),
        ("tasks = [Task(files='gone')]\ndef main(task): pass", "gone"),
    ],
)
def test_a_program_that_cannot_start_is_explained_and_leaves_no_run(agent, source, complaint):
    with pytest.raises(UsageError, match=complaint):
        agent.write(source).run()
    assert agent.home.run_ids() == []


def test_a_bug_fails_the_run_with_the_programs_own_traceback(agent):
    result = agent.write("def main(task):\n    parallel(lambda: step(lambda: 1 / 0))").run()
    assert (result.status, result.message.splitlines()[-1]) == (
        "failed",
        "ZeroDivisionError: division by zero",
    )
    assert "program.py" in result.message
    assert "harness" not in result.message


def test_a_process_that_dies_leaves_a_run_that_can_resume(agent):
    result = agent.write("def main(task):\n    step(effect, 'once')\n    os._exit(7)").run()
    assert (result.status, "exit status 7" in result.message) == ("stopped", True)
    agent.edit("os._exit(7)", "return 'mended'")
    assert (agent.resume().output, agent.effects) == ("mended", {"once": 1})


ASKING = """
def attempt(effect):
    try:
        return interrupt(effect, f"May I {effect}?", {"text": "a\\x1b[2Jb"}) or "yes"
    except Rejected as error:
        return str(error)
def main(task):
    with handle(lambda request: {"a": approve(), "b": reject("handler")}.get(request.effect)):
        return [attempt(each) for each in "abcde"]
"""


def test_flags_are_the_outermost_handler_and_outlast_a_pause(agent):
    paused = agent.write(ASKING).run(approve=["b", "c,e"], reject=["a"])
    assert [each.effect for each in paused.interrupts] == ["d"]
    assert agent.approve("late").output == ['The user does not allow "a".', "handler", "yes", "late", "yes"]


def test_interactive_asks_about_what_no_handler_answers_and_pauses_when_nobody_is_there(agent):
    agent.write(ASKING)
    asked = agent.command(
        "exec", "program.py", "--run-id", "r", "--interactive", input="what\ny 42\nn too late\n"
    )
    assert asked.returncode == 3
    assert "May I c?" in asked.stderr
    assert "May I a?" not in asked.stderr
    assert "\x1b" not in asked.stderr
    assert agent.approve().output == ["yes", "handler", 42, "too late", "yes"]


def test_an_outage_stops_the_run_even_if_swallowed_and_is_not_replayed(agent, model):
    server = model(lambda body: "one" if body["messages"][0]["content"] == "1" else Reply(status=503))
    agent.write("""
        def safely(prompt):
            try:
                return llm(prompt)
            except Exception:
                return "swallowed"
        def main(task):
            return [step(safely, "1"), step(safely, "2")]
    """)
    assert agent.run({"patience": 0}).status == "stopped"
    server.script = lambda body: "two"
    assert agent.resume().output == ["one", "two"]


def test_a_call_that_succeeds_on_a_retry_does_not_stop_the_run(agent, model):
    replies = [Reply(status=429, headers={"Retry-After": "0.3"}), "fine"]
    model(lambda body: replies.pop(0))
    assert agent.write("def main(task): return llm('hi')").run().output == "fine"


def test_the_cost_cap_counts_over_resumes_and_a_resume_can_raise_it(agent, model):
    model(lambda body: "x" * 40)
    agent.write(
        "def main(task):\n interrupt('ask', 'Go?')\n return [llm('hi', max_tokens=10) for _ in range(9)]"
    )
    agent.run({"price": "0,1000", "max_cost": 0.035})
    stopped = agent.approve()
    assert (stopped.status, "--max-cost" in stopped.message) == ("stopped", True)
    assert agent.resume().usage == stopped.usage
    finished = agent.resume(max_cost=1)
    assert (finished.status, finished.usage.model_calls) == ("finished", 9)


def test_the_time_cap_stops_a_program_that_never_ends(agent):
    result = agent.write("def main(task): time.sleep(600)").run({"max_time": 1})
    assert (result.status, "--max-time" in result.message) == ("stopped", True)


def test_calls_by_another_client_are_logged_and_warned_of(agent, model):
    model(lambda body: "direct")
    agent.write("""
        import json, urllib.request
        def main(task):
            body = json.dumps({"model": "any", "messages": [{"role": "user", "content": "hi"}]}).encode()
            headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            request = urllib.request.Request(url, body, headers)
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
            interrupt("ask", "Go?")
    """)
    assert "the program's own client" in agent.run().message
    assert "→ direct" in agent.log()
    assert agent.approve().usage.model_calls == 2


def test_a_sandboxed_run_stays_confined_and_without_keys_after_a_resume(agent, model, monkeypatch):
    model(
        lambda body: (
            call("shell", command="cat given.txt")
            if len(body["messages"]) == 1
            else body["messages"][-1]["content"]
        )
    )
    monkeypatch.setenv("OTHER_API_KEY", "hush")
    (outside := agent.folder / "outside.txt").write_text("private")
    agent.write(f"""
        from optimizer.tools import shell
        tasks = [Task(files={{"given.txt": "from the task"}})]
        def can(path, mode):
            try:
                return bool(open(path, mode))
            except PermissionError:
                return False
        at_import = can({str(outside)!r}, "r")
        def main(task):
            said = llm("go", tools=[shell.partial(dir=task.dir)])
            rights = [at_import, can("../journal.db", "r"), can(__file__, "a"), can("new.txt", "w")]
            return rights, "from the task" in said, {{"hush", "test-key"}} & set(os.environ.values())
    """)
    (request,) = agent.run(sandboxed=True).interrupts
    assert request.place == str(agent.folder / agent.place('llm("go'))
    assert agent.resume({request.id: Answer(True)}).output == [[False, False, False, True], True, []]


def test_a_job_cannot_take_its_files_from_outside_its_folder(agent, files, monkeypatch):
    (job := agent.folder / "job").mkdir()
    monkeypatch.setenv("OPTIMIZE_WITHIN", str(job))
    agent.program = job / "program.py"
    with pytest.raises(UsageError, match="outside"):
        agent.write("tasks = [Task(files='../files')]\ndef main(task): pass").run(sandboxed=True)


@pytest.mark.parametrize("no_sandbox", [False, True])
def test_shell_is_sandboxed_under_exec_unless_that_is_turned_off(agent, no_sandbox):
    (outside := agent.folder / "outside.txt").write_text("private")
    agent.write(f"from optimizer.tools import shell\ndef main(task): return shell('cat {outside}')")
    output = agent.run({"no_sandbox": no_sandbox}, approve=["shell"]).output
    assert ("private" if no_sandbox else "Permission denied") in output


def test_a_dspy_program_gets_the_runs_model_as_it_does_in_a_rollout(agent, model):
    model(lambda body: "<answer>Paris</answer>")
    agent.write("import dspy\ndef main(task): return dspy.Predict('question -> answer')(question='?').answer")
    result = agent.run()
    assert (result.output, result.usage.model_calls) == ("Paris", 1)
