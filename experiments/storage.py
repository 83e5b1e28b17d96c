"""What a long agent costs in disk space: a real `exec` and a real `eval`, on a scripted model."""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from experiments.results import publish, table
from optimizer import api
from optimizer.testing import Reply, ScriptedServer, call

PAGE_BYTES = 24_000
READER = f"""\
import random

from optimizer import llm


def read(page: int) -> str:
    return random.Random(page).randbytes({PAGE_BYTES // 2}).hex()


def main(task):
    return llm("Read every page.", tools=[read], max_steps=1000)


def metric(task, rollout):
    return rollout.output == "Done."
"""
ROOMY = {"OPTIMIZE_CONTEXT": "10000000"}
"""So that the harness leaves nothing out of the history."""


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Reading:
    """A script that reads so many pages, and counts the bytes that it is sent."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.received = 0

    def __call__(self, body: dict[str, Any]) -> str | Reply:
        self.received += len(json.dumps(body))
        read = sum(message["role"] == "tool" for message in body["messages"])
        body.clear()  # The server keeps every request.
        return call("read", page=read) if read < self.steps else "Done."


def stored(command: str, steps: int) -> tuple[int, int]:
    """The bytes of the run's folder, and of its requests to the model."""
    script = Reading(steps)
    with ScriptedServer(script) as model, tempfile.TemporaryDirectory() as folder:
        os.environ.update(model.env | ROOMY | {"OPTIMIZE_TRACKING": "off"})
        program = Path(folder, "reader.py")
        program.write_text(READER)
        home = Path(folder, "home")
        if command == "exec":
            done = api.execute(program, home=home).output == "Done."
        else:
            done = api.evaluate(program, home=home).score == 1
        if not done or len(model.requests) != steps + 1:
            raise RuntimeError(f"The agent did not read {steps} pages.")
        return size(home), script.received


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    most = parser.parse_args().steps
    lines = []
    metrics = {}
    for command in ("exec", "eval"):
        few, _ = stored(command, most // 10)
        many, sent = stored(command, most)
        megabytes = [f"{count / 1e6:.1f}" for count in (most * PAGE_BYTES, sent, many)]
        lines.append([f"`{command}`", *megabytes, f"{many / few:.1f}"])
        metrics[f"{command}_bytes"] = many
    header = [f"{most} steps", "Tool output, MB", "Requests, MB", "Stored, MB", f"Times {most // 10} steps"]
    publish("storage", table(header, lines), metrics)


if __name__ == "__main__":
    main()
