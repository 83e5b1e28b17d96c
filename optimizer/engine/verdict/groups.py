"""Which tasks are one piece of evidence: duplicates, near-duplicates, and the groups that they declare."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

from optimizer.core.values import Task
from optimizer.engine.program.tasks.hashes import files_hash, identity
from optimizer.engine.verdict.wordings import rewordings

Group = list[Task]
Link = tuple[int, int]

LARGEST_SHARE_OF_WORDINGS = 1 / 3
"""If more of the tasks resemble one another, they come from a template."""
TASKS_PER_LABEL = 3
"""On average. With fewer, the answers do not recur."""
LONGEST_LABEL = 100


class Fingerprint(NamedTuple):
    """Equal for duplicates, wherever they stand and whatever their ids."""

    input: str
    columns: str
    answer: Hashable


@dataclass(frozen=True)
class Grouping:
    groups: list[Group]
    """Every task, in the order given."""
    lots: list[float]
    """For each group, a number that looks random but follows from what the group asks, or from its name."""
    distinct: list[Task]
    """The first of each set of exact duplicates."""
    labels: dict[str, int]
    """How many tasks have each label. Empty if the expected answers are not labels."""
    notices: list[str]

    @property
    def leaders(self) -> dict[str, str]:
        """For each task that is not alone, the id of its group's first task."""
        return {task.id: group[0].id for group in self.groups if len(group) > 1 for task in group}


def find_groups(tasks: Sequence[Task], columns: Collection[str] | None = None) -> Grouping:
    """`columns` are those of the metadata that the program reads. By default it reads all."""
    prints = [fingerprint(task, columns) for task in tasks]
    questions = [found.input + found.columns for found in prints]
    duplicates = list(_same(prints))
    distinct = sorted(set(range(len(tasks))) - {copy for _, copy in duplicates})
    shown = [[tasks[at].input, _read(tasks[at], columns)] for at in distinct]
    alike = _connected(len(distinct), rewordings(shown, [prints[at].answer for at in distinct]))
    largest = max(2, LARGEST_SHARE_OF_WORDINGS * len(distinct))
    reworded = [[distinct[at] for at in found] for found in alike if 2 <= len(found) <= largest]
    declared = list(_same(task.group for task in tasks))

    links = [*duplicates, *chain(*map(pairwise, reworded)), *declared]
    members = _connected(len(tasks), links)
    groups = [[tasks[at] for at in found] for found in members]
    lots = [lot(min(tasks[at].group or questions[at] for at in found)) for found in members]
    notices = []
    if duplicates:
        notices.append(f"Duplicates: {len(duplicates):,} {_example(tasks, duplicates[0], 'repeats')}.")
    if reworded:
        notices.append(
            f"Near-duplicates: {sum(map(len, reworded)):,} tasks are wordings of {len(reworded):,} "
            f"{_example(tasks, reworded[0], 'resembles')}."
        )
    if declared:
        notices.append(f"Declared groups: {len({task.group for task in tasks} - {None}):,}.")
    if links:
        notices.append(
            f"So {len(tasks):,} tasks count as {len(groups):,}: a group stays in one split, and counts once."
        )
    notices = [" ".join(notices)] if notices else []
    if conflicts := list(_same(questions[at] if tasks[at].hidden is None else None for at in distinct)):
        first, second = (tasks[distinct[at]].id for at in conflicts[0])
        notices.append(
            f'Tasks "{first}" and "{second}" show the program the same and expect different answers '
            f"({len(conflicts):,} such in all). They count as different tasks; no prompt can satisfy both."
        )
    return Grouping(groups, lots, [tasks[position] for position in distinct], count_labels(tasks), notices)


def fingerprint(task: Task, columns: Collection[str] | None) -> Fingerprint:
    answer = _text(task.expected), files_hash(task.files), files_hash(task.hidden)
    return Fingerprint(identity(task), _text(_read(task, columns)), answer)


def lot(text: str) -> float:
    """From 0 to 1, and the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) / 2**48


def label(task: Task) -> str:
    return task.expected if isinstance(task.expected, str) else _text(task.expected)


def count_labels(tasks: Sequence[Task]) -> dict[str, int]:
    counts = Counter(map(label, tasks))
    recur = 2 <= len(counts) <= len(tasks) / TASKS_PER_LABEL
    return dict(counts.most_common()) if recur and max(map(len, counts)) <= LONGEST_LABEL else {}


def _read(task: Task, columns: Collection[str] | None) -> dict[str, Any]:
    return {name: value for name, value in task.metadata.items() if columns is None or name in columns}


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _example(tasks: Sequence[Task], positions: Sequence[int], verb: str) -> str:
    return f'(as "{tasks[positions[1]].id}" {verb} "{tasks[positions[0]].id}")'


def _same(keys: Iterable[Hashable]) -> Iterator[Link]:
    """Links each position to the first with its key, unless that is None."""
    firsts: dict[Hashable, int] = {}
    for position, key in enumerate(keys):
        if key is not None and firsts.setdefault(key, position) != position:
            yield firsts[key], position


def _connected(count: int, links: Iterable[Link]) -> list[list[int]]:
    """The sets of positions that the links join, each in order, by their first position."""
    parents = list(range(count))

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    for one, other in links:
        parents[root(other)] = root(one)
    members: dict[int, list[int]] = {}
    for position in range(count):
        members.setdefault(root(position), []).append(position)
    return list(members.values())
