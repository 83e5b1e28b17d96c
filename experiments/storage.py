"""What a long agent costs in disk space: a real `exec` and a real `eval`, on a scripted model."""

import argparse
import json
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.results import publish, table
from optimizer import api
from optimizer.core.values import Outcome, Step, Usage
from optimizer.engine.journal.agent_events import Begun, Ended
from optimizer.engine.journal.events import Event, RolledOut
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


def long_rollout(steps: int, output_bytes: int) -> RolledOut:
    """An agent that calls a tool at each step, and sends the model all that went before."""
    chance = random.Random(0)
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Read every page."}]
    made = []
    for number in range(steps):
        function = {"name": "read", "arguments": f'{{"page": {number}}}'}
        reply = {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]}
        output = chance.randbytes(output_bytes // 2).hex()
        made.append(Step("model", "scripted", {"messages": list(messages)}, reply, path=str(2 * number)))
        made.append(Step("tool", "read", {"page": number}, output, path=str(2 * number + 1)))
        messages += [reply, {"role": "tool", "tool_call_id": f"c{number}", "content": output}]
    outcome = Outcome(1.0, output="Done. " * 50, steps=tuple(made))
    return RolledOut(0, "pages", 0, "val", outcome, Usage(steps), 0.0, 1.0)


def agent_events(steps: int, output_bytes: int) -> Iterator[Event]:
    """The same agent, as `exec` records it."""
    for step in long_rollout(steps, output_bytes).outcome.steps:
        yield Begun(step.path, step.kind, step.name, step.input, step.started)
        yield Ended(step.path, step.ended, step.output)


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
