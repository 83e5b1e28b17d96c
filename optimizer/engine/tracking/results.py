"""Writes a run's verdict to MLflow, and takes it back when a later test replaces it."""

import json
import math
from dataclasses import asdict, replace

from optimizer.core.values import Status
from optimizer.engine import reports
from optimizer.engine.journal.events import Comparison, Concluded, Result, Validated
from optimizer.engine.journal.store import Journal, encode
from optimizer.engine.reports import wording
from optimizer.engine.reports.changes import unified
from optimizer.engine.reports.summary import Evaluation, Mean, Summary, spending
from optimizer.engine.tracking import description
from optimizer.engine.tracking.family import Family
from optimizer.engine.tracking.runs import safe_names

NAME = "mlflow.runName"
MOST_SLICES = 20


def conclude(family: Family, result: Result, at: float) -> None:
    tags = {"verdict": result.verdict, "evidence": result.evidence, "stop_reason": result.stop_reason}
    tags |= {"commonest_fault": result.commonest_fault, "winner": str(result.winner.candidate)}
    family.parent.tag(tags)
    family.parent.untag(*(name for name, value in tags.items() if value is None))
    _measure(family, result, at)
    _crown(family, result)


def withdraw(family: Family, result: Result, at: float) -> None:
    """MLflow cannot delete a metric, so each gets a last value of NaN."""
    _measure(family, result, at, withdrawn=True)


def _measure(family: Family, result: Result, at: float, *, withdrawn: bool = False) -> None:
    figures = {"baseline_score": result.baseline.score, "winner_score": result.winner.score}
    measured = [(family.parent, figures | _differences(result))]
    for contender in (result.baseline, result.challenger or result.winner):
        if result.gain and contender.candidate in family.children:
            measured.append((family.children[contender.candidate], {"test_score": contender.score}))
    for run, values in measured:
        if withdrawn:
            values = {name: math.nan for name, value in values.items() if value is not None}
        run.measure(values, at, result.usage.rollouts)


def _differences(result: Result | Comparison) -> dict[str, float | None]:
    found: dict[str, float | None] = {}
    saving = result.saving if isinstance(result, Result) else None
    for name, estimate in (("gain", result.gain), ("saving", saving)):
        if estimate:
            found |= {name: estimate.mean, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    for control in result.controls if isinstance(result, Result) else ():
        found |= {
            f"controls/{control.name}/score": control.score,
            f"controls/{control.name}/winner": control.winner,
        }
    if result.faults:
        found |= {f"{side}_faults": count for side, count in asdict(result.faults).items()}
    return found | _breakdown(result) | _judge(result)


def _judge(summary: Summary) -> dict[str, float | None]:
    if not (judged := summary.judged):
        return {}
    gain = judged.gain.mean if judged.gain else None
    return {"judge_labels": judged.labels, "judge_agreement": judged.agreement, "judge_gain": gain}


def _breakdown(summary: Summary) -> dict[str, float | None]:
    """As `parts/safe/gain`."""
    found: dict[str, float | None] = {}
    for kind, rows in (("parts", summary.parts), ("slices", summary.slices[:MOST_SLICES])):
        names = safe_names(row.name for row in rows)
        for row in rows:
            key = f"{kind}/{names[row.name] or '_'}"
            if isinstance(row, Mean):
                found[f"{key}/score"] = row.score
            else:
                found |= {f"{key}/baseline": row.baseline, f"{key}/challenger": row.challenger}
                found[f"{key}/gain"] = row.gain.mean
    return found


def _crown(family: Family, result: Result) -> None:
    for id, run in family.children.items():
        name = child_name(id, run.tags.get("model"))
        if id and id == result.winner.candidate:
            run.tag({"role": "winner", NAME: f"winner ({result.verdict}): {name}"})
        elif id:
            run.tag({"role": "candidate", NAME: name})


def child_name(candidate: int, model: str | None) -> str:
    name = f"candidate {candidate}" if candidate else "baseline"
    return f"{name} on {wording.needed(model)}" if model else name


def trace_search(family: Family, journal: Journal) -> None:
    """The curves of every candidate's score and of the best's.

    A race ends by scoring both rivals, and MLflow would draw the older one beneath the newer. So a candidate
    has one point, where it entered the search.
    """
    entered: dict[int, tuple[float, int]] = {}
    drawn: set[tuple[int, str]] = set()
    has_led = False
    for entry in journal.entries(kinds=(Validated,)):
        event = entry.event
        assert isinstance(event, Validated)
        name, is_baseline = f"{event.split}_score", event.candidate == 0
        entrance = entered.setdefault(event.candidate, (entry.time, event.rollouts))
        has_led |= is_baseline and event.best
        if not event.dropped and (event.candidate, name) not in drawn:
            drawn.add((event.candidate, name))
            family.parent.measure({name: event.score}, *entrance)
            if is_baseline and has_led:
                family.parent.measure({f"best_{name}": event.score}, *entrance)
        if event.best:
            family.parent.measure({f"best_{name}": event.score}, entry.time, event.rollouts)


def compare(family: Family, result: Comparison, at: float) -> None:
    family.parent.tag({"verdict": result.verdict, "commonest_fault": result.commonest_fault})
    family.parent.measure({"a_score": result.a.score, "b_score": result.b.score} | _differences(result), at)
    for id, side in enumerate((result.a, result.b)):
        if run := family.children.get(id):
            run.measure({"test_score": side.score, "seconds": side.seconds} | asdict(side.usage), at)


def settle(family: Family, journal: Journal, summary: Summary, state: Status, cause: str, at: float) -> None:
    """Record how a run stands: its totals, its description and its report."""
    parent = family.parent
    if summary.status == "running":  # The engine may still hold the run's lock while it waits for this.
        summary = replace(summary, status=state)
    if cause and state != "finished":  # First, since the dashboard shows only the top of a description.
        summary = replace(summary, notes=(cause, *(note for note in summary.notes if note != cause)))
    usage = spending(journal)[0]
    parent.measure(asdict(usage), at, usage.rollouts)
    if isinstance(summary, Evaluation):
        figures = {"score": summary.score, "faults": summary.faults}
        parent.measure(figures | _breakdown(summary) | _judge(summary), at, usage.rollouts)
    if isinstance(summary, Result):
        # MLflow shows a metric's last point as its value.
        best = {f"{event.split}_score": event.score for event in journal.all(Validated) if event.best}
        parent.measure(best, at, usage.rollouts)
        parent.attach("changes.txt", unified(summary.baseline.values, summary.winner.values))
    parent.describe(description.of(summary, _moved(journal, summary), family))
    parent.tag({"warnings": len(wording.warnings(summary))})
    result = json.loads(encode(summary)) | {"status": state, "mlflow_run_id": parent.id}
    parent.attach("result.json", json.dumps(result, indent=2))
    parent.attach("report.html", reports.html(journal))


def _moved(journal: Journal, summary: Summary) -> tuple[int, int] | None:
    if isinstance(summary, Evaluation) or not summary.gain:
        return None
    tasks = summary if isinstance(summary, Comparison) else journal.last(Concluded)
    return (len(tasks.fixed), len(tasks.broken)) if tasks else None
