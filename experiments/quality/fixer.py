"""The program of the HumanEvalFix ladder. A task's metadata names the rung that it is run on."""

import re
from dataclasses import replace
from typing import Literal

from optimizer import Rollout, Score, Task, llm, optimize
from optimizer.tools import read, run_tests, write
from optimizer_metrics import pass_rate

system = optimize("You are a careful Python programmer.")
request = optimize("Fix the bug in {function} in solution.py.")

goal = "Fix the bug so that the function does what its docstring says."
tasks = "tasks.jsonl"


def main(task: Task) -> str:
    rung, prompt = task.metadata["rung"], request.format(function=task.input)
    if rung in ("bare", "pasted"):
        file = task.dir / "solution.py"
        if rung == "pasted":
            prompt += f"\n\n```python\n{file.read_text()}```"
        reply = llm(
            f"{prompt}\nReply with only the corrected file.", system=system, temperature=0.3, max_tokens=800
        )
        blocks = re.findall(r"^```\w*\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
        # Appended, so that a reply which leaves out the imports or a helper still has them.
        file.write_text(f"{file.read_text()}\n\n{max(blocks or [reply], key=len)}")
        return reply
    tools = [read, write, *([run_tests.partial(timeout=12)] if rung == "loop" else [])]
    protocol: Literal["json", "small"] = "json" if rung == "json" else "small"
    return llm(
        prompt,
        system=system,
        tools=[each.partial(dir=task.dir).preapprove() for each in tools],
        protocol=protocol,
        temperature=0.3,
        max_steps=8,
    )


def metric(task: Task, rollout: Rollout) -> Score:
    """The hidden test alone."""
    return pass_rate(replace(task, files={"solution.py": ""}), rollout, timeout=30)
