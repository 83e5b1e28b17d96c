"""Moves ticket routing to a small model, by showing it the labelled tickets that are most like each new one.

optimize run programs/small_model.py --model local --minimize time --margin 0.2 \
    --move-to hf/HuggingFaceTB/SmolLM2-360M-Instruct
"""

from optimizer import File, Task, llm, nearest, optimize
from optimizer_metrics import exact

TEAMS = ["billing", "delivery", "returns", "account", "tech"]

system = optimize("Route this ticket to billing, delivery, returns, account or tech.")
# The search fills this file from training tasks, and `optimize apply` writes it.
pool = optimize(File("data/ticket_pool.jsonl"), examples=500)
# Each example that is shown takes time, so their number is searched too.
shown = optimize(4, low=1, high=8)

tasks = "data/tickets.csv"
metric = exact


def main(task: Task) -> str:
    examples = nearest(pool, task.input, shown)
    return llm(task.input, system=system, examples=examples, choices=TEAMS, temperature=0)
