"""Renders a run's report. The templates escape every value."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from optimizer.core.errors import UsageError
from optimizer.engine.journal.home import started
from optimizer.engine.journal.store import Journal
from optimizer.engine.reports import changes, charts, contents, numbers, wording
from optimizer.engine.reports.summary import summarize

FOLDED_BEYOND = 400
LONGEST = 200_000
"""Characters of one text in a report."""
_PICTURE = re.compile(r"(data:[\w/+.-]+;base64,)[A-Za-z0-9+/=]{200,}")


@dataclass(frozen=True)
class Report:
    headline: wording.Headline
    sections: Markup


def report(journal: Journal, patch_command: str = "") -> Report:
    start = started(journal)
    if start.kind == "agent":
        raise UsageError(
            f"Run {start.run_id} is an agent's run and has no report: optimize logs {start.run_id}"
        )
    summary = summarize(journal)
    headline = wording.headline(summary)
    template = templates().get_template(f"{start.kind}.html")
    sections = template.render(
        contents.of(journal, summary),
        start=start,
        result=summary,
        headline=headline,
        warnings=wording.warnings(summary),
        patch_command=patch_command,
    )
    return Report(headline, Markup(sections))


def render(journal: Journal, patch_command: str = "", dashboard: str = "") -> str:
    start = started(journal)
    template = templates().get_template("report.html")
    names = dict.fromkeys(Path(program).name for program in (start.program, start.against) if program)
    page = template.render(
        report=report(journal, patch_command),
        start=start,
        program=" and ".join(names),
        dashboard=dashboard,
    )
    return encodable(page)


def encodable(page: str) -> str:
    return page.encode("utf-8", "replace").decode().replace("\0", "\ufffd")


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("optimizer.engine.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        amount=wording.amount,
        dollars=numbers.dollars,
        cost=numbers.cost,
        ends=_ends,
        percent=numbers.percent,
        points=numbers.points,
        readable=_readable,
        signed=numbers.signed,
        thousands="{:,}".format,
    )
    environment.globals.update(
        by_words=changes.by_words,
        changed=changes.changed,
        evidence=wording.evidence,
        positions=charts.positions,
        saved=wording.saved,
        sides=wording.sides,
        spread=wording.spread,
    )
    return environment


def _readable(value: Any) -> str:
    text = "" if value is None else _PICTURE.sub(r"\1…", changes.shown(value))
    return _ends(text, LONGEST)


def _ends(text: str, limit: int = FOLDED_BEYOND) -> str:
    """An answer is most often at the end of an output, so it is the middle that goes."""
    if len(text) <= limit:
        return text
    half = limit * 2 // 5
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[-half:]}"
