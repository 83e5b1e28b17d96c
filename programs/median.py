"""A coding agent whose two prompts start nearly empty, and do not ask for a fix."""

from optimizer import Task, llm, optimize
from optimizer.tools import read, run_tests, write
from optimizer_metrics import pass_rate

system = optimize("You are a helpful assistant.")
request = optimize("Describe the code.")

goal = "Fix the bug in median.py using TDD."
tasks = [Task(files="demo")]
metric = pass_rate


def main(task: Task) -> str:
    tools = [each.partial(dir=task.dir).preapprove() for each in (read, write, run_tests)]
    return llm(request, system=system, tools=tools, max_steps=8)
