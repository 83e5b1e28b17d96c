"""Mends a failing pytest suite. Code finds the suspects and runs the tests; the model only writes.

optimize exec programs/repair.py --dir REPO
"""

from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from optimizer import Rejected, Score, Task, best_of, llm, optimize
from optimizer.repair import BadCode, Function, Line, Suite, on_copy
from optimizer_metrics import pass_rate

system = optimize("You are an expert Python programmer.")
evidence = optimize("This test fails:\n{failure}\n\nThe bug is in {name}. {docstring}\n```python\n{code}```")
ask_function = optimize("Fix the bug. Write the corrected function.")
ask_line = optimize("This line is wrong:\n{line}\nWrite only the corrected line.")

samples = optimize(4, low=1, high=16)
functions_shown = optimize(3, low=1, high=8)
lines_shown = optimize(8, low=0, high=64)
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
CHARACTERS_PER_TOKEN = 3
SPARE_TOKENS = 180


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
    turns = cycle(suite.suspects[:1] + suite.suspects[:functions_shown])  # The first is most often right.
    lines = suite.suspect_lines[:lines_shown]  # A line costs a sixth of a function, so lines go first.
    places = [place for function in islice(turns, samples) for place in (*lines, function)]
    if not places:
        return Score(0, f"The failing tests run no function of this folder. {suite.summary}")
    last_failure: dict[Function | Line, str] = {}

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


def rewrite(place: Function | Line, suite: Suite, last_failure: str) -> str:
    function = place.function if isinstance(place, Line) else place
    shown = evidence.format(
        failure=suite.failure(function),
        name=function.name,
        docstring=function.docstring[:LONGEST_DOCSTRING],
        code=function.code,
    )
    ask = ask_line.format(line=place.code) if isinstance(place, Line) else ask_function
    explains = explain_first and place is function
    return llm(
        "\n\n".join(filter(None, [shown, last_failure, ask])),
        system=system,
        returns=replace(place.form, lead="The bug is that" if explains else ""),
        temperature=temperature,
        max_tokens=len(place.code) // CHARACTERS_PER_TOKEN + SPARE_TOKENS,
    )
