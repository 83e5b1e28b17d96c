"""The program of the HumanEvalFix ladder. A task's metadata names the rung that it is run on."""

import re
from functools import partial

from optimizer import Rollout, Score, Task, best_of, llm, optimize
from optimizer.sandbox import run_pytest
from optimizer.tools import read, run_tests, write
from optimizer_metrics import pass_rate

system = optimize("You are a careful Python programmer.")
request = optimize("Fix the bug in {function} in solution.py.")

goal = "Fix the bug so that the function does what its docstring says."
tasks = "tasks.jsonl"

ATTEMPTS = 4
TEST_SECONDS = 18


def main(task: Task) -> str:
    way, _, retried = task.metadata["rung"].partition("-")
    if not retried:
        return attempt(task, way, 0)
    check = partial(run_pytest, task.dir, timeout=TEST_SECONDS)
    return best_of(ATTEMPTS, partial(attempt, task, way), check, dir=task.dir)


def attempt(task: Task, way: str, number: int) -> str:
    prompt = request.format(function=task.input)
    if way == "pasted":
        file = task.dir / "solution.py"
        prompt += f"\n\n```python\n{file.read_text()}```"
        prompt += "\nReply with only the corrected file."
        reply = llm(prompt, system=system, temperature=0.8 if number else 0.3, max_tokens=800)
        blocks = re.findall(r"^```\w*\n(.*?)^```", reply, re.DOTALL | re.MULTILINE)
        # Appended, so that a reply which leaves out the imports or a helper still has them.
        file.write_text(f"{file.read_text()}\n\n{max(blocks or [reply], key=len)}")
        return reply
    # Or the model passes by rewriting the test.
    tools = [read, write.partial(readonly=["test_solution.py"]), run_tests.partial(timeout=TEST_SECONDS)]
    return llm(
        prompt,
        system=system,
        tools=[tool.partial(dir=task.dir).preapprove() for tool in tools],
        protocol="small",
        max_steps=8,
    )


def metric(task: Task, rollout: Rollout) -> Score:
    """The hidden test alone."""
    return pass_rate(Task(files={"solution.py": ""}, hidden=task.hidden), rollout, timeout=10)
