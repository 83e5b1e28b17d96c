"""A shop's assistant with one tool, on no framework."""

from optimizer import Task, llm, optimize
from optimizer_metrics import called

system = optimize("Answer the customer.")
tasks = [Task(item) for item in ("pears", "plums", "figs")]
metric = called("stock")


def stock(item: str) -> int:
    """How many of an item the shop has."""
    return len(item)


def main(task: Task) -> str:
    return llm(task.input, system=system, tools=[stock])
