"""Rung 1: a bare model. It cannot see the file, so it can only guess, or ask for it."""

from optimizer import Task, llm

tasks = [Task("What is the bug in median.py? Answer in two sentences.", files="../demo")]


def main(task: Task) -> str:
    return llm(task.input)
