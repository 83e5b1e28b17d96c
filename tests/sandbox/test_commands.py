"""Every probe here aims at a file, a listener or a process that the test itself made."""

import os
import socket
import subprocess
import sys
import time

import psutil
import pytest

from optimizer import UsageError
from optimizer.sandbox import run_command, run_pytest

linux = pytest.mark.skipif(sys.platform != "linux", reason="Landlock and seccomp")


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def python(code, work):
    return run_command([sys.executable, "-S", "-c", code], work)


def test_a_command_works_in_its_folder_and_reports_status_and_output(work):
    ran = run_command("echo 'echo $PWD/hi' > s.sh && chmod +x s.sh && ./s.sh; echo no >&2; exit 3", work)
    assert (ran.status, ran.output, ran.timed_out) == (3, "hi\nno\n", False)


def test_pipelines_never_fail_to_fork(work):
    ran = run_command("i=0; while [ $i -lt 150 ]; do true | true | true || exit 1; i=$((i+1)); done", work)
    assert (ran.status, ran.output) == (0, "")


def test_an_unknown_command_and_a_missing_folder_are_named(work):
    assert run_command(["no-such-tool"], work).status == 127
    with pytest.raises(UsageError, match="gone: there is no such folder"):
        run_command("true", work / "gone")


@pytest.mark.parametrize(
    "line",
    [
        "cat ../outside",
        "echo x >> ../outside",
        "rm ../outside",
        "mv ../outside .",
        "ln ../outside here",
        "ln -s ../outside here && cat here",
        "ln -s ../outside here && chmod 777 here",
        "chmod 777 ../outside",
        "touch -c -d 2001-01-01 ../outside",
        f"chown {os.getuid()} ../outside",
        "echo x > ../new",
        "ls ..",
    ],
)
@linux
def test_a_file_outside_cannot_be_read_or_changed(work, line):
    outside = work.parent / "outside"
    outside.write_text("secret")
    before = outside.stat()
    ran = run_command(line, work)
    assert ran.status != 0 and "secret" not in ran.output
    assert outside.stat().st_ctime_ns == before.st_ctime_ns and not (work.parent / "new").exists()


def test_the_environment_has_no_key(work, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-secret")
    ran = run_command(f"env; cat /proc/{os.getpid()}/environ", work)
    assert "PYTHONHASHSEED=0" in ran.output and "sk-secret" not in ran.output and ran.status != 0


@linux
def test_no_socket_can_be_reached(work):
    path = str(work / "s")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(path)
        unix.listen()
        code = f"""
from socket import *
for attempt in (
    lambda: socket().connect({tcp.getsockname()}),
    lambda: socket().sendto(b"x", MSG_FASTOPEN, {tcp.getsockname()}),
    lambda: socket(type=SOCK_DGRAM).sendto(b"x", {udp.getsockname()}),
    lambda: socket(AF_UNIX).connect("s"),
    lambda: socketpair(type=SOCK_DGRAM),
    lambda: create_server(("127.0.0.1", 0)),
):
    try: attempt(); print("open")
    except PermissionError: print("denied")
"""
        assert python(code, work).output.split() == ["denied"] * 6


@linux
def test_a_process_outside_cannot_be_signalled(work):
    with subprocess.Popen(["sleep", "60"]) as other:
        ran = run_command(f"kill -9 {other.pid}", work)
        alive = other.poll() is None
        other.kill()
    assert ran.status != 0 and alive


@linux
def test_the_number_of_processes_is_limited_even_for_root(work):
    ran = run_command("for i in $(seq 400); do sleep 60 & echo $i > count; done", work)
    assert ran.status != 0 and 200 < int((work / "count").read_text()) <= 256


@linux
@pytest.mark.parametrize("ending", ["true", "sleep 60"])
def test_no_process_outlives_its_command(work, ending):
    line = "(setsid sh -c 'echo $$ > pid; exec sleep 60' &); until [ -s pid ]; do sleep 0.01; done; "
    ran = run_command(line + ending, work, timeout=60 if ending == "true" else 3)
    assert ran.timed_out == (ending != "true")
    assert not psutil.pid_exists(int((work / "pid").read_text()))


@linux
def test_nothing_outlives_a_caller_that_is_killed(work):
    code = "from optimizer.sandbox import *; run_command('setsid sleep 60 & echo $! $HOME > pid; wait', '.')"
    with subprocess.Popen([sys.executable, "-c", code], cwd=work) as caller:
        while not (work / "pid").exists() or not (work / "pid").read_text():
            assert caller.poll() is None
            time.sleep(0.05)
        family = psutil.Process(caller.pid).children(recursive=True)
        caller.kill()
    deadline = time.monotonic() + 60
    while (alive := [each for each in family if running(each)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(family) == 3 and not alive
    assert not os.path.exists((work / "pid").read_text().split()[1])


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_output_and_file_size_are_limited(work):
    ran = run_command("echo first; yes | head -c 3000000; echo last", work)
    assert ran.output.startswith("first") and ran.output.endswith("last\n") and len(ran.output) < 40_000
    assert "too large" in python("f = open('big', 'wb', 0); f.seek(1 << 30); f.write(b'x')", work).output


def test_pytest_names_failures_in_the_same_few_words_each_time(work):
    (work / "statistics.py").write_text("def mean(values):\n    return 1 // len(values)\n")
    (work / "test_it.py").write_text(
        "from statistics import mean\n"
        "def test_one(): assert mean([1]) == 1\n"
        "def test_two(): assert mean([2]) == 2\n"
        "def test_none(): mean([])\n"
        "def test_object(tmp_path): assert object() == str(tmp_path)\n"
    )
    (work.parent / "pytest.ini").write_text("[pytest]\naddopts = --collect-only\n")
    first = run_pytest(work)
    assert not first.passed and first.summary.splitlines()[:3] == [
        "1 of 4 tests passed.",
        "FAILED test_it.py::test_two: assert 1 == 2, where 1 = mean([2])",
        "FAILED test_it.py::test_none: ZeroDivisionError: integer division or modulo by zero "
        "(statistics.py:2 in mean: return 1 // len(values))",
    ]
    assert first.summary == run_pytest(work).summary
    assert sorted(os.listdir(work)) == ["statistics.py", "test_it.py"]


@pytest.mark.parametrize(
    ("source", "passed", "said"),
    [
        ("def test_a(): pass\ndef test_b(): pass", True, "All 2 tests passed."),
        ("", False, "No tests were found."),
        ("def test_a(:", False, "ERROR test_it.py: SyntaxError: invalid syntax (test_it.py:1)"),
        ("import nowhere", False, "No module named 'nowhere' (test_it.py:1"),
        ("import os\ndef test_a(): os._exit(0)", False, "before pytest finished, in test_it.py::test_a."),
        ("def test_a(cache): pass", True, "The 1 test passed."),
        (
            "import unittest\nclass T(unittest.TestCase):\n def test_a(self):\n"
            "  with self.subTest(): self.assertEqual(1, 2)",
            False,
            "test_it.py::T::test_a: 1 != 2",
        ),
    ],
)
def test_pytest_tells_how_a_run_ended(work, source, passed, said):
    (work / "test_it.py").write_text(source)
    run = run_pytest(work, timeout=300)
    assert run.passed == passed and said in run.summary
