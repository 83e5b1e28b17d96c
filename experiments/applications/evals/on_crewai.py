"""Marks the text with which CrewAI introduces every agent to its model."""

from crewai import Agent, Crew
from crewai import Task as Assignment
from crewai.tools import tool

from optimizer import Access, File, optimize
from optimizer_metrics import exact

optimize(File("../src/crewai/translations/en.json", key="slices.role_playing"))

access = Access(env=["CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_VERSION_CHECK", "CREWAI_TRACING_ENABLED"])
tasks = "tasks.jsonl"
metric = exact


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


def main(task):
    clerk = Agent(role="a clerk", goal="Do sums.", backstory="You keep a shop's books.", tools=[multiply])
    assignment = Assignment(description=task.input, expected_output="The result.", agent=clerk)
    return Crew(agents=[clerk], tasks=[assignment]).kickoff().raw
