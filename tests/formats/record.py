"""Records a home with every kind of store, as text. Run it once for each new format, and keep the old ones:

python -m tests.formats.record tests/formats/format-4.json
"""

import json
import os
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

from optimizer import api
from optimizer.core.errors import Stopped
from optimizer.engine.journal.events import RolledOut
from optimizer.testing import ScriptedServer
from tests import quiz, rig

ROOT, PYTHON = "@ROOT@", "@PYTHON@"
AGENT = """\
from optimizer import interrupt, llm


def main(task):
    return [llm("kind-1"), interrupt("send", "Send it"), llm("kind-2, by rule-2")]
"""


def save(root):
    files = {}
    for path in sorted(each for each in root.rglob("*") if each.is_file()):
        if path.suffix == ".db":
            with closing(sqlite3.connect(path)) as db:
                lines = [
                    *db.iterdump(),
                    f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};",
                ]
        elif path.suffix not in (".html", ".log", ".lock", ".db-wal", ".db-shm", ".pyc"):
            lines = path.read_bytes().decode(errors="surrogateescape").split("\n")
        else:
            continue
        files[str(path.relative_to(root))] = [
            line.replace(str(root), ROOT).replace(sys.executable, PYTHON) for line in lines
        ]
    return files


def restore(files, root):
    for name, lines in files.items():
        text = "\n".join(lines).replace(ROOT, str(root)).replace(PYTHON, sys.executable)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".db"):
            with closing(sqlite3.connect(root / name)) as db:
                db.executescript(f"PRAGMA journal_mode = WAL; {text}")
        else:
            (root / name).write_bytes(text.encode(errors="surrogateescape"))


def record(root):
    os.chdir(root)
    home, stop = root / "home", threading.Event()
    program = quiz.write(root, 15, kinds=3)
    (root / "agent.py").write_text(AGENT)

    def at_the_test(event):
        if isinstance(event, RolledOut) and event.phase == "test":
            stop.set()

    with ScriptedServer(quiz.model) as model:
        os.environ.update(model.env, OPTIMIZE_TRACKING="off")
        api.run(program, home=home, run_id="finished", max_rollouts=24, workers=1)
        with suppress(Stopped):
            api.run(
                program,
                home=home,
                run_id="stopped",
                max_rollouts=40,
                workers=1,
                on_event=at_the_test,
                stop=stop,
            )
        api.execute(root / "agent.py", home=home, run_id="paused")
        with rig.Server(home, model.env, "--concurrency", "0") as server:
            server.submit(rig.submission())
    return save(root)


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        target.write_text(json.dumps(record(Path(folder).resolve()), indent=0) + "\n")
