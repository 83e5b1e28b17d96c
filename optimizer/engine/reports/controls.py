"""A result's controls in sentences."""

from collections.abc import Iterator

from optimizer.engine.journal.events import Control, Result
from optimizer.engine.reports.numbers import counted, percent, signed


def scores(result: Result) -> list[str]:
    """One for each control, or for both if they were left out for one reason."""
    reasons = {control.left_out for control in result.controls}
    if len(reasons) == 1 and None not in reasons:
        return [f"No controls. {reasons.pop()}"]
    return [f"Control, {_name(control)}: {_score(control, result)}" for control in result.controls]


def warnings(result: Result) -> Iterator[str]:
    for control in result.controls:
        if control.as_good:
            how = "as well as" if control.score == control.winner else "better than"
            both = f"{percent(control.score)} against {percent(control.winner)}"
            did = f"{_name(control)} did {how} {_rival(control, result)}"
            yield f"With no search, {did}: {both}.{_advice(control)}"


def _name(control: Control) -> str:
    if control.name == "nearest_answer":
        return "copying the nearest training answer"
    return counted(control.examples, "random example") if control.examples else "random examples"


def _rival(control: Control, result: Result) -> str:
    """People's labels may since have given the run another winner."""
    if control.beside == 0:
        return "the baseline"
    return "the winner" if control.beside == result.winner.candidate else f"candidate {control.beside}"


def _score(control: Control, result: Result) -> str:
    if (lead := control.lead) is None:
        return f"left out. {control.left_out}"
    tasks = counted(len(control.tasks), "test task" if control.split == "test" else "task")
    said = (
        f"{percent(control.score)} on {tasks}, where {_rival(control, result)} has {percent(control.winner)}."
    )
    if lead.mean <= 0:
        return said
    doubt = ", which chance could explain" if lead.low <= 0 else ""
    return f"{said} That is a lead of {signed(lead.mean)} ({signed(lead.low)} to {signed(lead.high)}){doubt}."


def _advice(control: Control) -> str:
    if control.marker is None:
        return ""
    if control.name == "random_examples":
        return f' To let the search use examples, add {control.marker} to the marker of "{control.target}".'
    return (
        f" To let the search use the nearest examples, mark pool = {control.marker}, "
        "and show the model nearest(pool, task.input, 6)."
    )
