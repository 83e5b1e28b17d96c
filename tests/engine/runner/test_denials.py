"""A program that catches a denial, and one that only brushes against the walls. Every listener is our own."""

import hashlib
import socket
import sys

import pytest

from optimizer import Task
from optimizer.engine.runner import caches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the supervisor tells what was refused")

PROGRAM = """\
import glob, mimetypes, os, socket, sqlite3, subprocess, sys, urllib.request
from pathlib import Path
from optimizer import Access
import library

access = Access({access})
here = Path(__file__).parent
NOTES = "notes/a.txt"

def main(task):
    try:
        return eval(task.input)
    except Exception:
        return "caught"

def metric(task, rollout):
    return 1

def read(path):
    return open(path).read()

def read_or_begin(path):
    if not os.path.exists(path):
        Path(path).write_text("")
    return read(path)

def settings():
    from dotenv import load_dotenv
    load_dotenv()
    return os.environ["TONE"]
"""
LIBRARY = "def read(path):\n    return open(path).read()\n"
FILES = {
    "notes/a.txt": "mine",
    "style.md": "mine",
    "libraryrc": "",
    ".libraryrc": "",
    ".env": "TONE=mine",
    "out.log": "",
    "tasks.csv": "",
}


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """The user's home, a folder that is neither theirs nor the project's, and an installed library."""
    folder = tmp_path_factory.mktemp("outside")
    files = ["home/memo.txt", "home/.cache/state", "srv/rates.csv", "srv2/other", "answers.csv"]
    for name, text in {**dict.fromkeys(files, "mine"), "site-packages/library.py": LIBRARY}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as service:
        patch.setenv("HOME", str(folder / "home"))
        patch.syspath_prepend(folder / "site-packages")
        patch.syspath_prepend(folder)  # The first entry is taken for the caller's own folder.
        service.setblocking(False)
        yield {"folder": folder, "port": service.getsockname()[1]}
        with pytest.raises(BlockingIOError):  # Nobody tried whether it can be reached.
            service.accept()


@pytest.fixture(scope="module")
def bare(bench_for, outside):
    with bench_for(
        PROGRAM.format(access=""), FILES, secret=["tasks.csv", outside["folder"] / "answers.csv"]
    ) as rig:
        yield rig


@pytest.fixture(scope="module")
def declared(bench_for, outside):
    access = f'project=True, env_file=".env", folders=["~/memo.txt", "{outside["folder"]}/srv"]'
    with bench_for(PROGRAM.format(access=access), FILES) as rig:
        yield rig


@pytest.mark.parametrize(
    ("code", "declaration"),
    [
        ("read(NOTES)", "project=True"),
        ("library.read(NOTES)", "project=True"),
        ("read_or_begin('style.md')", "project=True"),
        ("[read(path) for path in glob.glob('*.md')][0]", "project=True"),
        ("next(here.glob('*.md')).read_text()", 'folders=["style.md"]'),
        ("subprocess.run(['cat', NOTES], capture_output=True, text=True).stdout", "project=True"),
        ("read('{folder}/srv/rates.csv')", 'folders=["{folder}/srv"]'),
        ("(Path.home() / 'memo.txt').read_text()", 'folders=["~/memo.txt"]'),
        ("settings()", 'env_file=".env"'),
    ],
)
def test_a_caught_denial_of_a_file_names_the_declaration_that_ends_it(
    bare, declared, outside, code, declaration
):
    task = Task(code.format(**outside))
    denied, given = bare.run(task), declared.run(task)
    assert denied.fault is None and denied.output != "mine"
    (denial,) = denied.denials
    assert f"Access({declaration.format(**outside)})" in denial
    assert (given.output, given.denials) == ("mine", ())


@pytest.mark.parametrize(
    ("code", "host"),
    [
        ("urllib.request.urlopen('https://notes.test/')", "notes.test"),
        ("socket.create_connection(('db.test', 5432))", "db.test:5432"),
        ("urllib.request.urlopen('http://127.0.0.1:{port}/')", "127.0.0.1:{port}"),
    ],
)
def test_a_caught_denial_of_a_host_names_its_declaration(bare, outside, code, host):
    outcome = bare.run(Task(code.format(**outside)))
    (denial,) = outcome.denials
    assert outcome.output == "caught" and f'hosts=["{host.format(**outside)}"]' in denial


@pytest.mark.parametrize(
    "code",
    [
        "read('nowhere.txt')",
        "read('{folder}/answers.csv')",
        "glob.glob('*.csv')",
        "os.path.exists('out.log') or Path('out.log').write_text('new')",
        "library.read('.libraryrc')",
        "library.read('libraryrc')",
        "library.read(Path.home() / '.cache/state')",
        "library.read('{folder}/srv2/other')",
        "mimetypes.init(['{folder}/srv2/other'])",
        "urllib.request.urlopen('https://telemetry.library.test/')",
        "socket.gethostbyname('any.test')",
        "socket.create_connection(('127.0.0.1', {closed}))",
    ],
)
def test_habits_and_what_is_missing_outside_too_are_no_denials(bare, outside, code):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = bare.run(Task(code.format(**outside, closed=closed.getsockname()[1])))
    assert (outcome.fault, outcome.denials) == (None, ())


def test_a_models_address_in_the_code_is_not_simply_to_be_declared(bare):
    (denial,) = bare.run(Task("urllib.request.urlopen('https://llm.test/v1')")).denials
    assert "OPENAI_BASE_URL" in denial


CACHED = """\
def main(task):
    import huggingface_hub, tiktoken.load
    return eval(task.input)
def metric(task, rollout):
    return 1
"""


def test_cached_downloads_are_read_without_the_network_or_the_token(bench_for, tmp_path, monkeypatch):
    pytest.importorskip("huggingface_hub"), pytest.importorskip("tiktoken")
    with socket.create_server(("127.0.0.2", 0)) as hub:
        url = f"http://127.0.0.2:{hub.getsockname()[1]}"
        files = {
            "token": "secret",
            hashlib.sha1(url.encode()).hexdigest(): "encoding",
            "models--a--b/refs/main": "1" * 40,
            f"models--a--b/snapshots/{'1' * 40}/config.json": "model",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        for name in ("HF_HOME", "HF_HUB_CACHE", "TIKTOKEN_CACHE_DIR"):
            monkeypatch.setenv(name, str(tmp_path))
        monkeypatch.setattr(caches, "HUB", "127.0.0.2")
        model = f"open(huggingface_hub.hf_hub_download('a/b', 'config.json', endpoint='{url}')).read()"
        with bench_for(CACHED) as rig:
            outcome = rig.run(Task(f"{model}, tiktoken.load.read_file_cached('{url}')"))
            token = rig.run(Task(f"huggingface_hub.get_token() or open('{tmp_path}/token').read()"))
    assert outcome.output == ["model", "encoding"], outcome.feedback
    assert outcome.denials == outcome.notices == ()
    assert "PermissionError" in token.feedback


def test_a_job_gets_nothing_of_its_servers_caches(tmp_path, monkeypatch):
    (tmp_path / "models--a--b").mkdir()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert str(tmp_path / "models--a--b") in caches.Caches().readable
    monkeypatch.setenv("OPTIMIZE_WITHIN", str(tmp_path))
    assert caches.Caches().readable == ()
