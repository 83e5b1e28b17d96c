"""One shop assistant on each framework, its scripted model, and its rollouts in the real sandbox."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from optimizer import Task
from optimizer.core.values import Outcome, Values
from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models
from optimizer.engine.program.targets import read_program
from optimizer.engine.runner import Runner
from optimizer.testing import Reply, call

ASSISTANTS = Path(__file__).parent / "assistants"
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
