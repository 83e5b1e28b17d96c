"""The order in which people label a run's outputs.

It follows from the run's id alone, never from a score or a label. So each sitting extends one sample, and
the pairs up to any point are a random sample of them all.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from optimizer.engine.journal.events import Compared, Concluded, Decided, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Item, Label
from optimizer.engine.reports import summary
from optimizer.engine.reports.faults import IN_GRADING
from optimizer.engine.scoring.evaluator import Case
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.splits import Splits

BLOCK = 5
"""The outputs of this many pairs are shuffled together. More would leave more pairs half done at a break."""
ALIGNED = "aligned"
D = TypeVar("D", bound=Sequence[RolledOut])


class SampledPair(NamedTuple):
    before: RolledOut
    after: RolledOut


def items(journal: Journal) -> list[Item]:
    """Both sides of the pairs of its verdict, or without any, all its outputs. Each comes once."""
    if sampled := draws(journal):
        blocks = [sampled[at : at + BLOCK] for at in range(0, len(sampled), BLOCK)]
        batches = [[record for pair in block for record in pair] for block in blocks]
    else:
        batches = [list(journal.all(RolledOut, steps=False))]
    ordered = (item for batch in batches for item in _shuffled(journal, batch))
    return list({item.id: item for item in ordered}.values())


def draws(journal: Journal) -> Sequence[Sequence[RolledOut]]:
    """The sample: pairs, or the rollouts of a finished evaluation one by one."""
    if not journal.get(Decided, summary.EVALUATED):
        return pairs(journal)
    return _in_order(journal, [(record,) for record in journal.all(RolledOut, steps=False)])


def pairs(journal: Journal) -> list[SampledPair]:
    """The pairs that the run's gain rests on, in random order. Empty if it has no gain, or none yet."""
    challenger, cases = _tested(journal)
    records = {record.key: record for record in journal.all(RolledOut, steps=False)} if cases else {}
    found = []
    for case in dict.fromkeys(cases):
        before, after = (records.get(f"{side}/{case.occurrence}/{case.task}") for side in (0, challenger))
        if before and after:
            found.append(SampledPair(before, after))
    return _in_order(journal, found) if found else []


def unit(splits: Splits, record: RolledOut) -> tuple[str, int]:
    """What counts once as evidence: a group, or each repeat of one where the claim is about these tasks."""
    return splits.group_of(record.task), record.occurrence if splits.evidence == "repeats" else 0


def record_aligned(journal: Journal, labels: Mapping[str, Label]) -> None:
    """At a run's start. What aligns a judge later did not shape the one that scores this run."""
    if aligned := {item: label.run_id for item, label in labels.items() if label.aligned}:
        journal.append(Decided(ALIGNED, aligned))


def unaligned(journal: Journal, labels: Mapping[str, Label]) -> dict[str, Label]:
    """Of the outputs that the run's judge cannot have learnt."""
    aligned = _aligned(journal)
    return {item: label for item, label in labels.items() if item not in aligned}


def usable(journal: Journal, labels: Mapping[str, Label]) -> dict[str, Label]:
    """Those that count in the sample. One that aligned the judge must be given again.

    A log's rating never counts: it is by other people, and only the baseline's outputs can have one.
    """
    aligned = _aligned(journal)
    given = ((item, label) for item, label in labels.items() if label.source == "sample")
    return {item: label for item, label in given if aligned.get(item) != label.run_id}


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
    if not (concluded and concluded.result.challenger):
        return 0, []
    epochs = [event.value for event in journal.all(Decided) if event.name.startswith("epoch/")]
    first = epochs[-1]["first_occurrence"] if epochs else 0
    cases = rounds.earlier_cases(journal, journal.count(Concluded))
    return concluded.result.challenger.candidate, [Case(task, first + at) for task, at in cases]


def _aligned(journal: Journal) -> dict[str, str]:
    """For each such item, the run in which it had been labelled."""
    recorded = journal.get(Decided, ALIGNED)
    return dict(recorded.value) if recorded else {}


def _in_order(journal: Journal, drawn: Sequence[D]) -> list[D]:
    """One of each unit before a second of any, since a large group weighs no more than a small one."""
    splits = rounds.recorded_splits(journal)
    assert splits, "a run's splits are recorded before its first rollout"
    seen: Counter[tuple[str, int]] = Counter()
    places = []
    for draw in sorted(drawn, key=lambda draw: _lot(journal, draw[0].key)):
        own = unit(splits, draw[0])
        seen[own] += 1
        places.append(((seen[own], _lot(journal, ascii(own))), draw))
    return [draw for _, draw in sorted(places, key=lambda place: place[0])]


def _shuffled(journal: Journal, records: Iterable[RolledOut]) -> list[Item]:
    """By what the labeller sees anyway, so that the order tells nothing of the side."""
    return sorted(map(Item.of, filter(has_output, records)), key=lambda item: _lot(journal, item.id))


def _lot(journal: Journal, name: str) -> bytes:
    return hashlib.sha256(ascii((journal.folder.name, name)).encode()).digest()
