"""What a rollout costs on each agent framework, beside the same agent on `llm` and on the bare SDK.

    python -m experiments.frameworks [--rounds N] [--latency SECONDS]

A rollout is the program's import, two model calls, one tool call and the metric, in the real sandbox and
through the real gateway. The model is scripted, and answers after `--latency`. The programs take turns, one
rollout at a time, so that other work on the machine weighs on all of them alike.
"""

import argparse
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

from experiments.results import publish, table
from optimizer.core.values import Outcome, Values
from optimizer.testing import ScriptedServer
from tests.frameworks.shop import ASSISTANTS, DILIGENT, rollouts, script

FRAMEWORKS = {
    "llm": "`llm`",
    "openai": "The `openai` SDK",
    "pydantic_ai": "Pydantic AI",
    "langgraph": "LangGraph",
    "openai_agents": "OpenAI Agents SDK",
}


def timed(roll_out: Callable[[Values], Outcome]) -> float:
    began = time.perf_counter()
    outcome = roll_out({"system": DILIGENT})
    if outcome.score != 1:
        raise RuntimeError(outcome.feedback)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--latency", type=float, default=0)
    flags = parser.parse_args()
    with ScriptedServer(script, latency=flags.latency) as model, ExitStack() as stack:
        os.environ.update(model.env)
        runners, first = {}, {}
        for name in FRAMEWORKS:
            runners[name] = stack.enter_context(rollouts(ASSISTANTS / f"on_{name}.py"))
            first[name] = timed(runners[name])
        turns = [{name: timed(runner) for name, runner in runners.items()} for _ in range(flags.rounds)]
    usual = {name: median(turn[name] for turn in turns) for name in FRAMEWORKS}
    rows = [
        [title, f"{first[name]:.1f} s", f"{1000 * usual[name]:.0f} ms"]
        + [f"{usual[name] / usual[plain]:.1f}" for plain in ("llm", "openai")]
        for name, title in FRAMEWORKS.items()
    ]
    header = ["Agent on", "Start, once", "Median rollout", "Times `llm`", "Times the SDK"]
    publish("frameworks", table(header, rows), usual)


if __name__ == "__main__":
    main()
