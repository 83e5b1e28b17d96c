"""The Markdown at the top of a run's page. Text from users and models is only ever text in it."""

import textwrap
from collections.abc import Iterator

from optimizer.engine.journal.agent_events import AgentResult
from optimizer.engine.journal.events import Comparison, Gain, Result
from optimizer.engine.reports import controls, markdown, wording
from optimizer.engine.reports.changes import unified
from optimizer.engine.reports.numbers import counted, dollars, percent, points
from optimizer.engine.reports.summary import Evaluation, Summary
from optimizer.engine.tracking.family import Family
from optimizer.engine.tracking.traces import as_text

MOST_REQUESTS = 5
LONGEST_WARNING = 400
LONGEST_DIFF = 2000
"""MLflow keeps 5,000 characters of a description, and the artifacts have the rest."""
DIFF_COLUMNS = 64
"""The dashboard widens its page to the longest line of code, which can push the metrics off the screen."""


def of(summary: Summary, moved: tuple[int, int] | None, family: Family) -> str:
    """`moved` is how many tasks were fixed and broken.

    The dashboard fades a description after a few lines, and a link under the fading takes no click.
    """
    headline = wording.headline(summary)
    warnings = wording.warnings(summary)
    count = [f"⚠ {counted(len(warnings), 'warning')} below"] if warnings else []
    verdict = f"**{headline.title}.** " + " · ".join([*_outcome(summary), *count])
    scores = " · ".join(_scores(summary)) if headline.tone != "bad" or _gain(summary) else ""
    top = "\n".join(filter(None, [verdict, " · ".join(_links(summary, family)), scores]))
    meaning = _as_text(headline.meaning)  # It may name a label, or quote an error.
    details = " ".join([meaning, *_details(summary, moved)])
    paragraphs = [top, details, *map(warning, warnings)]
    if isinstance(summary, Result) and summary.gain:
        paragraphs.append(_fenced(unified(summary.baseline.values, summary.winner.values)))
    return "\n\n".join(filter(None, paragraphs))


def of_agent(outcome: AgentResult, family: Family) -> str:
    paragraphs = [f"**{outcome.status.capitalize()}.** [Trace]({family.page(family.parent)}/evaluations)"]
    paragraphs += [
        f"It waits for an answer to **{_as_text(request.effect)}**: {_as_text(request.message)}"
        for request in outcome.interrupts[:MOST_REQUESTS]
    ]
    if outcome.status == "finished":
        paragraphs.append(f"It returned: {_as_text(as_text(outcome.output))}")
    if outcome.message:
        paragraphs.append(warning(outcome.message))
    return "\n\n".join(paragraphs)


def _links(summary: Summary, family: Family) -> Iterator[str]:
    """`optimize ui` answers an address's query with the report's own page. Any other server ignores it."""
    parent, children = family.parent, family.children
    files = f"{family.page(parent)}/artifacts"
    yield f"[Report](?report={parent.id}{files}/report.html)"
    tested = 1
    if isinstance(summary, Result) and summary.gain:
        tested = (summary.challenger or summary.winner).candidate
        if summary.winner.candidate in children.keys() - {0}:
            yield f"[**Winner: candidate {tested}**]({family.page(children[tested])})"
            yield f"[Changes](?changes={parent.id}{files}/changes.txt)"
    if _gain(summary) and {0, tested} <= children.keys():
        yield f"[Side by side]({family.page(children[tested])}/evaluations?compareToRunUuid={children[0].id})"


def _gain(summary: Summary) -> Gain | None:
    return None if isinstance(summary, Evaluation) else summary.gain


def _outcome(summary: Summary) -> Iterator[str]:
    if isinstance(summary, Result) and summary.saving:
        yield f"Saving in {summary.saving.of}: **{percent(summary.saving.mean)}**"
    elif gain := _gain(summary):
        whose = " by labels" if summary.judged and summary.judged.corrected else ""
        yield f"Gain{whose}: **{wording.spread(gain)}**"


def _scores(summary: Summary) -> Iterator[str]:
    for side, score in wording.side_scores(summary).items():
        yield _as_text(side) + ("" if score is None else f" scored **{points(score)}**")


def _details(summary: Summary, moved: tuple[int, int] | None) -> Iterator[str]:
    if gain := _gain(summary):
        yield wording.evidence(gain, summary.evidence if isinstance(summary, Result) else None)
    if isinstance(summary, Result) and summary.saving:
        yield wording.saved(summary.saving)
    if isinstance(summary, Result):
        yield from map(_as_text, controls.scores(summary))
    if isinstance(summary, Comparison) and summary.gate and summary.gate.repeated:
        yield wording.repeats(summary.gate)
    if moved:
        yield f"Tasks broken: {moved[1]}. Tasks fixed: {moved[0]}."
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
