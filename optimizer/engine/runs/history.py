"""What the stored runs of a project have done with the tasks that a new run is given."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path

from optimizer.core.errors import OptimizerError
from optimizer.core.values import Split, Task
from optimizer.engine.journal.events import Proposed, RolledOut
from optimizer.engine.journal.home import Home, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.program.tasks import digest
from optimizer.engine.runs import stored_tasks
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.groups import Fingerprint, Grouping, find_groups, fingerprint
from optimizer.engine.verdict.pools import LEARNT, most_used

SAMENESS: tuple[Callable[[Fingerprint], Hashable], ...] = (
    attrgetter("input", "columns", "answer"),
    attrgetter("input", "answer"),
    attrgetter("input", "columns"),
    attrgetter("input"),
)
"""A task is looked for as it was, and then with other columns, another answer, or both."""


@dataclass
class History:
    splits: dict[str, Split] = field(default_factory=dict)
    """For each task that a search has had, the split in which most was seen of it."""
    served: Counter[str] = field(default_factory=Counter)
    """For each task, the final tests and comparisons that have run it."""
    notices: list[str] = field(default_factory=list)

    def learnt(self, grouping: Grouping) -> list[str]:
        """The tasks that a search has learnt from, and the others of their groups."""
        groups = (group for group in grouping.groups if any(self.splits.get(t.id) in LEARNT for t in group))
        return [task.id for group in groups for task in group]

    def place(self, task: str, split: Split) -> None:
        self.splits[task] = most_used(split, self.splits.get(task)) or split


@dataclass
class _Version:
    """One state of a file of tasks, and what the runs on it did, by the ids that the tasks had then."""

    tasks: Sequence[Task]
    history: History = field(default_factory=History)
    programs: set[str] = field(default_factory=set)


def read_history(
    home: Home, program: Path, tasks: Sequence[Task], columns: Collection[str] | None
) -> History:
    """`columns` are those of the metadata that the program reads."""
    history = History()
    gone: list[Task] = []
    prints: dict[str, Fingerprint] = {}
    for version in _versions(home, tasks, history.notices):
        if version.tasks is tasks:
            heirs = {task.id: [task.id] for task in tasks}
        else:
            prints = prints or {task.id: fingerprint(task, columns) for task in tasks}
            heirs = _heirs({task.id: fingerprint(task, columns) for task in version.tasks}, prints)
        for old, split in version.history.splits.items():
            for task in heirs.get(old, ()):
                history.place(task, split)
        served = {task: times for old, times in version.history.served.items() for task in heirs.get(old, ())}
        history.served.update(served)
        if heirs or str(program) in version.programs:
            learnt = (task for task in version.tasks if version.history.splits.get(task.id) in LEARNT)
            gone += [task for task in learnt if task.id not in heirs]
    for task in _resembling(gone, tasks, columns):
        history.place(task, "train")
    return history


def _versions(home: Home, tasks: Sequence[Task], notices: list[str]) -> list[_Version]:
    run_ids = home.run_ids()
    versions = {digest(tasks): _Version(tasks)} if run_ids else {}
    for run_id in run_ids:
        try:
            with home.open(run_id) as journal:
                _add_run(journal, versions, tasks)
        except (OptimizerError, OSError) as error:
            notices.append(
                f"Run {run_id} may have learnt from this run's test tasks. It cannot be read: {error}"
            )
    return list(versions.values())


def _add_run(journal: Journal, versions: dict[str, _Version], tasks: Sequence[Task]) -> None:
    start, splits = started(journal), rounds.recorded_splits(journal)
    has_searched = start.kind == "optimization" and journal.count(Proposed) > 1
    if splits is None or not (has_searched or start.kind == "comparison"):
        return
    version = versions.get(start.tasks_digest)
    if version is None:
        stored = stored_tasks.load(journal.folder)
        version = _Version(list(_completed(stored.tasks, tasks) if stored else _rolled_out(journal, tasks)))
        versions[start.tasks_digest if stored else start.run_id] = version
    version.programs.add(start.program)
    held = splits.test + splits.spare
    if has_searched:
        placed: dict[Split, list[str]] = {"train": splits.train, "val": splits.val, "test": held}
        for split, ids in placed.items():
            for task in ids:
                version.history.place(task, split)
    rolled_out = {key.split("/", 2)[2] for key in journal.keys(RolledOut)}
    version.history.served.update(rolled_out.intersection(held))


def _rolled_out(journal: Journal, tasks: Sequence[Task]) -> Iterator[Task]:
    """Of a run that kept no copy of its tasks. What a rollout does not record is taken to be unchanged."""
    by_id = {task.id: task for task in tasks}
    for task, record in {record.task: record for record in journal.all(RolledOut, steps=False)}.items():
        yield replace(by_id.get(task, Task(id=task)), input=record.input, expected=record.expected)


def _completed(stored: Sequence[Task], tasks: Sequence[Task]) -> Iterator[Task]:
    """A run keeps only the path of a task's folder. One that has moved is taken to be unchanged."""
    by_id = {task.id: task for task in tasks}
    for task in stored:
        has_moved = isinstance(task.files, Path) and not task.files.exists()
        heir = by_id.get(task.id) if has_moved else None
        yield replace(task, files=heir.files, hidden=heir.hidden) if heir else task


def _heirs(old: dict[str, Fingerprint], new: dict[str, Fingerprint]) -> dict[str, list[str]]:
    """For each old task that is still there, edited or not, its ids today."""
    heirs: dict[str, list[str]] = {}
    for key in SAMENESS:
        by_key = defaultdict(list)
        for task, found in new.items():
            by_key[key(found)].append(task)
        matched = {task: by_key[key(found)] for task, found in old.items() if key(found) in by_key}
        heirs |= matched
        taken = {key(old[task]) for task in matched}
        old = {task: found for task, found in old.items() if task not in matched}
        new = {task: found for task, found in new.items() if key(found) not in taken}
    return heirs


def _resembling(gone: Sequence[Task], tasks: Sequence[Task], columns: Collection[str] | None) -> list[str]:
    """The tasks that would share a group with one that is gone, as its own corrected wording does."""
    nameless = [replace(task, id="") for task in gone]
    groups = find_groups([*nameless, *tasks], columns).groups if gone else []
    return [task.id for group in groups if not group[0].id for task in group if task.id]
