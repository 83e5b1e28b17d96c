"""The Markdown at the top of a run's page. Text from users and models is only ever text in it."""

import textwrap
from collections.abc import Iterator

from optimizer.engine.journal.events import Comparison, Result
from optimizer.engine.reports import markdown, wording
from optimizer.engine.reports.changes import unified
from optimizer.engine.reports.numbers import counted, dollars, points, signed
from optimizer.engine.reports.summary import Summary

LONGEST_WARNING = 400
LONGEST_DIFF = 2000
"""MLflow keeps 5,000 characters of a description, and the artifacts have the rest."""
DIFF_COLUMNS = 64
"""The dashboard widens its page to the longest line of code, which can push the metrics off the screen."""


def of(summary: Summary, moved: tuple[int, int] | None, page: str, winner_page: str | None) -> str:
    """`moved` is how many tasks were fixed and broken. The pages are addresses within the dashboard."""
    headline = wording.headline(summary)
    figures = " ".join(_figures(summary, moved))
    links = [f"[Report]({page}/artifacts/report.html)"]
    if winner_page and isinstance(summary, Result):
        links.insert(0, f"[**Winner: candidate {summary.winner.candidate}**]({winner_page})")
        links.append(f"[Changes]({page}/artifacts/changes.txt)")
    warnings = wording.warnings(summary)
    count = [f"⚠ {counted(len(warnings), 'warning')} below"] if warnings else []
    # The dashboard fades a description after a few lines, and a link under the fading takes no click.
    top = " · ".join([*links, *count])
    meaning = _as_text(headline.meaning)  # It may name a label, or quote an error.
    paragraphs = [f"**{headline.title}.** {top}", f"{meaning} {figures}", *map(warning, warnings)]
    if winner_page and isinstance(summary, Result):
        paragraphs.append(_fenced(unified(summary.baseline.values, summary.winner.values)))
    return "\n\n".join(paragraphs)


def _figures(summary: Summary, moved: tuple[int, int] | None) -> Iterator[str]:
    if isinstance(summary, Comparison):
        yield f"A scored {points(summary.a.score)} and B {points(summary.b.score)}."
    elif isinstance(summary, Result) and (leader := summary.challenger or summary.winner).candidate:
        yield f"The baseline scored {points(summary.baseline.score)},"
        yield f"and candidate {leader.candidate} scored {points(leader.score)}."
    if isinstance(summary, Result | Comparison) and summary.gain:
        yield f"Gain: **{signed(summary.gain.mean)}**."
        yield wording.evidence(summary.gain, summary.evidence if isinstance(summary, Result) else None)
    if isinstance(summary, Result) and summary.saving:
        yield wording.saved(summary.saving)
    if isinstance(summary, Comparison) and summary.gate and summary.gate.repeated:
        yield wording.repeats(summary.gate)
    if moved:
        yield f"Tasks fixed: {moved[0]}. Tasks broken: {moved[1]}."
    if not isinstance(summary, Comparison):
        cost = "" if summary.usage.cost is None else f" and {dollars(summary.usage.cost)}"
        yield f"It took {counted(summary.usage.rollouts, 'rollout')}{cost}."


def warning(text: str) -> str:
    return f"⚠ {_as_text(text)}"


def _as_text(text: str) -> str:
    line = " ".join(text.split())
    if len(line) > LONGEST_WARNING:
        line = line[:LONGEST_WARNING] + "…"
    return markdown.escaped(line)


def _folded(line: str) -> list[str]:
    """Each part keeps the line's mark."""
    mark, text = line[:1], line[1:]
    return [mark + part for part in textwrap.wrap(text, DIFF_COLUMNS, drop_whitespace=False) or [""]]


def _fenced(diff: str) -> str:
    diff = "".join(f"{part}\n" for line in diff.splitlines() for part in _folded(line))
    if len(diff) > LONGEST_DIFF:
        diff = diff[:LONGEST_DIFF] + "…\n"
    return markdown.fenced(diff)
