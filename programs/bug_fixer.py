"""Fixes a small bug in each of six folders. It is graded by the tests it can see and by tests it cannot."""

from optimizer import Task, llm, optimize
from optimizer.tools import read, run_tests, write
from optimizer_metrics import pass_rate

system = optimize("You are a careful code reviewer.")
request = optimize("Something is wrong in {file}. Take a look.")

goal = "Fix the bug so that the function does what its docstring says, for every input."
tasks = [
    Task(f"{name}.py", id=name, files=f"data/bugs/{name}/files", hidden=f"data/bugs/{name}/hidden")
    for name in ("chunks", "clamp", "largest", "leap", "unique", "vowels")
]
metric = pass_rate


def main(task: Task) -> str:
    tools = [each.partial(dir=task.dir).preapprove() for each in (read, write, run_tests)]
    return llm(request.format(file=task.input), system=system, tools=tools, max_steps=8)
