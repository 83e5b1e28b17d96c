"""The shop's assistant on the OpenAI Agents SDK."""

from agents import Agent, Runner, function_tool

from optimizer import Task, optimize
from optimizer_metrics import called

system = optimize("Answer the customer.")
tasks = [Task(item) for item in ("pears", "plums", "figs")]
metric = called("stock")


def stock(item: str) -> int:
    """How many of an item the shop has."""
    return len(item)


agent = Agent(name="Assistant", instructions=system, tools=[function_tool(stock)])


def main(task: Task) -> object:
    return Runner.run_sync(agent, task.input).final_output
