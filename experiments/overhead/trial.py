"""One run of one optimizer: its folder, its command, and what it has found so far."""

import argparse
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from experiments.overhead import world
from experiments.overhead.server import Served, serving
from optimizer.engine.journal.events import Proposed, Validated
from optimizer.engine.journal.home import Home

NAMES = {"ours": "optimize run", "gepa": "gepa.optimize", "dspy": "dspy.GEPA", "mlflow": "optimize_prompts"}
WORKERS = 16
FINAL_TEST = 2 * world.TEST
PROGRAM = """\
from world import grade

from optimizer import Score, llm, optimize

draft = optimize({!r})
check = optimize({!r})
tasks = "tasks.jsonl"


def main(task):
    return llm(task.input + "\\n" + llm(task.input, system=draft), system=check)


def metric(task, rollout):
    return Score(*grade(task.input, rollout.output))
""".format(*map(world.prompt, world.STAGES))


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--optimizers", nargs="+", choices=NAMES, default=list(NAMES))
    made.add_argument("--label", default="", help="measure ours afresh under this name, and keep the peers")
    return made


def key(optimizer: str, label: str, *settings: object) -> str:
    return "/".join(map(str, [optimizer + (f":{label}" if optimizer == "ours" else ""), *settings]))


def environment() -> dict[str, str]:
    """Without the user's keys and tracking server, and with nothing that would leave this machine."""
    mine = ("OPTIMIZE_", "OPENAI_", "MLFLOW_", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "CONDA_PREFIX")
    return {name: value for name, value in os.environ.items() if not name.startswith(mine)} | {
        "LITELLM_LOCAL_MODEL_COST_MAP": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "no_proxy": "127.0.0.1",
    }


@dataclass(frozen=True)
class PeerSettings:
    gepa: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `gepa.optimize`."""
    val: int = world.VAL
    """How many of the validation tasks the peer uses."""


@dataclass(frozen=True)
class Trial:
    optimizer: str
    folder: Path
    server: Served
    command: list[str]
    env: dict[str, str]

    def bests(self) -> list[tuple[float, dict[str, str]]]:
        """Each candidate that the optimizer has held to be its best, and since when."""
        if self.optimizer != "ours":
            lines = (self.folder / "best.jsonl").read_text().split("\n")[:-1]
            return [(at, values) for at, values in map(json.loads, lines)]
        if "run" not in (home := Home(self.folder / "home")).run_ids():
            return []
        with home.open("run") as journal:
            return [
                (entry.time, chosen.values)
                for entry in journal.entries(kinds=(Validated,))
                if isinstance(entry.event, Validated) and entry.event.best
                if (chosen := journal.get(Proposed, str(entry.event.candidate)))
            ]

    def rollouts(self, until: float = float("inf")) -> int:
        return sum(role == "draft" and at <= until for at, role in self.server.calls())

    def traces(self) -> int:
        with closing(sqlite3.connect(self.folder / "home" / "mlflow.db")) as store:
            return int(store.execute("SELECT count(*) FROM trace_info").fetchone()[0])

    @contextmanager
    def started(self) -> Iterator[psutil.Process]:
        """The command in a new process, which is ended on leaving."""
        with (self.folder / "output.log").open("w") as log:
            process = subprocess.Popen(self.command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        with process, ending(process.pid) as running:
            yield running

    def failure(self) -> SystemExit:
        return SystemExit(
            f"{NAMES[self.optimizer]} failed:\n{(self.folder / 'output.log').read_text()[-3000:]}"
        )


@contextmanager
def ending(pid: int) -> Iterator[psutil.Process]:
    process = psutil.Process(pid)
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.Error):
                    each.send_signal(signal.SIGKILL)


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    return False


@contextmanager
def prepared(
    optimizer: str,
    kind: str,
    seed: int,
    rollouts: int,
    latency: float,
    peer: PeerSettings | None = None,
    python: str = sys.executable,
) -> Iterator[Trial]:
    """`rollouts` is the optimizer's whole budget."""
    with (
        tempfile.TemporaryDirectory(prefix="overhead-", ignore_cleanup_errors=True) as name,
        serving(folder := Path(name), kind, seed, latency) as server,
    ):
        (folder / "home").mkdir()
        (folder / "tmp").mkdir()
        shutil.copy(_empty_store(), folder / "home" / "mlflow.db")
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test-key", "TMPDIR": str(folder / "tmp")}
        if optimizer == "ours":
            flags = {"max-rollouts": rollouts, "workers": WORKERS, "seed": seed, "run-id": "run"}
            arguments = ["optimizer", "run", str(_write_program(folder / "program", seed)), "--json"]
            arguments += ["--model=openai/scripted", *(f"--{flag}={value}" for flag, value in flags.items())]
            env["OPTIMIZE_HOME"] = str(folder / "home")
        else:
            order = {"seed": seed, "rollouts": rollouts, "workers": WORKERS, "env": env}
            order |= asdict(peer or PeerSettings())
            (folder / "order.json").write_text(json.dumps(order))
            (folder / "best.jsonl").touch()
            arguments = ["experiments.overhead.peers", optimizer]
            env["PYTHONPATH"] = str(Path(__file__).parents[2])
        yield Trial(optimizer, folder, server, [python, "-m", *arguments], environment() | env)


def _write_program(folder: Path, seed: int) -> Path:
    folder.mkdir()
    shutil.copy(world.__file__, folder)
    rows = [{"input": each, "split": split} for split, inputs in world.tasks(seed).items() for each in inputs]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "program.py").write_text(PROGRAM)
    return folder / "program.py"


def _empty_store() -> Path:
    """MLflow's tables take seconds to create, and only once in a project, so no run pays for them."""
    path = Home().path / "experiments" / "empty-mlflow.db"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        code = "import mlflow; mlflow.MlflowClient('sqlite:///new.db').search_experiments()"
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment(), check=True)
            (Path(folder) / "new.db").rename(path)
    return path
