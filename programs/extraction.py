"""Turns a restaurant booking into JSON. A prompt, a temperature and worked examples are searched together."""

from optimizer import Task, llm, optimize
from optimizer_metrics import json_fields

system = optimize("Extract the booking as one line of JSON with the keys people, day and time.")
temperature = optimize(0.8, low=0.0, high=1.2)
examples = optimize([], examples=3)

goal = "Extract each booking's head count, full weekday name and 24-hour HH:MM time as JSON."
tasks = "data/bookings.jsonl"
metric = json_fields


def main(task: Task) -> str:
    return llm(task.input, system=system, examples=examples, temperature=temperature, max_tokens=60)
