"""Mends a failing pytest suite. Code finds the suspects and runs the tests; the model only writes.

optimize exec programs/repair.py --dir REPO
"""

from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from optimizer import Rejected, Score, Task, best_of, llm, optimize
from optimizer.repair import BadCode, Function, Line, SourceFile, Suite, on_copy
from optimizer_metrics import pass_rate

system = optimize("You are an expert Python programmer.")
evidence = optimize("This test fails:\n{failure}\n\nThe bug is in {name}. {docstring}\n```python\n{code}```")
ask_file = optimize(
    "Fix the bug in this file.\n\n```python\n{code}```\n"
    "This test fails:\n{failure}\n\nReply with the corrected file."
)
ask_function = optimize("Fix the bug. Write the corrected function.")
ask_line = optimize("This line is wrong:\n{line}\nWrite only the corrected line.")

longest_file = optimize(2500, low=0, high=20000)
samples = optimize(4, low=1, high=16)
functions_shown = optimize(3, low=1, high=8)
lines_shown = optimize(8, low=0, high=64)
most_attempts = optimize(40, low=1, high=200)
temperature = optimize(0.8, low=0.0, high=1.2)
explain_first = optimize(True)
show_last_failure = optimize(False)

goal = "Make the failing tests pass by fixing the bug in the code."
tasks = [
    Task(id=name, files=f"data/bugs/{name}/files", hidden=f"data/bugs/{name}/hidden")
    for name in ("chunks", "clamp", "largest", "leap", "unique", "vowels")
]
metric = pass_rate(mode="resolved")

LONGEST_DOCSTRING = 600
CHARACTERS_PER_TOKEN, SPARE_TOKENS = 3, 180
Place = SourceFile | Function | Line


def main(task: Task) -> str:
    draft = on_copy(task.dir, repair)
    if draft.result.value > 0:
        try:
            draft.apply()
        except Rejected:
            return "Your folder is unchanged."
    return draft.result.feedback


def repair(dir: Path) -> Score:
    suite = Suite(dir)
    if not suite.failing:
        return Score(0, f"There is nothing to repair. {suite.summary}")
    if not suite.suspects:
        return Score(0, f"The failing tests run no function of this folder. {suite.summary}")
    places = plan(suite)
    last_failure: dict[Place, str] = {}

    def attempt(number: int) -> Score:
        place = places[number]
        code = rewrite(place, suite, last_failure.get(place, "") if show_last_failure else "")
        try:
            place.replace(code)
            score = suite.check()
        except BadCode as error:
            score = Score(0, str(error))
        last_failure[place] = f"This was tried, and is wrong:\n```python\n{code}```\n{score.feedback}"
        return score

    best = best_of(len(places), attempt, lambda score: score, dir=dir)
    return best if best.value else Score(0, f"None of {len(places)} attempts helped. {suite.summary}")


def plan(suite: Suite) -> list[Place]:
    """A short file goes whole. A function goes before its lines, none of which is wrong if one is missing."""
    source, lines = suite.suspects[0].source, suite.suspect_lines[:lines_shown]
    places: list[Place] = [source] * samples if len(source.code) <= longest_file else []
    for function in islice(cycle(suite.suspects[:functions_shown]), samples):
        places += [function, *(line for line in lines if line.function is function)]
    return places[:most_attempts]


def rewrite(place: Place, suite: Suite, last_failure: str) -> str:
    function = place.function if isinstance(place, Line) else place
    if isinstance(function, SourceFile):
        parts = [last_failure, ask_file.format(code=place.code, failure=suite.failure(suite.suspects[0]))]
    else:
        failure, docstring = suite.failure(function), function.docstring[:LONGEST_DOCSTRING]
        shown = evidence.format(failure=failure, name=function.name, docstring=docstring, code=function.code)
        parts = [shown, last_failure, ask_function if place is function else ask_line.format(line=place.code)]
    explains = explain_first and isinstance(place, Function)
    return llm(
        "\n\n".join(filter(None, parts)),
        system=system,
        returns=replace(place.form, lead="The bug is that" if explains else ""),
        temperature=temperature,
        max_tokens=len(place.code) // CHARACTERS_PER_TOKEN + SPARE_TOKENS,
    )
