"""A result as GitHub's Markdown, for a pull request. Text from users and models is only ever text in it."""

import re
from collections.abc import Iterator, Sequence

from optimizer.engine.journal.events import Breakdown, Comparison, Result, Side
from optimizer.engine.reports import controls, wording
from optimizer.engine.reports.changes import unified
from optimizer.engine.reports.numbers import cost, counted, percent, signed
from optimizer.engine.reports.summary import Evaluation, Mean, Summary

MOST_ROWS = 20
LONGEST_TEXT = 600
LONGEST_NAME = 120
LONGEST_DIFF = 20_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MARKS = {"good": "✅ ", "doubtful": "⚠️ ", "bad": "❌ ", "plain": ""}
_PLAIN_WORD = re.compile(r"""[("'+−$]*([^\W_]+([-'][^\W_]+|[.,]\d+)*)?[%)"',.;:…]*""")
_UNSEEN = re.compile("[\\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")


def render(summary: Summary) -> str:
    headline = wording.headline(summary)
    blocks = [f"### {_MARKS[headline.tone]}{headline.title}", prose(headline.meaning)]
    match summary:
        case Comparison():
            blocks += _comparison(summary)
        case Evaluation():
            blocks += _evaluation(summary)
        case _:
            blocks += _optimization(summary)
    blocks += [_breakdown("Part", summary.parts), _breakdown("Slice", summary.slices)]
    blocks += [f"> {prose(warning)}" for warning in wording.warnings(summary)[:MOST_ROWS]]
    blocks.append(f"<sub>Run {code(summary.run_id)}</sub>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def prose(text: str) -> str:
    """No backslash stops GitHub from linking an address, an @name or a #number, so odd words become code."""
    return " ".join(map(_word, _line(text, LONGEST_TEXT).split(" ")))


def _word(word: str) -> str:
    if _PLAIN_WORD.fullmatch(word):
        return word
    bare = word.rstrip(",.")
    return code(bare, LONGEST_TEXT) + word[len(bare) :]


def code(text: str, longest: int = LONGEST_NAME) -> str:
    line = _line(text, longest)
    if line and not set(line) & set("`|"):
        return f"`{line}`"
    # Either would end a code span or a table's cell.
    return f"<code>{escaped(line)}</code>"


def escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", text)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}{fence}" if text else ""


def _line(text: str, longest: int) -> str:
    line = _UNSEEN.sub(" ", text).strip()
    return line if len(line) <= longest else line[: longest - 1] + "…"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows[:MOST_ROWS])]
    more = f"\n\nAnd {len(rows) - MOST_ROWS:,} more." if len(rows) > MOST_ROWS else ""
    return "\n".join(lines) + more


def _breakdown(title: str, rows: Sequence[Breakdown | Mean]) -> str:
    def cells(row: Breakdown | Mean) -> list[str]:
        if isinstance(row, Mean):
            return [percent(row.score)]
        gain = wording.spread(row.gain) + (" **harmed**" if row.harmed else "")
        return [percent(row.baseline), percent(row.challenger), gain]

    columns = ["Score"] if rows and isinstance(rows[0], Mean) else ["Before", "After", "Gain, in points"]
    return _table(
        [title, "Tasks", *columns], [[code(row.name), f"{row.tasks:,}", *cells(row)] for row in rows]
    )


def _comparison(found: Comparison) -> Iterator[str]:
    def row(letter: str, name: str, side: Side) -> list[str]:
        tokens = side.usage.input_tokens + side.usage.output_tokens
        spent = [f"{tokens:,}", cost(side.usage)]
        return [letter, code(name), code(side.model), percent(side.score), *spent]

    a, b = wording.programs(found)
    yield _table(
        ["", "Program", "Model", "Score", "Tokens", "Cost"], [row("A", a, found.a), row("B", b, found.b)]
    )
    if found.gain:
        yield f"**Gain: {signed(found.gain.mean)} points.** {wording.evidence(found.gain)}"
    if found.gate and found.gate.repeated:
        yield wording.repeats(found.gate)
        rows = [
            [code(task.id), percent(task.a), percent(task.b), str(task.pairs)] for task in found.gate.repeated
        ]
        yield _table(["Repeated task", "A", "B", "New pairs"], rows)
        return
    for verb, tasks in (("broke", found.broken), ("fixed", found.fixed)):
        if tasks:
            names = wording.named([code(task) for task in tasks])
            yield f"B {verb} {counted(len(tasks), 'task')}: {names}"


def _evaluation(found: Evaluation) -> Iterator[str]:
    failed = [task for task in found.tasks if task.score is None or task.score < 1]
    rows = [[code(task.id), percent(task.score), code(task.feedback or str(task.output))] for task in failed]
    yield _table(["Task", "Score", "Feedback or output"], rows)


def _optimization(result: Result) -> Iterator[str]:
    best = result.challenger or result.winner
    rows = [["Baseline", percent(result.baseline.score)]]
    if best.candidate:
        rows.append([f"Candidate {best.candidate}", percent(best.score)])
    yield _table(["", "Score" if result.gain else "Score in the search"], rows)
    if result.gain:
        yield f"**Gain: {signed(result.gain.mean)} points.** {wording.evidence(result.gain, result.evidence)}"
    if result.saving:
        yield prose(wording.saved(result.saving))
    yield "\n".join(f"- {prose(line)}" for line in controls.scores(result))
    diff = unified(result.baseline.values, result.winner.values).encode(errors="replace").decode()
    yield fenced(diff if len(diff) <= LONGEST_DIFF else diff[:LONGEST_DIFF] + "…\n", "diff")
