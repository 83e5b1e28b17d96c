"""Rung 5: reason, act, run the tests, and repeat until they pass. Callbacks print each tool call."""

from optimizer import Task, llm
from optimizer.tools import read, run_tests, write

tasks = [Task("Fix the bug in median.py.", files="../demo")]

system = "Run the tests, read the code, write the fix, then run the tests again. Repeat until they all pass."


def show_call(call) -> None:
    print(f"> {call.name} {call.arguments.get('path', '')}")


def show_result(call, text: str) -> None:
    if call.name == "run_tests":
        print(text)


def main(task: Task) -> str:
    tools = [each.partial(dir=task.dir).preapprove() for each in (read, write, run_tests)]
    return llm(task.input, system=system, tools=tools, max_steps=10, on_tool=show_call, on_result=show_result)
