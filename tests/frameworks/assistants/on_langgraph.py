"""The shop's assistant as a LangGraph graph."""

from langchain.agents import create_agent

from optimizer import Task, optimize
from optimizer_metrics import called

system = optimize("Answer the customer.")
tasks = [Task(item) for item in ("pears", "plums", "figs")]
metric = called("stock")


def stock(item: str) -> int:
    """How many of an item the shop has."""
    return len(item)


graph = create_agent("openai:gpt-4o-mini", tools=[stock], system_prompt=system)


def main(task: Task) -> object:
    return graph.invoke({"messages": [{"role": "user", "content": task.input}]})["messages"][-1].text
