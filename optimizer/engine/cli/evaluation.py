"""An evaluation in words."""

from collections.abc import Iterator

from rich.text import Text

from optimizer.engine.cli.terminal import brief, styled
from optimizer.engine.reports.numbers import counted, percent
from optimizer.engine.reports.summary import Evaluation

MOST_LISTED = 20
WIDTH = 160


def evaluation_lines(found: Evaluation, *, listing: bool) -> Iterator[Text]:
    failed = [task for task in found.tasks if task.score is None or task.score < 1] if listing else []
    for task in failed[:MOST_LISTED]:
        yield styled(f"{percent(task.score):>4}  {task.id}  {brief(task.feedback or task.output, WIDTH)}")
    if len(failed) > MOST_LISTED:
        yield styled(f"… and {len(failed) - MOST_LISTED} more below 100%; --json lists all.", "dim")
    scored = sum(task.score is not None for task in found.tasks)
    score = f"Score {percent(found.score, 1)} on {counted(scored, 'rollout')}"
    unfinished = "" if found.status == "finished" else f" so far: run {found.run_id} is {found.status}"
    yield styled(score + unfinished, "bold")
    if found.faults:
        yield styled(
            f"  Faults: {found.faults} crashed, timed out, were refused or were cut off. "
            f"The commonest: {found.commonest_fault}",
            "yellow",
        )
