import json
import os
import random
import resource
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from optimizer import UsageError, api
from optimizer.core.errors import Stopped
from optimizer.engine.journal.events import Proposed, Reflected, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.runs import loading
from optimizer.engine.search import epochs
from tests import quiz


def history(run_id):
    with Home().open(run_id) as journal:
        scores = {each.key: each.outcome.score for each in journal.all(RolledOut)}
        return list(journal.all(Proposed)), scores, {each.key: each.reply for each in journal.all(Reflected)}


class Trap:
    """A model that signals when it has been asked a set number of times more."""

    def __init__(self):
        self.left, self.sprung, self.lock = -1, threading.Event(), threading.Lock()

    def set(self, calls):
        self.left = calls
        self.sprung.clear()

    def __call__(self, body):
        with self.lock:
            self.left -= 1
            if self.left == 0:
                self.sprung.set()
        return quiz.model(body)


FORKING = """
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import optimizer.api, optimizer_server.preload
from optimizer.engine import cli

while command := sys.stdin.readline():
    if not (pid := os.fork()):
        os.dup2(2, 1)
        sys.argv[1:] = command.split()
        cli.main()
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@contextmanager
def killed(forking, command):
    """Runs the command during the block. It is forked, since its imports take longer than its work."""
    print(command, file=forking.stdin, flush=True)
    pid = int(forking.stdout.readline())
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
    assert int(forking.stdout.readline()) == -signal.SIGKILL


def test_killed_at_20_random_moments_a_run_ends_as_an_uninterrupted_one(tmp_path, monkeypatch):
    program, trap, rng = quiz.write(tmp_path, 45, kinds=8), Trap(), random.Random(0)
    with quiz.serving(monkeypatch, trap, latency=0.02) as server:
        wide = api.run(program, max_rollouts=160, workers=16, run_id="wide")
        calls = len(server.requests)
        commands = ["run quiz.py --max-rollouts 160 --workers 1 --run-id killed", *["resume killed"] * 19]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", FORKING], cwd=tmp_path, **pipes) as forking:
            for command in commands:
                trap.set(rng.randint(1, calls // 16))
                with killed(forking, command):
                    assert trap.sprung.wait(100)
                    threading.Event().wait(rng.random() * 0.02)
                assert api.show("killed").status in ("stopped", "running")
        narrow = api.resume("killed")
    assert history("killed") == history("wide")
    assert (narrow.winner, narrow.gain, narrow.usage) == (wide.winner, wide.gain, wide.usage)
    # Only the call in flight at each kill may be made twice.
    assert len(server.requests) <= 2 * calls + 20


def test_ctrl_c_stops_the_run_and_says_how_to_resume(tmp_path, monkeypatch):
    program, trap = quiz.write(tmp_path), Trap()
    with quiz.serving(monkeypatch, trap, latency=0.2):
        trap.set(20)
        with quiz.start("run", program, "--run-id", "r", "--json") as process:
            assert trap.sprung.wait(100)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (1, "stopped")
    assert "optimize resume r" in err and "Traceback" not in err


def test_a_journal_that_cannot_grow_stops_the_run_resumably(tmp_path, monkeypatch):
    program = quiz.write(tmp_path)

    def full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))

    with quiz.serving(monkeypatch):
        clean = api.run(program, run_id="clean")
        full = quiz.cli("run", program, "--run-id", "full", preexec_fn=full_disk)
        assert full.returncode == 1 and "disk is full" in full.stderr
        assert 0 < api.show("full").usage.rollouts < clean.usage.rollouts
        assert api.resume("full").winner == clean.winner
    assert history("full") == history("clean")


def test_a_raised_budget_continues_the_search_and_admits_a_second_look(tmp_path, monkeypatch):
    with quiz.serving(monkeypatch) as server:
        first = api.run(quiz.write(tmp_path, 60, kinds=10), max_rollouts=90)
        before = history(first.run_id)
        assert api.resume(first.run_id) == first and len(server.requests) == first.usage.model_calls
        with pytest.raises(UsageError, match=r"need --max-rollouts \d+"):
            api.resume(first.run_id, max_rollouts=91)
        second = api.resume(first.run_id, max_rollouts=220)
    assert before[1].items() < history(first.run_id)[1].items()
    assert first.winner.score < second.winner.score and second.usage.rollouts <= 220
    assert len(server.requests) == second.usage.model_calls
    assert any("look 2 at the test split" in note for note in second.notes)


@pytest.mark.parametrize(
    "file, message", [("quiz.py", "quiz.py has changed"), ("tasks.jsonl", "tasks have changed")]
)
def test_a_changed_program_or_task_file_is_refused_and_the_run_stays_whole(
    file, message, tmp_path, monkeypatch
):
    program, stop = quiz.write(tmp_path, 3), threading.Event()
    with quiz.serving(monkeypatch):
        with pytest.raises(Stopped):
            api.run(
                program,
                run_id="r",
                stop=stop,
                on_event=lambda event: event.tag == "reflection" and stop.set(),
            )
        original = (tmp_path / file).read_text()
        (tmp_path / file).write_text(original.replace("kind", "sort"))
        with pytest.raises(UsageError, match=message):
            api.resume("r")
        (tmp_path / file).write_text(original)
        assert api.resume("r").verdict == "improved"


def test_a_resume_uses_the_tasks_that_the_run_recorded_however_files_are_read_by_then(tmp_path, monkeypatch):
    program, stop = quiz.write(tmp_path, 3), threading.Event()
    stop.set()
    with quiz.serving(monkeypatch):
        with pytest.raises(Stopped):
            api.run(program, run_id="r", stop=stop)
        monkeypatch.setattr(loading, "read_tasks", lambda *args, **options: pytest.fail("read again"))
        assert api.resume("r").verdict == "improved"


def test_the_best_so_far_of_a_stopped_run_can_be_shown_and_applied(tmp_path, monkeypatch):
    program, stop = quiz.write(tmp_path), threading.Event()

    def watch(event):
        if event.tag == "validated" and event.candidate:
            stop.set()

    with quiz.serving(monkeypatch), pytest.raises(Stopped):
        api.run(program, run_id="r", stop=stop, on_event=watch)
    found = api.show("r")
    assert (found.status, found.verdict, found.gain) == ("stopped", "unconfirmed", None)
    with pytest.raises(UsageError, match="--force"):
        api.apply("r")
    assert api.apply("r", force=True) == [program]
    assert {each.name: each.value for each in api.targets(program)} == found.winner.values


def test_a_program_that_imports_our_metrics_is_scored_again_once_they_have_changed(tmp_path, monkeypatch):
    text = quiz.PROGRAM.partition("def metric")[0] + "from optimizer_metrics import exact as metric\n"
    program = quiz.write(tmp_path, program=text)
    with quiz.serving(monkeypatch, lambda body: "yes"):
        first = api.run(program)
        monkeypatch.setattr(epochs, "METRICS_REVISION", epochs.METRICS_REVISION + 1)
        second = api.resume(first.run_id, max_rollouts=400)
    assert any("Our metrics have changed" in note for note in second.notes)
    assert second.usage.rollouts > first.usage.rollouts
