"""The shop's assistant on Pydantic AI."""

from pydantic_ai import Agent

from optimizer import Task, optimize
from optimizer_metrics import called

system = optimize("Answer the customer.")
tasks = [Task(item) for item in ("pears", "plums", "figs")]
metric = called("stock")


def stock(item: str) -> int:
    """How many of an item the shop has."""
    return len(item)


agent = Agent("openai:gpt-4o-mini", instructions=system, tools=[stock])


def main(task: Task) -> object:
    return agent.run_sync(task.input).output
