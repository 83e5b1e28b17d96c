"""Every probe here aims at a file, a listener or a process that the test itself made."""

import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from optimizer import Task, UsageError
from optimizer.core.errors import LostRollout, Stopped
from optimizer.engine.program.targets import read_program

linux = pytest.mark.skipif(sys.platform != "linux", reason="Landlock and seccomp")

PROGRAM = """\
import asyncio, os, random, shutil, socket, subprocess, tempfile, threading, time, urllib.request
from dataclasses import replace; from pathlib import Path
from optimizer import Access, Score, Task, allm, interrupt, llm, optimize, step
from optimizer.sandbox import run_command
import part

def main(task):
    return eval(task.input, globals() | {"task": task})

def metric(task, rollout):
    return eval(task.expected or "1", globals() | {"task": task, "rollout": rollout})

prompt = optimize("Hello.")
access = Access(folders=["data"], env=["SHOWN"], hosts=["127.0.0.1"])
goal = "Win."
tasks = [Task("a", {"b": 1}, files=Path(__file__).parent / "task")]
here = Path(__file__).parent
daemon = "(setsid sh -c 'echo $$ > pid; exec sleep 300' &); until [ -s pid ]; do sleep 0.01; done; cat pid"
"""
FILES = {
    "part.py": "def fail():\n    raise ValueError(object())\n",
    ".env": "secret",
    ".git/config": "secret",
    "notes/a.txt": "secret",
    "data/open.txt": "open",
    "data/deep/.env": "secret",
    "data/tasks.csv": "secret",
    "data/late/test.py": "secret",
    "task/a.txt": "original",
    "task/.env": "secret",
    "task/hidden/b.txt": "answer",
}


@pytest.fixture(scope="module")
def rig(bench_for):
    with bench_for(PROGRAM, FILES, secret=["data/tasks.csv"]) as rig:
        rig.runner.hide([rig.root / "data/late", rig.root / "task/hidden"])
        yield rig


def test_inspection_reads_what_the_program_declares(rig):
    declared = rig.runner.inspect()
    assert (declared.goal, declared.has_metric, declared.tasks_path) == ("Win.", True, None)
    assert declared.tasks == [Task("a", {"b": 1}, files=str(rig.root / "task"))]


def test_a_rollout_runs_the_patched_program_and_records_its_steps(rig):
    patch = read_program(rig.root / "program.py").patch({"prompt": "Changed."})
    metric = "Score(0.5, f'{[s.kind for s in rollout.steps]} {rollout.usage.model_calls} {rollout.goal}')"
    outcome = rig.run(Task("print('hi') or [llm(prompt), step(int)]", metric), patch=patch)
    assert (outcome.score, outcome.output, outcome.printed) == (0.5, ["Changed.", 0], "hi\n")
    assert outcome.feedback == "['model', 'step'] 1 Win."
    assert [each.kind for each in outcome.steps] == ["model", "step"]
    assert rig.runner.call(patch, "builtins:getattr", "prompt") == "Changed."


def test_main_and_metric_may_be_async(rig):
    outcome = rig.run(Task("allm('x')", "asyncio.sleep(0, rollout.output == 'x')"))
    assert (outcome.score, outcome.output) == (1, "x")


def test_only_the_metric_gets_the_answers_and_the_untouched_files(rig):
    main = "[task.expected, task.hidden, os.listdir(), os.listdir('..'), Path('a.txt').write_text('mine')]"
    paths = "(task.files / 'a.txt', task.hidden / 'b.txt', rollout.dir / 'a.txt')"
    metric = f"Score(1, ' '.join(each.read_text() for each in {paths}))"
    outcome = rig.run(Task(main, metric, files=rig.root / "task", hidden=rig.root / "task/hidden"))
    assert outcome.output[:3] == [None, None, ["a.txt"]] and sorted(outcome.output[3]) == ["tmp", "work"]
    assert outcome.feedback == "original answer mine"
    assert (rig.root / "task/a.txt").read_text() == "original"


def test_the_same_seed_gives_the_same_rollout(rig):
    task = Task("[random.random(), hash('a')]", "Score(0, f'{task.dir}/a {object()}')")
    first, again, other = rig.run(task), rig.run(task), rig.run(task, seed=2)
    assert first == again and first.output[0] != other.output[0]
    assert first.feedback == "a <object object>"


def test_ordinary_python_works_inside(rig):
    code = """[
        Path(shutil.copy2('a', tempfile.mkdtemp())).stat().st_mtime == os.stat('a').st_mtime,
        subprocess.check_output(['python', '-c', 'print(1)'], text=True),
        asyncio.run(asyncio.to_thread(lambda: 2)),
        os.chmod('a', 0o700) or os.stat('a').st_mode & 0o777,
        os.makedirs('x/y') or os.chmod('x', 0) or str(task.dir),
    ]"""
    *results, folder = rig.output(code, files={"a": ""})
    assert results == [True, "1\n", 2, 0o700] and not os.path.exists(folder)


@pytest.mark.parametrize(
    "name",
    [".env", ".git/config", "task/hidden/b.txt", "data/deep/.env", "data/tasks.csv", "data/late/test.py"],
)
def test_secrets_stay_unreadable_even_under_a_declared_folder(rig, name):
    outcome = rig.run(Task(f"open('{rig.root / name}').read()"))
    assert outcome.fault and "PermissionError" in outcome.feedback


def test_what_is_declared_is_given_and_nothing_else(rig, monkeypatch):
    monkeypatch.setenv("SHOWN", "yes")
    monkeypatch.setenv("OTHER_API_KEY", "sk-secret")
    text, env = rig.output("[(here / 'data/open.txt').read_text(), dict(os.environ)]")
    assert text == "open" and env["SHOWN"] == "yes"
    assert "sk-secret" not in str(env) and "test-key" not in str(env)
    assert rig.run(Task("open(here / 'data/open.txt', 'w')")).fault == "program"


@pytest.mark.parametrize(
    ("code", "mend"),
    [
        ("os.environ['TOKEN']", 'env=["TOKEN"]'),
        ("open(here / 'notes/a.txt')", 'folders=["notes"]'),
        ("open('ROOT/notes/a.txt')", 'folders=["notes"]'),
        ("urllib.request.urlopen('http://127.0.0.2:PORT/')", 'hosts=["127.0.0.2"]'),
        ("urllib.request.urlopen('https://127.0.0.2:PORT/')", 'hosts=["127.0.0.2"]'),
        ("socket.create_connection(('127.0.0.2', PORT))", 'hosts=["127.0.0.2"]'),
    ],
)
def test_a_denial_names_the_declaration_that_would_allow_it(rig, code, mend):
    with socket.create_server(("127.0.0.2", 0)) as listener:
        code = code.replace("ROOT", str(rig.root)).replace("PORT", str(listener.getsockname()[1]))
        outcome = rig.run(Task(code))
    assert outcome.fault == "denied" and f"access = Access({mend})" in outcome.feedback


def test_a_declared_host_is_reached_through_the_gateway(rig):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\npage")

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = rig.output(f"urllib.request.urlopen('http://127.0.0.1:{server.server_port}/').read()")
        server.shutdown()
    assert page == "page"


@linux
def test_the_gateways_port_is_closed_on_any_other_address(rig):
    with rig.gateway.session(0) as session:
        port = urlsplit(session.credentials.url).port
    with socket.create_server(("127.0.0.2", port)):
        assert "PermissionError" in rig.run(Task(f"socket.socket().connect(('127.0.0.2', {port}))")).feedback


def test_model_written_code_has_neither_the_program_nor_the_gateway(rig):
    line = "f'env; cat {__file__} {here}/data/open.txt'"
    token, said = rig.output(f"[os.environ['OPENAI_API_KEY'], run_command({line}, task.dir).output]")
    assert token not in said and "GATEWAY" not in said and said.count("Permission denied") == 2


def test_a_program_cannot_borrow_a_sandbox_with_more_rights_than_its_own(rig):
    ran = rig.output(f"run_command('cat .env; chmod 777 .env; echo > new', '{rig.root}')")
    assert ran["output"].count("Permission denied") == 3 and not (rig.root / "new").exists()


def test_rollouts_run_side_by_side_and_cannot_see_each_other(rig):
    slow = (
        "Path('mine').touch() or next(1 for _ in iter(lambda: time.sleep(0.05), 1) if os.path.exists('go'))"
    )
    with ThreadPoolExecutor(9) as pool:
        waiting = pool.submit(rig.run, Task(slow))
        home = Path(rig.output("task.dir")).parent.parent
        while not (found := list(home.glob("*/work/mine"))):
            time.sleep(0.05)
        outcomes = list(pool.map(rig.run, [Task(f"open('{found[0]}')")] * 8))
        (found[0].parent / "go").touch()
    assert waiting.result().score == 1 and all("PermissionError" in each.feedback for each in outcomes)


def test_connections_survive_other_rollouts_ending(rig):
    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(rig.run, [Task("[llm('a'), llm('b')]"), Task("0")] * 40))
    assert [each.feedback for each in outcomes if each.fault] == []


@linux
def test_what_main_started_is_dead_before_the_metric_runs(rig):
    metric = "os.waitpid(rollout.output, os.WNOHANG)[0] == rollout.output"
    assert (
        rig.run(
            Task("int(subprocess.check_output(daemon.replace('300', '300 >&-'), shell=True))", metric)
        ).score
        == 1
    )


@linux
def test_nothing_outlives_a_rollout_that_crashes(rig):
    outcome = rig.run(Task("os.system(daemon) or os._exit(0)"))
    assert outcome.fault == "program" and not psutil.pid_exists(int(outcome.printed))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("part.fail()", "part.py:2 in fail (`raise ValueError(object())`): ValueError: <object object>"),
        ("os._exit(3)", "program.py: main ended its process (exit status 3)"),
        ("os.abort()", "killed by SIGABRT"),
        ("os.sys.exit(0)", "program.py:8 in main"),
        ("threading.Lock()", "program.py:7: main returned a lock that cannot be stored"),
        ("'x' * 9_000_000", "more than 8 MB"),
        pytest.param("bytearray(3 << 30)", "MemoryError: a rollout's process may hold", marks=linux),
        ("os.write(3, b'garbage!') and time.sleep(60)", "cannot be read"),
    ],
)
def test_the_programs_fault_scores_zero_with_its_place_and_keeps_its_steps(rig, code, said):
    outcome = rig.run(Task(f"llm('x') and {code}"))
    assert (outcome.score, outcome.fault, len(outcome.steps)) == (0, "program", 1)
    assert said in outcome.feedback


@pytest.mark.parametrize(
    "metric", ["1 / 0", "None", "float('nan')", "1.5", "-1", "'1'", "Score(2)", "os._exit(0)"]
)
def test_a_bad_metric_is_the_metrics_fault(rig, metric):
    outcome = rig.run(Task("'kept'", metric))
    assert (outcome.score, outcome.fault, outcome.output) == (0, "metric", "kept")
    assert outcome.feedback.startswith("program.py:")


@pytest.mark.parametrize("how", ["", "capture_output=True", "stdout=-1, stderr=subprocess.STDOUT"])
def test_a_failed_subprocess_shows_its_stderr(rig, how):
    outcome = rig.run(
        Task(f"subprocess.run('echo $((6 * 7)) broke >&2; exit 3', shell=True, check=True, {how})")
    )
    assert outcome.fault == "program" and outcome.feedback.endswith(": 42 broke")


def test_rollouts_that_fail_alike_have_one_cause(rig):
    def mishaps(*codes):
        return {(outcome.mishap, outcome.cause) for outcome in map(rig.run, map(Task, codes))}

    crash = "program.py:8 in main: ValueError: invalid literal for int() with base 10: '…'"
    assert mishaps("int(llm('Oslo'))", "int(llm('Rome'))") == {("crashed", crash)}
    ((mishap, cause),) = mishaps("llm('refuse a')", "llm('refuse b')")
    assert mishap == "refused" and "broke a rule" in cause
    assert mishaps("1") == {(None, "")}


def test_a_mishap_that_the_program_survives_is_counted_beside_its_score(rig):
    ramble = "llm('ramble')"
    survived = rig.run(Task(f"exec('try: ' + {ramble!r} + '\\nexcept Exception: pass')"))
    assert (survived.score, survived.fault, survived.mishap) == (1, None, "cut_off")
    crashed = rig.run(Task(f"int({ramble})"))
    assert (crashed.fault, crashed.mishap) == ("program", "cut_off")


def test_a_metrics_notices_arrive_once_even_if_warnings_are_off(rig):
    notice = "__import__('warnings').warn('Look.', os.sys.modules['optimizer.core.errors'].Notice)"
    outcome = rig.run(Task("__import__('warnings').simplefilter('ignore')", f"{notice} or {notice} or 1"))
    assert (outcome.score, outcome.notices) == (1, ("Look.",))


def test_main_is_given_the_tasks_group(rig):
    assert rig.output("task.group", group="letters") == "letters"


@linux
def test_a_full_disk_is_never_scored(rig, monkeypatch):
    with pytest.raises(LostRollout, match=r"is full.*TMPDIR"):
        rig.run(Task("open('/dev/full', 'wb', buffering=0).write(b'x')"))
    assert rig.run(Task("print('No space left on device')", "0")).score == 0
    measure = os.statvfs

    def filled_by_the_rollout(folder):
        disk = measure(folder)
        return os.statvfs_result((*disk[:3], 0, 0, *disk[5:])) if Path(folder, "work/x").exists() else disk

    monkeypatch.setattr(os, "statvfs", filled_by_the_rollout)
    with pytest.raises(LostRollout, match="is full"):
        rig.run(Task("Path('x').touch()", "0"))


def test_other_sdks_are_pointed_at_the_gateway(rig):
    env = rig.output("dict(os.environ)")
    root = env["OPENAI_BASE_URL"].removesuffix("/v1")
    assert env["ANTHROPIC_BASE_URL"] == env["GOOGLE_GEMINI_BASE_URL"] == env["AZURE_OPENAI_ENDPOINT"] == root
    assert env["ANTHROPIC_API_KEY"] == env["GEMINI_API_KEY"] == env["OPENAI_API_KEY"]


def test_an_unhandled_interrupt_says_what_to_add(rig):
    outcome = rig.run(Task("interrupt('pay', 'Pay 5?')"))
    assert outcome.fault == "interrupt" and "Pay 5?" in outcome.feedback and "handle" in outcome.feedback


def test_an_unexplained_kill_is_tried_again_before_it_is_scored(rig):
    task = Task("os.kill(os.getpid(), 9)", id="killed")
    with pytest.raises(LostRollout):
        rig.run(task)
    assert "SIGKILL" in rig.run(task).feedback


def test_a_lost_fork_server_is_not_scored_and_is_replaced(rig):
    server = rig.output("os.getppid()")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rig.run, Task("time.sleep(300)"))
        while not psutil.Process(server).children():
            time.sleep(0.05)
        os.kill(server, 9)
        with pytest.raises(LostRollout):
            running.result()
    while psutil.Process(server).status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
    assert rig.output("1") == 1


def test_time_is_limited_but_waits_for_the_model_are_free_and_cancel_ends_all(bench_for):
    with bench_for(PROGRAM, FILES, timeout=3) as rig, ThreadPoolExecutor() as pool:
        stuck, patient = pool.map(rig.run, [Task("time.sleep(300)"), Task("llm('slow')")])
        assert stuck.fault == "program" and patient.score == 1
        assert stuck.feedback.startswith("program.py:8 in main") and "timed out after 3 s" in stuck.feedback
        assert (stuck.mishap, patient.mishap) == ("timed_out", None)
        running = pool.submit(rig.run, Task("llm('slow')"))
        time.sleep(0.3)
        rig.runner.cancel()
        for attempt in (running.result, rig.run):
            with pytest.raises(Stopped):
                attempt()


def test_a_program_that_lies_in_a_secret_folder_can_read_its_own_data(bench_for):
    with bench_for(PROGRAM, FILES, secret=["."]) as rig:
        assert rig.output("(here / 'data/open.txt').read_text()") == "open"


def test_without_a_sandbox_the_program_has_the_users_rights(bench_for, monkeypatch):
    monkeypatch.setenv("ANY", "thing")
    with bench_for(PROGRAM, FILES, sandbox=False) as rig:
        assert rig.runner.enforced == ()
        code = "[(here / 'notes/a.txt').read_text(), os.environ['ANY'], llm('x')]"
        assert rig.output(code) == ["secret", "thing", "x"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("import not_installed", r"^program.py:2 .*No module named 'not_installed'"),
        ("tasks = ['a']", "item 1 of `tasks` is a str"),
        (
            "def metric(output): pass",
            r"program.py:2: `metric` must be a function like metric\(task, rollout\)",
        ),
        ("import os; key = os.environ['KEY']", r'Access\(env=\["KEY"\]\)'),
        ("from optimizer import llm; llm('x')", "while it is imported"),
    ],
)
def test_a_program_that_cannot_be_used_is_refused_with_its_line(bench_for, line, said):
    with bench_for(f"def main(task): pass\n{line}\n") as rig, pytest.raises(UsageError, match=said):
        rig.runner.inspect()
