"""Labelling a run's outputs: what the terminal, a file, the Python API and the service's page share."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.files import write_file
from optimizer.engine import reports, tracking
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.journal.home import Home, check_writable, started, status
from optimizer.engine.labels import sheet
from optimizer.engine.labels.items import BATCH, Answer
from optimizer.engine.labels.store import Item, Label, Labels
from optimizer.engine.reports.numbers import counted
from optimizer.engine.reports.summary import Summary
from optimizer.engine.reports.wording import named
from optimizer.engine.runs import checking
from optimizer.engine.verdict import sample


class Sitting:
    def __init__(self, home: Home, run_id: str) -> None:
        self.home = home
        self.run_id = run_id
        self._store = Labels(home)
        with home.open(run_id) as journal:
            if status(journal) == "running":
                raise UsageError(f"Run {run_id} is still running. Label it when it has ended.")
            start = started(journal)
            self.items = sample.items(journal)
        if not self.items:
            raise UsageError(f"Run {run_id} has no scored output. Label one of `run`, `eval` or `compare`.")
        check_writable(home.folder(run_id))
        self.goal = start.goal
        self._program = start.entry or Path(start.program).name

    def labels(self) -> dict[str, Label]:
        """Those of the run's items that count in its sample."""
        usable = self._usable()
        return {item.id: usable[item.id] for item in self.items if item.id in usable}

    def waiting(self) -> list[Item]:
        labels = self.labels()
        return [item for item in self.items if item.id not in labels]

    def add(self, answers: Iterable[Answer]) -> list[str]:
        """Store all of the answers, or raise and store none. Returns what the labeller should be told."""
        given = self._checked(answers)
        earlier = {id: label for id, label in self._usable().items() if id in given}
        self._store.add(
            Label(self._outputs[id], answer.good, answer.why, "sample", self.run_id, self._program)
            for id, answer in given.items()
            if id not in earlier or (earlier[id].good, earlier[id].why) != (answer.good, answer.why)
        )
        turned = [id for id, label in earlier.items() if label.good != given[id].good]
        if not turned:
            return []
        return [f"Replaced {counted(len(turned), 'earlier label')} that these contradict: {named(turned)}."]

    def undo(self, item_id: str) -> None:
        if item_id in self.labels():
            self._store.remove(item_id)

    def as_sheet(self, count: int) -> bytes:
        """The next outputs to label, and those labelled in this run, so that a slip can be mended."""
        if count < 1:
            raise UsageError("--count must be 1 or more.")
        # A label from another run would tell that its output is the baseline's.
        own = {id: label for id, label in self.labels().items() if label.run_id == self.run_id}
        shown = own.keys() | {item.id for item in self.waiting()[:count]}
        return sheet.write([item for item in self.items if item.id in shown], own)

    def export_file(self, path: Path, count: int = BATCH) -> None:
        if path.suffix.lower() not in (".csv", ""):
            raise UsageError(f"--export writes CSV. Name the file {path.with_suffix('.csv')}.")
        if path.exists() and path.stat().st_size and not self._is_imported(path):
            raise UsageError(
                f"{path} exists, and holds more than is stored. Import it, or name another file."
            )
        write_file(path, self.as_sheet(count))

    def import_file(self, path: Path, encoding: str | None = None) -> list[str]:
        answers = sheet.read(path, encoding)
        if not answers:
            raise UsageError(f'{path} holds no labels. Write yes or no in its "good" column, and save it.')
        return self.add(answers)

    def progress(self) -> str:
        labels = self.labels().values()
        good = sum(label.good for label in labels)
        return f"{len(labels):,} of {counted(len(self.items), 'output')} labelled, {good:,} as good."

    def refresh(self) -> None:
        """Quick enough to follow each label: MLflow waits, unless the verdict and so its champion changed."""
        with self.home.open(self.run_id) as journal:
            before = reports.verdict(journal)
            checking.update(self.home, self.run_id, sync=False)
            if reports.verdict(journal) != before:
                self.finish()

    def finish(self) -> Summary:
        """Bring the result up to date, and MLflow, which shows labels even where they change no result."""
        found = checking.update(self.home, self.run_id, sync=False)
        with tracking.follow(self.home, self.run_id):
            return found

    @cached_property
    def _outputs(self) -> dict[str, Item]:
        """More than the sample, which a resume may have changed since a file was exported."""
        with self.home.open(self.run_id) as journal:
            outputs = map(Item.of, filter(sample.has_output, journal.all(RolledOut, steps=False)))
            return {item.id: item for item in outputs}

    def _usable(self) -> dict[str, Label]:
        with self.home.open(self.run_id) as journal:
            return sample.usable(journal, self._store.all())

    def _checked(self, answers: Iterable[Answer]) -> dict[str, Answer]:
        given: dict[str, Answer] = {}
        for answer in answers:
            where = f"{answer.place}: " if answer.place else ""
            if answer.item not in self._outputs:
                raise UsageError(
                    f"{where}unknown item {answer.item[:40]!r}: run {self.run_id} has no such output. "
                    "Nothing was stored. Check that the items came from this run, or leave this one out."
                )
            first = given.setdefault(answer.item, answer)
            if first.good != answer.good:
                raise UsageError(
                    f"{where}this contradicts the label that {answer.item} has at {first.place}. "
                    "Nothing was stored. Keep one of the two."
                )
            given[answer.item] = first._replace(why=first.why or answer.why)
        return given

    def _is_imported(self, path: Path) -> bool:
        """Whether it is a sheet of labels that can be written over with no loss."""
        try:
            answers = sheet.read(path)
        except UsageError:
            return False
        stored = {(id, label.good, label.why) for id, label in self._store.all().items()}
        return all((answer.item, answer.good, answer.why) in stored for answer in answers)
