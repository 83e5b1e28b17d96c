"""Marks the system prompt of smolagents' tool-calling agent, a long Jinja template."""

from smolagents import OpenAIModel, ToolCallingAgent, tool

from optimizer import File, optimize
from optimizer_metrics import exact

optimize(File("../src/smolagents/prompts/toolcalling_agent.yaml", key="system_prompt"))

tasks = "tasks.jsonl"
metric = exact


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two numbers.

    Args:
        a: One number.
        b: The other.
    """
    return a * b


def main(task):
    return ToolCallingAgent([multiply], OpenAIModel("gpt-4.1-mini"), max_steps=4).run(task.input)
