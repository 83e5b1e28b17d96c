"""The `main` and the `metric` of a judge that is being aligned. Its tasks are people's labels."""

from optimizer import Rollout, Score, Task
from optimizer_metrics.judging import Judge

GOOD_FROM = 0.5


def verdict(judge: Judge, task: Task) -> str:
    return "yes" if judge.score(task.input, explained=False).value >= GOOD_FROM else "no"


def agrees(task: Task, rollout: Rollout) -> Score:
    agreed = rollout.output == task.expected
    found = "good" if task.expected == "yes" else "bad"
    said = f"A person found this output {found}, and {'so did the judge' if agreed else 'the judge did not'}."
    why = task.metadata.get("why")
    return Score(float(agreed), f"{said} Their reason: {why}" if why else said)
