"""Rung 2: any function is a tool. `read` and `write` ask first, and as nothing answers, the run pauses."""

from optimizer import Task, llm
from optimizer.tools import read, write

tasks = [Task("Read median.py and fix its bug.", files="../demo")]


def greet(name: str) -> str:
    """Greet a person by name."""
    return f"Hello, {name}!"


def main(task: Task) -> str:
    print(llm("Use the greet tool to greet Ada, and tell me what it said.", tools=[greet], max_steps=2))
    return llm(task.input, tools=[read, write], max_steps=6)
