"""Tokens and seconds per rollout of the median example, as each of the embedded engine's savings is added.

A setting changes the rounding, and so what the model samples. To give every setting the same work, the
rollouts are recorded once, and a grammar then holds the model to each recorded reply.
"""

import argparse
import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from unittest.mock import patch
from urllib.request import ProxyHandler, Request, build_opener

from experiments.plots import bars
from experiments.results import Ledger, Row, mean_interval, publish, table
from optimizer import api
from optimizer.engine.models.embedded import weights
from optimizer.engine.models.embedded.engine import Engine
from optimizer.harness.protocols.grammar import literal
from optimizer.testing import Reply, ScriptedServer

PROGRAMS = Path(__file__).parents[1] / "programs"
REQUEST = "Fix the bug in median.py, then run the tests."
# Name: whether prefixes are reused, whether tokens are guessed ahead, and how many rollouts run at a time.
ARMS = {
    "Nothing reused": (False, False, 1),
    "Prefix cache": (True, False, 1),
    "And speculation": (True, True, 1),
    "And four slots": (True, True, 4),
}
COUNTS = ("prompt_n", "predicted_n", "draft_n_accepted")


@contextmanager
def started(model: str, guess: bool, slots: int) -> Iterator[Callable[[Row], Row]]:
    """A fresh engine, as a function from a request to its reply."""

    def complete(body: Row) -> Row:
        headers = {"Authorization": f"Bearer {engine.key}", "Content-Type": "application/json"}
        request = Request(f"{url}/chat/completions", json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            return dict(json.load(response))

    settings = {"OPTIMIZE_SLOTS": str(slots), "OPTIMIZE_DRAFT": "7" if guess else "0"}
    with patch.dict(os.environ, settings), closing(Engine(weights.locate(model, print))) as engine:
        url = engine.url()
        yield complete


def record(model: str, seed: int) -> Row:
    """One rollout's requests, each with a grammar that allows only the reply that it got."""
    requests: list[Row] = []

    def relay(body: Row) -> Reply:
        reply = complete(body)
        requests.append(body | {"grammar": f"root ::= {literal(reply['choices'][0]['message']['content'])}"})
        return Reply(raw=reply)

    with (
        started(model, guess=False, slots=1) as complete,
        ScriptedServer(relay) as server,
        patch.dict(os.environ, server.env),
        tempfile.TemporaryDirectory() as folder,
    ):
        shutil.copytree(PROGRAMS / "demo", Path(folder, "demo"))
        source = (PROGRAMS / "median.py").read_text()
        source = source.replace("llm(request,", f'llm({REQUEST!r}, protocol="small",')
        (program := Path(folder, "program.py")).write_text(source)
        api.evaluate(program, repeats=1, seed=seed)
    return {"requests": requests}


def replay(model: str, rollouts: Sequence[Row], cache: bool, guess: bool, slots: int) -> Row:
    def one(rollout: Row) -> Row:
        began = time.monotonic()
        counts = [complete(each | {"cache_prompt": cache})["timings"] for each in rollout["requests"]]
        seconds = time.monotonic() - began
        return {name: sum(each.get(name, 0) for each in counts) for name in COUNTS} | {"seconds": seconds}

    with started(model, guess, slots) as complete, ThreadPoolExecutor(slots) as pool:
        began = time.monotonic()
        rows = list(pool.map(one, rollouts))
        return {"rollouts": rows, "slots": slots, "seconds": (time.monotonic() - began) / len(rows)}


def ratio(before: Row, after: Row) -> str:
    """Paired by rollout. Rollouts that ran side by side have no time of their own, so no interval."""
    if after["slots"] > 1 or len(after["rollouts"]) == 1:
        return f"{after['seconds'] / before['seconds']:.2f}"
    pairs = zip(before["rollouts"], after["rollouts"], strict=True)
    logs = [math.log(new["seconds"] / old["seconds"]) for old, new in pairs]
    return "{:.2f} ({:.2f} to {:.2f})".format(*map(math.exp, mean_interval(logs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local", help="an embedded model")
    parser.add_argument("--rollouts", type=int, default=8)
    given = parser.parse_args()
    ledger, model = Ledger("engine"), given.model
    rollouts = [
        ledger.measure(f"{model}/recorded/{seed}", partial(record, model, seed))
        for seed in range(given.rollouts)
    ]
    rows = {
        name: ledger.measure(
            f"{model}/replayed/{len(rollouts)}/{name}", partial(replay, model, rollouts, *arm)
        )
        for name, arm in ARMS.items()
    }
    lines = [
        [
            name,
            *(f"{fmean(each[count] for each in row['rollouts']):.0f}" for count in COUNTS),
            f"{row['seconds']:.1f}",
            ratio(above, row) if above else "",
        ]
        for (name, row), above in zip(rows.items(), [None, *rows.values()], strict=False)
    ]
    header = ["Per rollout", "Tokens read", "Written", "Of those, guessed", "Seconds", "Over the row above"]
    seconds = {name: row["seconds"] for name, row in rows.items()}
    metrics = {f"seconds_{number}": each for number, each in enumerate(seconds.values())}
    publish("engine", table(header, lines), metrics, [bars("engine", "Seconds per rollout", seconds)])


if __name__ == "__main__":
    main()
