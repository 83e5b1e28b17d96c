"""Rung 3: a handler shows each request, and asks the person."""

from optimizer import Request, Task, approve, handle, llm, reject
from optimizer.tools import read, write

tasks = [Task("Read median.py and fix its bug.", files="../demo")]


def ask(request: Request):
    print(f"\n{request.message}")
    if request.effect == "write":
        print(request.data["content"])
    try:
        answer = input("Allow it? [y/N] ")
    except EOFError:
        return None  # Nobody is there: pass, and the run pauses.
    return approve() if answer.strip().lower() in ("y", "yes") else reject("The user said no.")


def main(task: Task) -> str:
    with handle(ask):
        return llm(task.input, tools=[read, write], max_steps=6)
