"""Tokens and seconds per rollout of the median example, as each of the embedded engine's savings is added."""

import argparse
import json
import os
import shutil
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.request import ProxyHandler, Request, build_opener

from experiments.plots import bars
from experiments.results import Ledger, Row, publish, table
from optimizer import api
from optimizer.models.embedded import weights
from optimizer.models.embedded.engine import Engine
from optimizer.testing import Reply, ScriptedServer

PROGRAMS = Path(__file__).parents[1] / "programs"
REQUEST = "Fix the bug in median.py, then run the tests."
# Name: whether prefixes are reused, whether tokens are guessed ahead, and how many rollouts run at a time.
ARMS = {
    "Nothing reused": (False, False, 1),
    "Prefix cache": (True, False, 1),
    "And speculation (the default)": (True, True, 1),
    "And four slots": (True, True, 4),
}


def measure(model: str, rollouts: int, cache: bool, guess: bool, slots: int) -> Row:
    """The rollouts reach the engine through a relay, which keeps the engine's own counts."""
    counts: list[Row] = []

    def relay(body: dict[str, Any]) -> Reply:
        headers = {"Authorization": f"Bearer {engine.key}", "Content-Type": "application/json"}
        request = Request(
            f"{url}/chat/completions", json.dumps(body | {"cache_prompt": cache}).encode(), headers
        )
        began = time.monotonic()
        with build_opener(ProxyHandler({})).open(request) as response:
            reply = json.load(response)
        counts.append(reply["timings"] | {"began": began, "ended": time.monotonic()})
        return Reply(raw=reply)

    settings = {"OPTIMIZE_SLOTS": str(slots)} | ({} if guess else {"OPTIMIZE_DRAFT": "0"})
    with (
        ScriptedServer(relay) as server,
        patch.dict(os.environ, server.env | settings),
        closing(Engine(weights.locate(model, print))) as engine,
        tempfile.TemporaryDirectory() as folder,
    ):
        url, source = engine.url(), (PROGRAMS / "median.py").read_text()
        shutil.copytree(PROGRAMS / "demo", Path(folder, "demo"))
        source = source.replace("llm(request,", f'llm({REQUEST!r}, protocol="small",')
        (program := Path(folder, "program.py")).write_text(source)
        found = api.evaluate(program, repeats=rollouts, workers=slots)
    totals = {
        name: sum(each.get(name, 0) for each in counts)
        for name in ("prompt_n", "predicted_n", "draft_n_accepted")
    }
    totals["seconds"] = max(each["ended"] for each in counts) - min(each["began"] for each in counts)
    return {name: total / rollouts for name, total in totals.items()} | {"score": found.score}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local", help="an embedded model")
    parser.add_argument("--rollouts", type=int, default=4)
    given = parser.parse_args()
    ledger = Ledger("engine")
    rows = {
        name: ledger.measure(
            f"{given.model}/{given.rollouts}/{name}", partial(measure, given.model, given.rollouts, *arm)
        )
        for name, arm in ARMS.items()
    }
    seconds = {name: row["seconds"] for name, row in rows.items()}
    lines = [
        [
            name,
            *(f"{row[each]:.0f}" for each in ("prompt_n", "predicted_n", "draft_n_accepted", "seconds")),
            f"{row['seconds'] / seconds['Nothing reused']:.2f} ×",
            f"{row['score']:.0%}",
        ]
        for name, row in rows.items()
    ]
    header = ["Engine", "Tokens read", "Written", "Of those, guessed", "Seconds", "Over the first", "Score"]
    metrics = {f"seconds_{number}": each for number, each in enumerate(seconds.values())}
    publish("engine", table(header, lines), metrics, [bars("engine", "Seconds per rollout", seconds)])


if __name__ == "__main__":
    main()
