"""Rung 4: with `dir` locked, the tools are safe without a person. The model neither sees nor can set it."""

from optimizer import Task, llm
from optimizer.tools import read, write

tasks = [Task("Read median.py and fix its bug.", files="../demo")]


def main(task: Task) -> str:
    tools = [read.partial(dir=task.dir).preapprove(), write.partial(dir=task.dir).preapprove()]
    return llm(task.input, tools=tools, max_steps=6)
