"""A real cluster of two nodes. Each has its own empty disk where the driver keeps the program."""

import json
import os
import subprocess
import sys
import threading

import pytest

from optimizer.engine.journal.events import RolledOut, Started, StatusChanged
from optimizer.engine.journal.home import Home
from optimizer.testing import ScriptedServer
from tests import rig
from tests.engine.runner.cluster import nodes

pytest.importorskip("ray", reason="Ray is not installed")

PROGRAM = """
import os
from pathlib import Path

from optimizer import Access, Score, Task, llm, optimize

import reading

access = Access(folders=["data"], env=["REGION"])
system = optimize("Repeat the word.")
tasks = "data/tasks.csv"


def main(task):
    here = Path(__file__).parent
    paths = here / "data/note.txt", here / "data/tasks.csv", ".env", here / "data/fig/answer.txt"
    seen = [reading.read(each) for each in paths]
    seen += [os.environ["REGION"], "test-key" in str(os.environ)]
    return [llm(reading.read("word.txt"), system=system), seen, os.stat(".").st_dev]


def metric(task, rollout):
    return rollout.output[0] == (task.hidden / "answer.txt").read_text()
"""
READING = """
def read(path):
    try:
        return open(path).read()
    except OSError:
        return "denied"
"""
WORDS = ["pear", "plum", "fig"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    files = {"shout.py": PROGRAM, "reading.py": READING, "data/note.txt": "note"}
    files["data/tasks.csv"] = "input,files,hidden\n" + "".join(f"{w},../{w},{w}\n" for w in WORDS)
    for word in WORDS:
        files |= {
            f"{word}/word.txt": word,
            f"{word}/.env": "KEY=1",
            f"data/{word}/answer.txt": word.upper(),
        }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def cluster(project):
    if not nodes.can_hide_folders():
        pytest.skip("mount namespaces are not available, so the nodes cannot be kept from sharing folders")
    with nodes.cluster(hidden=project) as running:
        yield running


def start(project, model, *flags, program="shout.py"):
    env = os.environ | model.env | nodes.LOOPBACK_ONLY | {"OPTIMIZE_TRACKING": "off", "REGION": "north"}
    command = [sys.executable, "-m", "optimizer", "run", program, "--json", "--workers", "4", *flags]
    return subprocess.Popen(
        command, cwd=project, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    printed, progress = process.communicate()
    assert process.returncode == 0, progress
    result = json.loads(printed)
    with Home().open(result["run_id"]) as journal:
        return (
            result,
            {each.key: each.outcome for each in journal.all(RolledOut)},
            journal.get(Started).sandbox,
        )


def scores(rollouts):
    return {key: (each.score, each.fault, each.output[:2]) for key, each in rollouts.items()}


def test_sigterm_stops_a_run_on_the_cluster_resumably(project, cluster):
    gate = threading.Event()
    with ScriptedServer(lambda body: gate.wait(200) and "") as model:
        process = start(project, model, "--ray", cluster[0], "--run-id", "stopped")
        rig.until(lambda: model.requests or process.poll() is not None)
        process.terminate()
        _, progress = process.communicate()
        gate.set()
    assert process.returncode == 1, progress
    with Home().open("stopped") as journal:
        assert (journal.last(StatusChanged).status, journal.count(RolledOut)) == ("stopped", 0)


def test_two_nodes_find_what_one_machine_finds_even_if_one_is_killed_midway(project, cluster):
    address, _, other = cluster
    with ScriptedServer(rig.script) as model:
        alone, expected, enforced = finish(start(project, model))
        spread, rollouts, on_nodes = finish(start(project, model, "--ray", address))
    assert alone["verdict"] == "improved"
    assert (spread["winner"], spread["gain"], on_nodes) == (alone["winner"], alone["gain"], enforced)
    assert scores(rollouts) == scores(expected)
    assert all(each.output[1] == ["note", *["denied"] * 3, "north", False] for each in rollouts.values())
    disks = {each.output[2] for each in rollouts.values()}
    assert len(disks) == 2
    assert project.stat().st_dev not in disks

    held, gate = [], threading.Event()

    def script(body):
        if "capitals" in body["messages"][0]["content"] and not gate.is_set():
            held.append(body)
            gate.wait(200)
        return rig.script(body)

    with ScriptedServer(script) as model:
        process = start(project, model, "--ray", address)
        rig.until(lambda: len(held) >= 4 or process.poll() is not None)  # Two on each node.
        other.kill()
        gate.set()
        survived, rollouts, _ = finish(process)
    assert (survived["winner"], survived["gain"]) == (alone["winner"], alone["gain"])
    assert scores(rollouts) == scores(expected)
    assert {each.output[2] for each in rollouts.values()} == disks


@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "nonsense"])
def test_an_address_with_no_cluster_is_explained(project, address):
    with ScriptedServer(rig.script) as model:
        process = start(project, model, "--ray", address.format(port=rig.free_port()))
        _, progress = process.communicate()
    assert (process.returncode, model.requests) == (2, [])
    assert "Cannot join the Ray cluster" in progress
