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

RETRIES = 3


def main(task: Task) -> str:
    way, _, retried = task.metadata["rung"].partition("-")
    file, check = task.dir / "solution.py", run_tests.partial(dir=task.dir, timeout=5).preapprove()
    start, reply = file.read_text(), attempt(task, way, 0.3)
    for _ in range(RETRIES if retried else 0):
        if check().startswith(("The 1 test passed", "No tests")):
            break
        file.write_text(start)
        reply = attempt(task, way, 0.8)
    return reply


def attempt(task: Task, way: str, temperature: float) -> str:
    prompt = request.format(function=task.input)
    if way in ("bare", "pasted"):
        file = task.dir / "solution.py"
        if way == "pasted":
            prompt += f"\n\n```python\n{file.read_text()}```"
        prompt += "\nReply with only the corrected file."
        reply = llm(prompt, system=system, temperature=temperature, max_tokens=800)
        blocks = re.findall(r"^```\w*\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
        # Appended, so that a reply which leaves out the imports or a helper still has them.
        file.write_text(f"{file.read_text()}\n\n{max(blocks or [reply], key=len)}")
        return reply
    # Or the model ends the retries by rewriting the test.
    tools = [read, write.partial(readonly=["test_solution.py"])]
    tools += [run_tests.partial(timeout=5)] if way == "loop" else []
    protocol: Literal["json", "small"] = "json" if way == "json" else "small"
    return llm(
        prompt,
        system=system,
        tools=[each.partial(dir=task.dir).preapprove() for each in tools],
        protocol=protocol,
        temperature=temperature,
        max_steps=8,
    )


def metric(task: Task, rollout: Rollout) -> Score:
    """The hidden test alone."""
    return pass_rate(replace(task, files={"solution.py": ""}), rollout, timeout=10)
