"""The tasks, and the scripted model that plays every application's agent and the reflector.

The agent multiplies with the application's own tool. It then answers in a sentence, which scores 0, unless
its system prompt holds `RULE`. So a gain shows that the application read the rewritten file.
"""

import random
import re
from typing import Any

from optimizer.testing import Reply, call

RULE = "Answer with the bare number."
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def tasks(count: int = 30) -> list[dict[str, str]]:
    rng = random.Random(0)
    pairs = [(rng.randrange(1000, 10_000), rng.randrange(1000, 10_000)) for _ in range(count)]
    return [{"input": f"What is {a} times {b}?", "expected": str(a * b)} for a, b in pairs]


def model(body: dict[str, Any]) -> str | Reply:
    texts = [_text(message) for message in body["messages"]]
    if marked := re.search(r"<current_value>\n(.*?)\n</current_value>", texts[-1], re.DOTALL):
        return f"<new_value>{RULE}\n{marked[1]}</new_value>"

    tools = {tool["function"]["name"] for tool in body["tools"]}
    a, b = map(int, re.findall(r"What is (\d+) times (\d+)\?", " ".join(texts))[0])
    if not any(message["role"] == "assistant" for message in body["messages"]):
        return call("bash", command=f"expr {a} '*' {b}") if "bash" in tools else call("multiply", a=a, b=b)

    product = re.findall(r"\b\d{7,8}\b", texts[-1])[-1]
    answer = product if RULE in texts[0] else f"It comes to {product}."
    if "bash" in tools:
        return call("bash", command=f"{SUBMIT}; echo {answer}")
    return call("final_answer", answer=answer) if "final_answer" in tools else answer


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
