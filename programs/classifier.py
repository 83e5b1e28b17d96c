"""Routes support tickets to a team, on the plain OpenAI SDK."""

import sys

from openai import OpenAI

from optimizer import Task, optimize
from optimizer_metrics import exact

PROMPT = optimize("Route this ticket to billing, delivery, returns, account or tech. Answer in one word.")
tasks = "data/tickets.csv"
metric = exact

client = OpenAI()


def classify(ticket: str) -> str:
    response = client.chat.completions.create(
        model="gpt-4o-mini",
        messages=[
            {"role": "system", "content": PROMPT},
            {"role": "user", "content": ticket},
        ],
        temperature=0,
        max_tokens=8,
    )
    reply = response.choices[0].message.content or ""
    return reply.strip().rstrip(".").lower()


def main(task: Task) -> str:
    return classify(task.input)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("Give one or more tickets as arguments.")
    for ticket in sys.argv[1:]:
        print(f"{classify(ticket):10} {ticket}")
