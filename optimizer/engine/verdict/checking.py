"""What people's labels say of a run that a judge scored: how far to trust the judge, and the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from optimizer.engine.journal.events import Checked, Comparison, Concluded, Gain, Judged, Result, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Item, Label
from optimizer.engine.reports import summary
from optimizer.engine.reports.faults import is_reference, is_ungraded
from optimizer.engine.reports.wording import has_verdict
from optimizer.engine.verdict import correction, rounds, sample
from optimizer.engine.verdict.correction import Draw
from optimizer.engine.verdict.final import Look, comparison_verdict
from optimizer.engine.verdict.sequential import ALPHA
from optimizer.engine.verdict.wordings import words_of


def check(journal: Journal, labels: Mapping[str, Label]) -> bool:
    """Record what the labels say of a run's result. False if that is nothing new.

    A correction that rests on more pairs stands, so a lost file of labels brings no verdict back.
    """
    if not (labels and summary.judged(journal)):
        return False
    found, last = summary.unchecked(journal), summary.last_check(journal)
    # A verdict also stands in a run that was resumed and has stopped short of its next test.
    is_at_rest = summary.is_concluded(journal) or (has_verdict(found) and found.status != "running")
    if not (found.judged and is_at_rest):
        return False
    judged = _with_agreement(found.judged, journal, sample.unaligned(journal, labels))
    if not found.unmeasured and (drawn := sample.draws(journal)):
        judged = _with_correction(judged, journal, found, drawn, sample.usable(journal, labels))
    checked = decide(found, judged)
    is_empty = not (judged.labels or judged.sampled)
    if is_empty or checked == last or (last and judged.sampled < last.judged.sampled):
        return False
    return journal.append(checked)


def _with_agreement(judged: Judged, journal: Journal, labels: Mapping[str, Label]) -> Judged:
    """Over all of the run's outputs. The judge calls one good above a half, and a half is half right."""
    scores: dict[str, list[float]] = {}
    for record in journal.all(RolledOut, steps=False):
        is_scored = record.outcome.judge and not record.outcome.fault and not is_reference(record)
        if is_scored and (item := Item.of(record).id) in labels:
            scores.setdefault(item, []).append(record.outcome.score)
    if not scores:
        return judged

    def agrees(item: str, score: float) -> float:
        return 0.5 if score == 0.5 else float((score > 0.5) == labels[item].good)

    agreement = fmean(fmean(agrees(item, score) for score in own) for item, own in scores.items())
    good = sum(labels[item].good for item in scores)
    return replace(judged, labels=len(scores), good=good, agreement=round(agreement, 9))


def _with_correction(
    judged: Judged,
    journal: Journal,
    found: summary.Summary,
    drawn: Sequence[Sequence[RolledOut]],
    labels: Mapping[str, Label],
) -> Judged:
    splits, concluded = rounds.recorded_splits(journal), journal.last(Concluded)
    assert splits, "a run's splits are recorded before its first rollout"
    draws = [_draw(records, sample.unit(splits, records[0]), labels) for records in drawn]
    if splits.evidence == "repeats":  # The claim is about these very tasks, however alike they are.
        draws = [replace(draw, words=frozenset()) for draw in draws]
    rare_losses = isinstance(found, Result) and found.margin is not None
    estimate = correction.correct(draws, concluded.tail if concluded else ALPHA, rare_losses=rare_losses)
    sampled = estimate.sampled if estimate else 0
    least = max(sampled + 1, correction.USUAL_SAMPLE) if sampled else 0
    next_look = next((size for size in correction.looks(len(draws)) if size >= least), len(draws))
    asked = (record for records in drawn[:next_look] for record in records)
    needed = {Item.of(record).id for record in asked if sample.is_good(record, labels) is None}
    judged = replace(judged, sampled=sampled, needed=len(needed))
    if estimate is None:
        return judged
    mean, low, high, _ = estimate
    if judged.gain:
        return replace(judged, corrected=replace(judged.gain, mean=mean, low=low, high=high))
    score = Gain((1 + mean) / 2, (1 + low) / 2, (1 + high) / 2, splits.weight, splits.repeats)
    return replace(judged, corrected=score)


def _draw(records: Sequence[RolledOut], unit: tuple[str, int], labels: Mapping[str, Label]) -> Draw:
    """An evaluation has one side. Its score is taken as a lead over its opposite, which runs from -1 to 1."""
    *before, after = records
    least, most = _by_people(after, labels)
    if not before:
        return Draw(unit, 2 * after.outcome.score - 1, 2 * least - 1, 2 * most - 1, words_of(after.input))
    old_least, old_most = _by_people(before[0], labels)
    lead = 0.0 if any(map(is_ungraded, records)) else after.outcome.score - before[0].outcome.score
    return Draw(unit, lead, least - old_most, most - old_least, words_of(after.input))


def _by_people(record: RolledOut, labels: Mapping[str, Label]) -> tuple[float, float]:
    """The least and the most that it scores. A label stands for the whole score, but for its gates."""
    outcome = record.outcome
    if any(outcome.parts[gate] < 1 for gate in outcome.gates):
        return 0.0, 0.0
    good = sample.is_good(record, labels)
    return (0.0, 1.0) if good is None else (float(good), float(good))


def decide(found: summary.Summary, judged: Judged) -> Checked:
    """Harms and savings are as the test found them."""
    gain = judged.corrected
    if gain is None or isinstance(found, summary.Evaluation):
        return Checked(judged)
    is_harmed = any(row.harmed for row in found.parts + found.slices)
    if isinstance(found, Comparison):
        verdict = comparison_verdict(gain, is_harmed)
        if not found.gate:
            return Checked(judged, verdict)
        # A gate that has failed stays shut unless people confirm a gain.
        passed = verdict == "better" or (found.gate.passed and verdict == "unclear")
        lost_repeats = found.gate.repeated and not found.gate.passed and verdict == "unclear"
        return Checked(judged, "worse" if lost_repeats else verdict, passed)
    looked = Look(gain, found.saving, found.margin, ALPHA).verdict
    return Checked(judged, "mixed" if is_harmed and looked in ("improved", "cheaper") else looked)
