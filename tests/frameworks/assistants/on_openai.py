"""The shop's assistant on the bare `openai` SDK."""

import json
from typing import Any

from openai import OpenAI

from optimizer import Task, optimize
from optimizer_metrics import called

system = optimize("Answer the customer.")
tasks = [Task(item) for item in ("pears", "plums", "figs")]
metric = called("stock")

client = OpenAI()
STOCK: Any = {
    "type": "function",
    "function": {
        "name": "stock",
        "description": "How many of an item the shop has.",
        "parameters": {"type": "object", "properties": {"item": {"type": "string"}}},
    },
}


def main(task: Task) -> object:
    messages: list[Any] = [{"role": "system", "content": system}, {"role": "user", "content": task.input}]
    while True:
        completion = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=[STOCK])
        reply: Any = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            item = json.loads(call.function.arguments)["item"]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(len(item))})
