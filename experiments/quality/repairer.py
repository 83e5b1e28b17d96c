"""Sets `programs/repair.py` beside `llm`'s own tool loop. A task's metadata names its arm."""

from optimizer import LimitReached, Rollout, Score, Task, llm, tools
from optimizer.harness.guards import guarded
from optimizer.repair.definitions import BadCode, meaning
from optimizer_metrics import pass_rate
from programs import repair

tasks = "tasks.jsonl"

SYSTEM = (
    "You are an expert Python programmer. Run the tests, find the function that they fail in, read it, "
    "and write it correctly. Then run the tests again."
)
TOOLS = (
    tools.search_files,
    tools.read,
    tools.read_function,
    tools.edit,
    tools.write_function,
    tools.run_tests,
)
MOST_STEPS = 100
"""So many that the cap on tokens comes first."""
LONGEST_RESULT = 2000
"""Characters. A small model loses its way in more."""
RESTORED = "The code is as it was before the bug."


def main(task: Task) -> str:
    vars(repair).update(task.metadata.get("choices", {}))
    try:
        with guarded(max_written=task.metadata.get("max_written")):
            return repair.main(task) if task.metadata["arm"] == "repair" else loop(task)
    except LimitReached as error:
        return str(error)


def loop(task: Task) -> str:
    locked = [tool.partial(dir=task.dir).preapprove() for tool in TOOLS]
    return llm(task.input, system=SYSTEM, tools=locked, max_steps=MOST_STEPS, max_output=LONGEST_RESULT)


def metric(task: Task, rollout: Rollout) -> Score:
    if task.hidden:
        return pass_rate(Task(files={"solution.py": ""}, hidden=task.hidden), rollout, timeout=10)
    score = pass_rate(task, rollout, mode="resolved", timeout=300)
    try:
        restored = meaning((rollout.dir / task.expected["file"]).read_text()) == meaning(
            task.expected["text"]
        )
    except BadCode:
        restored = False
    return Score(score.value, RESTORED) if restored else score
