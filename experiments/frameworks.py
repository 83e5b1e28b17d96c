"""What a rollout costs on each agent framework, beside the same agent on `llm` and on the bare SDK.

    python -m experiments.frameworks [--rounds N] [--latency SECONDS]

A rollout is the program's import, two model calls, one tool call and the metric, in the real sandbox and
through the real gateway. The model is scripted, and answers after `--latency`. The programs take turns, one
rollout at a time, so that other work on the machine weighs on all of them alike.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from experiments.results import publish, table
from optimizer import Task
from optimizer.core.values import Outcome, Values
from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models
from optimizer.engine.program.targets import read_program
from optimizer.engine.runner import Runner
from optimizer.testing import Reply, ScriptedServer, call

ASSISTANTS = Path(__file__).parent / "assistants"
FRAMEWORKS = {
    "llm": "`llm`",
    "openai": "The `openai` SDK",
    "pydantic_ai": "Pydantic AI",
    "langgraph": "LangGraph",
    "openai_agents": "OpenAI Agents SDK",
}
DILIGENT = "Look the item up before you answer."


def script(body: dict[str, Any]) -> str | Reply:
    """An assistant that uses its tool only if it is told to."""
    messages = body["messages"]
    if messages[-1]["role"] == "tool":
        return f"We have {messages[-1]['content']}."
    return call("stock", item="pears") if DILIGENT in str(messages) else "Perhaps."


@contextmanager
def rollouts(program: Path) -> Iterator[Callable[[Values], Outcome]]:
    """A function that runs one rollout of a candidate."""
    source = read_program(program)
    with Models() as models, Gateway(models, model="openai/scripted") as gateway, Runner(source) as runner:

        def roll_out(values: Values) -> Outcome:
            with gateway.session(0) as session:
                return runner.run(source.patch(values), Task("pears"), session.credentials, seed=0, goal="")

        yield roll_out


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
