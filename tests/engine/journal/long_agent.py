"""The events of an agent whose history grows with every step."""

import random
from collections.abc import Iterator
from typing import Any

from optimizer.core.values import Outcome, Step, Usage
from optimizer.engine.journal.agent_events import Begun, Ended
from optimizer.engine.journal.events import Event, RolledOut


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
