"""What a long agent costs in disk space, time and memory: the real commands, on a scripted model.

python -m experiments.storage
python -m experiments.storage --steps 1000 --page-bytes 200 --commands exec [--revision 6dadf15]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.environments import revision_python
from experiments.overhead.meter import metered
from experiments.overhead.trial import environment
from experiments.results import publish, table
from optimizer.testing import Reply, ScriptedServer, call

PAGE_BYTES = 24_000
ROOMY = {"OPTIMIZE_CONTEXT": "10000000"}
"""So that the harness leaves nothing out of the history."""
COLUMNS = {
    "sent": "Requests, MB",
    "stored": "Stored, MB",
    "seconds": "Seconds",
    "largest_megabytes": "Largest process's peak, MB",
}


def reader(page_bytes: int = PAGE_BYTES) -> str:
    """The agent's program."""
    return f"""\
import random

from optimizer import llm


def read(page: int) -> str:
    return random.Random(page).randbytes({page_bytes // 2}).hex()


def main(task):
    return llm("Read every page.", tools=[read], max_steps=100_000)


def metric(task, rollout):
    return rollout.output == "Done."
"""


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


def measure(python: str, command: str, steps: int, page_bytes: int) -> dict[str, float]:
    """One run's figure for each of `COLUMNS`."""
    script = Reading(steps)
    with ScriptedServer(script) as model, tempfile.TemporaryDirectory() as folder:
        Path(folder, "reader.py").write_text(reader(page_bytes))
        home = Path(folder, "home")
        env = environment() | model.env | ROOMY | {"OPTIMIZE_TRACKING": "off", "OPTIMIZE_HOME": str(home)}
        used = metered([python, "-m", "optimizer", command, "reader.py"], Path(folder), env)
        if len(model.requests) != steps + 1:
            raise RuntimeError(f"The agent did not read {steps} pages.")
        stored = sum(path.stat().st_size for path in home.rglob("*") if path.is_file())
    return used | {"sent": script.received / 1e6, "stored": stored / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200, help="beside a tenth as many")
    parser.add_argument("--page-bytes", type=int, default=PAGE_BYTES, help="what each tool call returns")
    parser.add_argument("--commands", nargs="+", choices=["exec", "eval"], default=["exec", "eval"])
    parser.add_argument("--revision", help="a git revision to measure as well")
    given = parser.parse_args()
    pythons = {"this tree": sys.executable}
    if given.revision:
        pythons[given.revision] = revision_python(given.revision)
    lengths = given.steps // 10, given.steps
    lines = []
    metrics: dict[str, float] = {}
    for command in given.commands:
        for code, python in pythons.items():
            measure(python, command, 1, given.page_bytes)  # So that no figure includes compiling modules.
            short, long = (measure(python, command, steps, given.page_bytes) for steps in lengths)
            cells = [f"{short[key]:.1f}, {long[key]:.1f}: {long[key] / short[key]:.1f} ×" for key in COLUMNS]
            lines.append([f"`{command}`, {code}", *cells])
            metrics |= {f"{command} {code} {key}": long[key] for key in COLUMNS}
    header = [f"{lengths[0]} and {lengths[1]} steps", *COLUMNS.values()]
    publish("storage", table(header, lines), metrics)


if __name__ == "__main__":
    main()
