"""The order in which people label a run's outputs.

It follows from the run's id alone, never from a score or a label. So each sitting extends one sample, and
the pairs up to any point are a random sample of them all.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from optimizer.engine.journal.events import Compared, Concluded, Decided, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Item, Label
from optimizer.engine.reports import summary
from optimizer.engine.reports.faults import IN_GRADING
from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.verdict import rounds

BLOCK = 5
"""The outputs of this many pairs are shuffled together. More would leave more pairs half done at a break."""


class SampledPair(NamedTuple):
    before: RolledOut
    after: RolledOut


def items(journal: Journal) -> list[Item]:
    """Both sides of the pairs of its verdict, or without any, all its outputs. Each comes once."""
    if sampled := pairs(journal):
        blocks = [sampled[at : at + BLOCK] for at in range(0, len(sampled), BLOCK)]
        batches = [[record for pair in block for record in pair] for block in blocks]
    else:
        batches = [list(journal.all(RolledOut, steps=False))]
    ordered = (item for batch in batches for item in _shuffled(journal, batch))
    return list({item.id: item for item in ordered}.values())


def pairs(journal: Journal) -> list[SampledPair]:
    """The pairs that the run's gain rests on, in random order. Empty if it has no gain, or none yet."""
    challenger, cases = _tested(journal)
    records = {record.key: record for record in journal.all(RolledOut, steps=False)} if cases else {}
    found = []
    for case in sorted(cases, key=lambda case: _lot(journal, f"{case.occurrence}/{case.task}")):
        before, after = (records.get(f"{side}/{case.occurrence}/{case.task}") for side in (0, challenger))
        if before and after:
            found.append(SampledPair(before, after))
    return found


def is_good(record: RolledOut, labels: Mapping[str, Label]) -> bool | None:
    """None until it is labelled. A rollout that failed before it had an output needs no label."""
    if not has_output(record):
        return False
    label = labels.get(Item.of(record).id)
    return label.good if label else None


def has_output(record: RolledOut) -> bool:
    return record.outcome.fault in (None, *IN_GRADING)


def _tested(journal: Journal) -> tuple[int, list[Case]]:
    """The challenger, and the cases that it may have run beside the baseline, as the journal numbers them."""
    splits, concluded = rounds.recorded_splits(journal), journal.last(Concluded)
    if splits and journal.count(Compared):
        tasks = splits.held_out.test if splits.evidence == "held_out" else splits.test
        return 1, [Case(task, repeat) for task in tasks for repeat in range(splits.repeats)]
    if not (concluded and concluded.result.challenger and summary.is_concluded(journal)):
        return 0, []
    epochs = [event.value for event in journal.all(Decided) if event.name.startswith("epoch/")]
    first = epochs[-1]["first_occurrence"] if epochs else 0
    cases = rounds.earlier_cases(journal, journal.count(Concluded))
    return concluded.result.challenger.candidate, [Case(task, first + at) for task, at in cases]


def _shuffled(journal: Journal, records: Iterable[RolledOut]) -> list[Item]:
    """By what the labeller sees anyway, so that the order tells nothing of the side."""
    return sorted(map(Item.of, filter(has_output, records)), key=lambda item: _lot(journal, item.id))


def _lot(journal: Journal, name: str) -> bytes:
    return hashlib.sha256(ascii((journal.folder.name, name)).encode()).digest()
