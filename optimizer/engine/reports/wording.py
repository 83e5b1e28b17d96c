"""A result in sentences, for the terminal, the report, the service's pages and MLflow."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from optimizer.engine.journal.events import (
    Breakdown,
    Comparison,
    Evidence,
    Faults,
    Gain,
    Gate,
    Judged,
    Result,
    Saving,
)
from optimizer.engine.reports import controls
from optimizer.engine.reports.numbers import counted, dollars, percent, points, signed
from optimizer.engine.reports.summary import Evaluation, Summary

MOST_NAMED = 10
NOTABLE_FALL, NOTABLE_TASKS = 0.25, 2
"""A slice that has fallen this far, and by this many tasks, is named even if chance could explain it."""


@dataclass(frozen=True)
class Headline:
    title: str
    """The verdict in a word or two."""
    meaning: str
    tone: Literal["good", "doubtful", "bad", "plain"]


_COMPARED = {
    "better": Headline("B is better", "B beat A on the same tasks, by more than chance explains.", "good"),
    "worse": Headline("B is worse", "B lost to A on the same tasks, by more than chance explains.", "bad"),
    "unclear": Headline("Unclear", "Chance could explain the difference between A and B.", "doubtful"),
}
_HARMFUL = Headline(
    "B is worse in part", "Chance could explain the overall difference, but not all of B's losses.", "bad"
)
_REPEATED = {
    True: Headline(
        "No loss confirmed", "Repeats of the tasks that differed did not show B to be worse.", "plain"
    ),
    False: Headline(
        "B is worse", "B lost again on the tasks that differed, by more than chance explains.", "bad"
    ),
}


def has_verdict(summary: Summary) -> bool:
    return summary.status == "finished" or (isinstance(summary, Result) and summary.continued)


def headline(summary: Summary) -> Headline:
    if not has_verdict(summary):
        return _unfinished(summary)
    if summary.unmeasured:
        return Headline("No verdict", summary.unmeasured, "bad")
    if isinstance(summary, Evaluation):
        tasks = counted(len({task.id for task in summary.tasks}), "task")
        return Headline(
            f"Score {percent(summary.score, 1)}", f"The program as it stands, on {tasks}.", "plain"
        )
    found = _verdict(summary)
    if not (summary.judged and summary.gain):
        return found
    return replace(found, meaning=f"{found.meaning} That is {basis(summary.judged)}.")


def basis(judged: Judged) -> str:
    return "by people's labels" if judged.corrected else "by a judge's scores alone"


def _verdict(summary: Result | Comparison) -> Headline:
    if summary.verdict == "mixed":
        return _mixed(summary)
    if isinstance(summary, Comparison):
        is_by_interval = summary.verdict == "better" or (summary.gain and summary.gain.high < 0)
        if summary.gate and summary.gate.repeated and not is_by_interval:
            return _REPEATED[summary.gate.passed]
        if summary.verdict == "unclear" and harms(summary):
            return _HARMFUL
        return _COMPARED[summary.verdict or "unclear"]
    return _optimized(summary)


def _unfinished(summary: Summary) -> Headline:
    state = "has failed" if summary.status == "failed" else f"is {summary.status}"
    tone: Literal["bad", "plain"] = "bad" if summary.status == "failed" else "plain"
    if isinstance(summary, Result):
        meaning = f"This run {state}. Its scores so far come from the search alone."
        return Headline("Not tested yet", meaning, tone)
    return Headline("Not finished", f"This run {state}. Its scores so far leave some tasks out.", tone)


def _mixed(summary: Result | Comparison) -> Headline:
    if isinstance(summary, Comparison):
        good = "B beat A overall"
    elif summary.gain and summary.gain.low > 0:
        good = "The winner beat the baseline overall"
    else:
        good = "The winner cost less, and was as good overall"
    meaning = f"{good}, but it is worse on {harms(summary)}, by more than chance explains."
    return Headline("Mixed", meaning, "doubtful")


def harms(summary: Result | Comparison) -> str:
    """The parts and slices on which the challenger is confirmed to be worse. Empty if there are none."""
    return named([_fall(row) for row in (*summary.parts, *summary.slices) if row.harmed])


def _fall(row: Breakdown) -> str:
    return f"{row.name} ({percent(row.baseline)} to {percent(row.challenger)})"


def _optimized(result: Result) -> Headline:
    if result.verdict == "improved":
        meaning = "The winner beat the baseline on fresh rollouts, by more than chance explains."
        return Headline("Improved", meaning, "good")
    if result.verdict == "cheaper":
        margin = points(result.margin)
        meaning = f"On fresh rollouts the winner cost less, and lost less than the {margin} points allowed."
        return Headline("Cheaper", meaning, "good")
    sought = "better" if result.margin is None else "as good for less"
    if result.verdict == "unconfirmed":
        meaning = f"The winner looks {sought}, but the evidence is too thin to rule out chance."
        return Headline("Unconfirmed", meaning, "doubtful")
    if result.gain is None:
        return Headline(
            "No gain", f"The search found nothing {sought}, so the baseline stays the winner.", "plain"
        )
    if result.margin is not None and result.saving is None:
        return Headline("No gain", "No saving can be claimed, so the baseline stays the winner.", "plain")
    meaning = f"The search's best was not {sought} on fresh rollouts, so the baseline stays the winner."
    return Headline("No gain", meaning, "plain")


def evidence(gain: Gain, kind: Evidence | None = None) -> str:
    """What a gain rests on. `kind` is that of a search's final test."""
    interval = f"95% interval: {signed(gain.low)} to {signed(gain.high)} points"
    said = f"{interval}, from {counted(gain.tasks, 'task')} with {counted(gain.repeats, 'rollout')} each."
    if kind == "held_out":
        return f"{said} The search never saw these tasks."
    if kind == "repeats":
        return f"{said} The search used the same tasks, so this shows repeatability, not generalization."
    return said


def spread(gain: Gain) -> str:
    return f"{signed(gain.mean)} ({signed(gain.low)} to {signed(gain.high)})"


def repeats(gate: Gate) -> str:
    tasks, pairs = len(gate.repeated), sum(task.pairs for task in gate.repeated)
    return (
        f"The interval is for other tasks like these. To judge these very ones, the {counted(tasks, 'task')} "
        f"that differed ran again, in {counted(pairs, 'pair')}: B lost {gate.lost} and won {gate.won}."
    )


def programs(found: Comparison) -> list[str]:
    """A's name and B's, with as much of their paths as tells them apart."""
    paths = [Path(side.program).absolute() for side in (found.a, found.b)]
    shared = os.path.commonpath([path.parent for path in paths])
    a, b = (str(path.relative_to(shared)) for path in paths)
    return [f"{a} at {found.a.commit[:8]}" if found.a.commit else a, b]


def sides(summary: Result | Comparison) -> list[str]:
    """What was set against what. A search that has no candidate to show has one side."""
    if isinstance(summary, Comparison):
        both = zip("AB", programs(summary), (summary.a, summary.b), strict=True)
        return [f"{letter}: {program} on {needed(side.model)}" for letter, program, side in both]
    leader = summary.challenger or summary.winner
    names = {"Baseline": summary.baseline.model}
    if leader.candidate:
        names[f"Candidate {leader.candidate}"] = leader.model
    return [f"{name} on {needed(model)}" if model else name for name, model in names.items()]


def side_scores(summary: Summary) -> dict[str, float | None]:
    """By the names that `sides` gives. An evaluation has none: its headline is its score."""
    if isinstance(summary, Evaluation):
        return {}
    if isinstance(summary, Comparison):
        scores = summary.a.score, summary.b.score
    else:
        scores = summary.baseline.score, (summary.challenger or summary.winner).score
    return dict(zip(sides(summary), scores, strict=False))


def saved(saving: Saving) -> str:
    before, after = (amount(mean, saving.of) for mean in (saving.baseline, saving.challenger))
    interval = f"95% interval: {percent(saving.low)} to {percent(saving.high)}"
    return f"A rollout went from {before} to {after}, a saving of {percent(saving.mean)} ({interval})."


def needed(model: str | None) -> str:
    """What --move-to named, in words."""
    return " and ".join(
        f"{new} in place of {old}" if old else new
        for old, _, new in (entry.rpartition("=") for entry in (model or "").split(","))
    )


def amount(value: float | None, of: str) -> str:
    """A rollout's cost, tokens or time."""
    if of == "cost":
        return dollars(value)
    if value is None:
        return "–"
    return f"{value:,.0f} tokens" if of == "tokens" else f"{value:,.2f} s"


def named(tasks: Sequence[str]) -> str:
    return ", ".join(tasks[:MOST_NAMED]) + (", …" if len(tasks) > MOST_NAMED else "")


def warnings(summary: Summary) -> list[str]:
    """All that a reader must know before trusting the numbers."""
    found = [" ".join(_judged(summary, summary.judged))] if summary.judged else []
    found += [*faults(summary), *(_limits(summary) if isinstance(summary, Result) else ())]
    if errors := summary.metric_errors:
        found.append(
            f"The metric failed on {counted(sum(errors.values()), 'rollout')}. Tasks: {named(list(errors))}. "
            "They scored 0. Where a judge gave no score, that counts against any claim."
        )
    if isinstance(summary, Comparison) and summary.evidence == "repeats":
        found.append(
            "With so few held-out tasks, this shows that a difference repeats, not that it generalizes."
        )
    if not isinstance(summary, Evaluation) and (served := summary.served) and served.tasks:
        found.append(
            f"Of the tasks tested, {served.tasks:,} have served before, each in at most "
            f"{counted(served.times, 'earlier test')}. Every test is another chance of a lucky verdict."
        )
    if not isinstance(summary, Evaluation):
        found += _harms_beside(summary)
    return [*found, *summary.notes]


def _judged(summary: Summary, judged: Judged) -> Iterator[str]:
    yield f"The scores are from a judge, {judged.model}."
    if not has_verdict(summary):
        return
    command = f"optimize label {summary.run_id}"
    if not (judged.labels or judged.corrected):
        yield f"No one has checked it, and it can be fooled. To check it: {command}"
        return
    if judged.labels:
        yield f"It agrees with people on {percent(judged.agreement)} of {counted(judged.labels, 'label')}."
    if judged.labels > 1 and judged.good in (0, judged.labels):
        said, unseen = ("good", "bad") if judged.good else ("not good", "good")
        yield f'All of them say "{said}", so they do not show whether it knows a {unseen} output.'
    corrected = judged.corrected
    if corrected and judged.gain:
        pairs = counted(judged.sampled, "random pair")
        yield f"The labels of {pairs} correct its gain of {spread(judged.gain)} to {spread(corrected)}."
    elif corrected:
        yield f"By the labels of {counted(judged.sampled, 'random rollout')}, people would give"
        yield percent(corrected.mean)
        yield f"(95% interval: {percent(corrected.low)} to {percent(corrected.high)})."
    more = counted(judged.needed, "output")
    if judged.needed and corrected:
        yield f"To narrow that, label the next {more}: {command}"
    elif judged.needed:
        yield f"Too few of its sample are labelled to correct it. Label the next {more}, or more: {command}"


def _harms_beside(summary: Result | Comparison) -> Iterator[str]:
    """Those that the verdict does not tell of."""
    if summary.verdict != "mixed" and harms(summary):
        yield f"The candidate is worse on {harms(summary)}, by more than chance explains."
    behind = [row for row in summary.parts if row.guarded and row.gain.mean < 0]
    behind += [
        row for row in summary.slices if row.gain.mean <= -max(NOTABLE_FALL, NOTABLE_TASKS / row.tasks)
    ]
    suspects = [_fall(row) for row in behind if not row.harmed]
    if suspects and summary.verdict in ("improved", "cheaper", "better"):
        yield f"It looks worse on {named(suspects)}, but on too few tasks to tell that from chance."


def faults(summary: Summary) -> Iterator[str]:
    found = summary.faults
    if not found or found == Faults():
        return
    if isinstance(found, int):
        counts = f"{found:,}"
    elif isinstance(summary, Comparison):
        counts = f"{found.baseline:,} of A's and {found.challenger:,} of B's"
    else:
        counts = f"{found.baseline:,} of the baseline's and {found.challenger:,} of the candidate's"
    cause = f" The commonest cause: {summary.commonest_fault}" if summary.commonest_fault else ""
    yield f"Rollouts that crashed, timed out, were refused or were cut off: {counts}.{cause}"


def _limits(result: Result) -> Iterator[str]:
    yield from controls.warnings(result)
    if result.continued:
        yield "The search has gone on since this verdict, which stands until another final test replaces it."
    if result.agreement and not result.judged:
        yield "There are no expected answers, so a score is agreement with the baseline, right or wrong."
    if result.stopped_early and result.gain and result.gain.mean > 0:
        yield "The test stopped early, at a clear answer. A gain that stops its test tends to be overstated."
    if result.more_pairs:
        yield f"About {counted(result.more_pairs, 'more pair')} of rollouts would probably settle it."
    if result.winner.candidate and result.winner.model not in (None, result.baseline.model):
        yield f"The winner needs the model {needed(result.winner.model)}."
