"""Records the kinds of run that `record.py` does not reach, inside a git repository with a src/ layout:

python -m tests.formats.kinds tests/formats/kinds-2.json
"""

import json
import os
import re
import sys
import tempfile
import threading
import zlib
from contextlib import suppress
from pathlib import Path

from optimizer import api
from optimizer.core.errors import Stopped
from optimizer.engine.journal.events import Proposed, Validated
from optimizer.testing import ScriptedServer, call
from tests import quiz, rig
from tests.formats.record import save

FIRST_HEAT = 16
LABELS = ("refund", "delivery", "account")
PROGRAMS = {
    "wording.py": 'from optimizer import optimize\n\nsystem = optimize("Name the topic.")\n',
    "labels.py": """\
from optimizer import llm, optimize
from optimizer_metrics import exact
from wording import system

shots = optimize([], examples=3)
tasks = "tickets.csv"
metric = exact


def main(task):
    return llm(task.input, system=system, examples=shots)
""",
    "typed.py": """\
from optimizer import Task, optimize

depth = optimize(1, low=1, high=8)
style = optimize("terse", choices=["terse", "full"])
tasks = [Task(at, at % 8 + 1) for at in range(18)]


def main(task):
    return depth + (style == "full")


def metric(task, rollout):
    return rollout.output >= task.expected
""",
    "agent.py": '''\
from optimizer import interrupt, llm


def send(to: str) -> str:
    """Send the reply."""
    interrupt("send", f"Send it to {to}?")
    return f"sent to {to}"


def main(task):
    return llm("Send the reply.", tools=[send])
''',
}


def model(body):
    text = json.dumps(body["messages"])
    last = body["messages"][-1]
    if body.get("tools"):
        return last["content"] if last["role"] == "tool" else call("send", to="support")
    if "kind-" in text:
        # Every third task is beyond it, and which ones depends on the prompt: a race stays close.
        missed = zlib.crc32(text.encode()) % 3 == 0
        return quiz.model(body) if quiz.is_reflection(body) or not missed else "no"
    if quiz.is_reflection(body):
        return f"<new_value>Name the topic: {' or '.join(LABELS)}.</new_value>"
    topic = re.search("|".join(LABELS), last["content"])[0]
    is_known = topic in json.dumps(body["messages"][:-1]) and not last["content"].endswith(("1", "4", "7"))
    return topic if is_known else "other"


def write_project(root):
    evals = root / "shop/evals"
    for folder in (evals, root / "shop/.git", root / "shop/src/shop"):
        folder.mkdir(parents=True)
    (root / "shop/.git/HEAD").write_text("ref: refs/heads/main\n")
    (root / "shop/pyproject.toml").write_text('[project]\nname = "shop"\n')
    (root / "shop/src/shop/__init__.py").write_text("")
    for name, text in PROGRAMS.items():
        (evals / name).write_text(text)
    # Polish in Windows-1250, and a column that repeats the answer: later releases read both differently.
    rows = [
        f"Proszę o zwrot pieniędzy: {LABELS[at % 3]} {at};" + f"{LABELS[at % 3]};" * 2 for at in range(36)
    ]
    (evals / "tickets.csv").write_bytes("\r\n".join(["input;expected;topic;", *rows]).encode("cp1250"))
    quiz.write(evals, 120, kinds=6)
    return evals


def run_until(program, home, has_come, **options):
    stop = threading.Event()

    def watch(event):
        if has_come(event):
            stop.set()

    with suppress(Stopped):
        api.run(program, home=home, workers=1, on_event=watch, stop=stop, **options)
    assert stop.is_set()


def record(root):
    evals, home = write_project(root), root / "home"
    os.chdir(evals)

    def third_candidate(event):
        return isinstance(event, Proposed) and event.id == 2

    def second_heat(event):
        return isinstance(event, Validated) and event.candidate > 0 and event.tasks > FIRST_HEAT

    with ScriptedServer(model) as server:
        os.environ.update(server.env, OPTIMIZE_TRACKING="off")
        run_until(evals / "labels.py", home, third_candidate, run_id="labels", max_rollouts=90)
        run_until(evals / "typed.py", home, third_candidate, run_id="typed", max_rollouts=60)
        run_until(evals / "quiz.py", home, second_heat, run_id="heats", max_rollouts=220)
        api.execute(evals / "agent.py", home=home, run_id="paused")
        files = {"typed.py": PROGRAMS["typed.py"]}
        with rig.Server(home, server.env, "--concurrency", "0") as service:
            service.submit({"files": files, "program": "typed.py", "options": {"max_rollouts": 30}})
    return save(root)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        target.write_text(json.dumps(record(Path(folder).resolve()), indent=0) + "\n")
